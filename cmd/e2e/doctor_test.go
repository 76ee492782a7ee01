package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/actors/preload"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

type finding struct{ Check, Status, Detail, Remedy string }

func consult(t *testing.T, user *e2etest.User, script string, wantStatus int) map[string]finding {
	t.Helper()
	result := user.Run("sh", "-c", script+" doctor --json")
	assertStatus(t, result, wantStatus)
	findings := map[string]finding{}
	for _, f := range e2etest.DecodeJSON[[]finding](t, result.Stdout) {
		if findings[f.Check] = f; f.Detail == "" || (f.Remedy == "") != (f.Status == "ok") {
			t.Errorf("%+v must have a detail, and a remedy unless it is ok", f)
		}
	}
	return findings
}

func TestDoctorPassesThisMachine(t *testing.T) {
	user := e2etest.NewUser(t)
	result := user.Pass("verbena", "doctor")
	e2etest.AssertMatches(t, result.Stdout, `(?m)^ok +address-space `, `(?m)^ok +stack `, `(?m)^ok +preload-library +/`, `(?m)^ok +rdma-core `)
	assertNothingLeft(t, user, result)

	// Only root could change these, so they are compared with what the machine has.
	want := "ok"
	for _, name := range []string{"rmem_max", "wmem_max"} {
		text, err := os.ReadFile("/proc/sys/net/core/" + name)
		if err != nil {
			t.Fatal(err)
		}
		if most, _ := strconv.Atoi(strings.TrimSpace(string(text))); most < 8<<20 {
			want = "warn"
		}
	}
	e2etest.AssertMatches(t, result.Stdout, `(?m)^`+want+` +socket-buffers `)
}

func TestDoctorFindsWhatIsWrong(t *testing.T) {
	library := filepath.Join(filepath.Dir(e2etest.Verbena()), preload.Name)
	const alone = `cp "$(command -v verbena)" . && `
	for name, c := range map[string]struct {
		script, check, status, remedy string
		exit                          int
	}{
		"few addresses":   {"ulimit -v 8000000; verbena", "address-space", "fail", "ulimit -v", 1},
		"no stack":        {"ulimit -v 8000000; verbena", "stack", "fail", "verbena ping --log-level debug", 1},
		"few descriptors": {"ulimit -n 256; verbena", "descriptors", "warn", "nofile", 0},
		"seccomp":         {e2etest.CompileC(t, "../compat/testdata/confine.c") + " verbena", "memory-access", "warn", "SYS_PTRACE", 0},
		"no compiler":     {alone + "CC=absent ./verbena", "preload-library", "fail", "gcc", 1},
		"damaged library": {alone + "head -c 10 " + library + " >" + preload.Name + "; ./verbena", "preload-library", "fail", "compiled anew", 1},
		"no tools":        {"PATH=/absent " + e2etest.Verbena(), "rdma-core", "warn", "ibverbs-utils", 0},
		"no librdmacm":    {": >librdmacm.so.1; LD_LIBRARY_PATH=$PWD verbena", "rdma-core", "warn", "install rdma-core", 0},
		"wrong library":   {alone + "cc -shared -x c /dev/null -o " + preload.Name + "; ./verbena", "rdma-core", "fail", "of this version", 1},
	} {
		t.Run(name, func(t *testing.T) {
			if f := consult(t, e2etest.NewUser(t), c.script, c.exit)[c.check]; f.Status != c.status || !strings.Contains(f.Remedy, c.remedy) {
				t.Errorf("got %+v, want %s and %q", f, c.status, c.remedy)
			}
		})
	}
}
