package e2e

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/conf"
)

func TestInitWritesTheDefaultsAndReplacesNothing(t *testing.T) {
	user := e2etest.NewUser(t)
	user.Pass("verbena", "init")
	user.Pass("verbena", "ping", "-c", "verbena.toml", "-n", "1")
	user.Pass("verbena", "init", ".config/verbena/verbena.toml")
	written, err := conf.Load(filepath.Join(user.Home, ".config", "verbena", "verbena.toml"))
	if err != nil {
		t.Fatal(err)
	}
	want := conf.Default()
	if want.Source = written.Source; !reflect.DeepEqual(written, want) {
		t.Errorf("got %+v, want %+v", written, want)
	}

	mine := user.WriteFile("mine.toml", "# mine", 0o666)
	result := user.Run("verbena", "init", mine)
	assertStatus(t, result, 1)
	e2etest.AssertContains(t, result.Stderr, "mine.toml exists")
	if kept, _ := os.ReadFile(mine); string(kept) != "# mine" {
		t.Errorf("the file now holds %q", kept)
	}
}

func TestInitsSuggestionsAreValid(t *testing.T) {
	user := e2etest.NewUser(t)
	all := regexp.MustCompile(`(?m)^#(\S)`).ReplaceAllString(user.Pass("verbena", "init", "-").Stdout, "$1")
	e2etest.AssertContains(t, all, "\n[[fault]]\n", "\noptions = ")
	user.Pass("verbena", "check", "-c", user.WriteFile("all.toml", all, 0o644))
}

func TestCheckReportsTheFilesAndTheDriversMistakesTogether(t *testing.T) {
	user := e2etest.NewUser(t)
	mark := filepath.Join(user.Home, "ran")
	result := user.Run("verbena", "check", "-c", user.WriteFile("f.toml", `
driver.mine = { path = "/bin/touch", args = ["`+mark+`"], sha256 = "?" }
device = [
	{ name = "a", port = [{ address = "192.0.2.1", mut = 512 }], options = { wyre = "udp", limits.max_qp = 0 } },
	{ name = "b", port = [{ address = "192.0.2.1" }] },
	{ name = "c", port = [{ address = "192.0.2.3" }], driver = "hfi1", options = { flows = 0, max_len = "3K" } },
	{ name = "d", port = [{ address = "192.0.2.4" }], driver = "mine" },
]`, 0o644))
	assertStatus(t, result, 1)
	want := []string{
		`"a" port 1: mut`, `"mine": sha256`, `"b" port 1: address`,
		`"a": options.wyre`, `"a": options.limits.max_qp`, `"c": options.flows`, `"c": options.max_len: 3072`,
	}
	e2etest.AssertContains(t, result.Stderr, want...)
	if _, err := os.Stat(mark); err == nil || strings.Count(result.Stderr, "\n") != len(want) {
		t.Errorf("a driver with a bad digest was run, or there are other lines:\n%s", result.Stderr)
	}
}
