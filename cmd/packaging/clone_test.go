//go:build packaging

package packaging

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// made holds all that was made from the clone, which is gone when the tests run.
var made string

// The clone is of a scratch repository, so that it has the changes that are not
// committed yet, and so that the source need not be a checkout.
const makeAll = `
export GIT_CONFIG_GLOBAL=/dev/null
git init -q --bare "$1/origin"
git -C ../.. --git-dir="$1/origin" --work-tree=. add -A
git -C ../.. --git-dir="$1/origin" --work-tree=. -c user.name=test -c user.email=test@example.invalid commit -qm snapshot
cd "$1"
git clone -q "file://$1/origin" clone
git -C clone tag v1.2.3
make -C clone package
# The tilde reaches make, as it does under dash. Go must still find its caches.
GOPATH=$(go env GOPATH) GOCACHE=$(go env GOCACHE) GOENV=$(go env GOENV) HOME=$1 make -C clone install 'PREFIX=~/installed'
(cd clone && CGO_ENABLED=0 GOBIN="$1/go/bin" go install ./cmd/verbena)
test -z "$(git -C clone status --porcelain)"
mv clone/bin/packages .
rm -rf clone origin

dpkg-deb --raw-extract packages/verbena_1.2.3_*.deb deb
mkdir tarball
tar -C tarball --strip-components=1 -xf packages/verbena-1.2.3-linux-*.tar.gz
`

func TestMain(m *testing.M) {
	syscall.Umask(0o022) // Another user runs what is made.
	var (
		output []byte
		err    error
	)
	if made, err = host.PublicDir("packaging-"); err == nil {
		script := exec.Command("sh", "-euc", makeAll, "sh", made)
		script.Env = append(os.Environ(), "MAKEFLAGS=") // Those of the make that runs these tests.
		output, err = script.CombinedOutput()
	}
	status := 1
	if err == nil {
		status = e2etest.Run(m)
	} else {
		fmt.Fprintf(os.Stderr, "%v\n%s", err, output)
	}
	if err := os.RemoveAll(made); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

// userOf returns an ordinary user whose verbena is the one under prefix.
func userOf(t *testing.T, prefix string) *e2etest.User {
	user := e2etest.NewUser(t)
	user.Env = append(user.Env, "PATH="+filepath.Join(made, prefix, "bin")+":/usr/bin:/bin")
	if who := shell(user, "id -u; command -v verbena"); strings.HasPrefix(who, "0\n") || !strings.Contains(who, made) {
		t.Fatalf("the user and the command are %q", who)
	}
	return user
}

func shell(user *e2etest.User, script string) string { return user.Pass("sh", "-euc", script).Stdout }

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
