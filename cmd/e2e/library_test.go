package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/actors/preload"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// showLibrary prints the library's path, once it has been seen to work.
const showLibrary = `ibv_devinfo -d vb1 >/dev/null && printf %s "$LD_PRELOAD"`

// installAlone puts the command in the user's home with no library beside it,
// as `go build` or `go install` does.
func installAlone(user *e2etest.User) string {
	path := filepath.Join(user.Home, "bin", "verbena")
	user.Pass("install", "-D", e2etest.Verbena(), path)
	return path
}

func TestLibraryIsCompiledOnDemandAndOnce(t *testing.T) {
	user := e2etest.NewUser(t)
	verbena := installAlone(user)
	first, second := user.Start(verbena, "run", "sh", "-c", showLibrary), user.Start(verbena, "run", "sh", "-c", showLibrary)
	library := first.Pass().Stdout
	if other := second.Pass().Stdout; other != library || !strings.HasPrefix(library, user.Home+"/.cache/verbena/") {
		t.Fatalf("two runs at once used %q and %q", library, other)
	}
	if entries, err := os.ReadDir(filepath.Dir(library)); err != nil || len(entries) != 1 {
		t.Errorf("the cache holds %v (error %v)", entries, err)
	}

	user.Env = append(user.Env, "CC=false")
	if again := user.Pass(verbena, "run", "sh", "-c", showLibrary).Stdout; again != library {
		t.Errorf("a later run used %q", again)
	}
}

func TestMissingCompilerIsExplained(t *testing.T) {
	user := e2etest.NewUser(t)
	user.Env = append(user.Env, "CC=no-such-compiler")
	verbena := installAlone(user)
	result := user.Run(verbena, "run", "true")
	assertStatus(t, result, 125)
	e2etest.AssertContains(t, result.Stderr, preload.Name, "install a C compiler")
	user.Pass(verbena, "ping", "-n", "1") // It needs no library.
}

func TestInstalledLibraryIsFound(t *testing.T) {
	user := e2etest.NewUser(t)
	user.Env = append(user.Env, "CC=false")
	library := filepath.Join(user.Home, "lib", "verbena", preload.Name)
	user.Pass("install", "-D", filepath.Join(filepath.Dir(e2etest.Verbena()), preload.Name), library)
	user.Pass("ln", "-s", installAlone(user), "link")
	if used := user.Pass(filepath.Join(user.Home, "link"), "run", "sh", "-c", showLibrary).Stdout; used != library {
		t.Errorf("used %q, want %q", used, library)
	}
}
