package dropin

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

const (
	member, stranger = host.Nobody - 1, host.Nobody - 2
	group            = 4242
)

// Only root can become another user. For any other there is no key, and no second directory.
func TestOtherUsers(t *testing.T) {
	environment := e2etest.NewUser(t).Pass("verbena", "run", "sh", "-c", `echo "[$VERBENA_KEY]" "${VERBENA_ROOT%/*}" "${VERBENA_SOCKET%/*}"`).Stdout
	if words := strings.Fields(environment); words[0] != "[]" || words[1] != words[2] {
		t.Errorf("an ordinary user's run has %s", environment)
	}
	if host.IsRoot() {
		t.Run("a daemon keeps its devices", daemonKeepsItsDevices)
		t.Run("a stranger is refused", strangerIsRefused)
		t.Run("a group may use and not break", groupMayUseAndNotBreak)
	}
}

func daemonKeepsItsDevices(t *testing.T) {
	root, traffic := e2etest.NewUserWithID(t, 0), e2etest.Compile(t, "cc", "testdata/traffic.c", rdmaCore...)
	// With the command alone in its home, the library is compiled where no other user can read it.
	alone := filepath.Join(root.Home, "verbena")
	root.Pass("cp", e2etest.Verbena(), alone)
	const become = "setpriv --reuid 65534 --regid 65534 --clear-groups "
	for _, launcher := range []string{"umask 077; ", "exec setpriv --bounding-set -sys_ptrace "} {
		script := fmt.Sprintf(`cd /; %s setuid && %s %[1]s && %[2]s env -i %[1]s && %[2]s %s ping -n 1 && %[2]s %[3]s kill vb0 && echo "${VERBENA_ROOT%%/*}"`,
			traffic, become, e2etest.Verbena())
		result := root.Run("sh", "-c", launcher+alone+` run sh -c "$0"`, script)
		assertQuiet(t, result)
		lines := strings.Fields(result.Stdout)
		if _, err := os.Stat(lines[len(lines)-1]); !os.IsNotExist(err) {
			t.Errorf("the shared directory is left: %v", err)
		}
	}
}

func strangerIsRefused(t *testing.T) {
	stack := e2etest.NewUserWithID(t, 0).StartStack()
	settings := strings.Fields(stack.Pass("sh", "-c", "env | grep -E '^(LD_PRELOAD|VERBENA_SOCKET|VERBENA_ROOT)='").Stdout)
	other := e2etest.NewUserWithID(t, stranger)
	for _, key := range []string{"", strings.Repeat("A", 26)} {
		for _, command := range []string{"ibv_devinfo", "rping -c -a 127.0.0.2", "verbena ps", "verbena kill vb0"} {
			result := other.Run(append(append([]string{"env", "VERBENA_KEY=" + key}, settings...), strings.Fields(command)...)...)
			if result.Status == 0 || !strings.Contains(result.Stderr, fmt.Sprint("the stack belongs to user 0, not ", stranger)) {
				t.Errorf("%s: %+v", command, result)
			}
		}
	}
	stack.Pass("verbena", "ping", "-n", "1")
}

func groupMayUseAndNotBreak(t *testing.T) {
	owner := e2etest.NewUser(t)
	dir, err := host.PublicDir("service-")
	if err == nil {
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		err = os.Chown(dir, int(host.Nobody), 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	config := owner.WriteFile("service.toml", fmt.Sprint("[access]\ngroup = ", group), 0o644)
	stack := owner.Up("-c", config, "--socket", filepath.Join(dir, "socket"))

	as := func(uid host.UID, groups, line string) e2etest.Result {
		return e2etest.NewUserWithID(t, 0).Run("setpriv", fmt.Sprint("--reuid=", uid), fmt.Sprint("--regid=", uid), "--groups="+groups,
			"env", "-C", "/", "VERBENA_SOCKET="+stack.Socket, "sh", "-c", line)
	}
	many := strings.Repeat("7,", 100) + fmt.Sprint(group)
	traffic := e2etest.Compile(t, "cc", "testdata/traffic.c", rdmaCore...)
	for _, line := range []string{"verbena run " + traffic, "verbena ping -n 1", "verbena ps", "verbena run --device vb1 ibv_devinfo"} {
		assertQuiet(t, as(member, many, line))
		e2etest.AssertContains(t, as(stranger, "7", line).Stderr, fmt.Sprint("join group ", group))
	}
	for _, line := range []string{
		"verbena kill vb0", "verbena run verbena kill stack", "verbena fault add on=cm.req,do=drop", "verbena link down vb0/port/1",
		"verbena unplug vb0", "verbena reload", "verbena run --fault on=cm.req,do=drop true",
	} {
		if result := as(member, many, line); result.Status == 0 || !strings.Contains(result.Stderr, "only user 65534 may break") {
			t.Errorf("%s: %+v", line, result)
		}
	}
	owner.WriteFile("service.toml", "[access]\ngroup = 7", 0o644)
	e2etest.AssertContains(t, stack.Control("reload").Stderr, "access: group: cannot change")
	owner.WriteFile("service.toml", "[access]\ngroup = 'no-such-group'", 0o644)
	e2etest.AssertContains(t, owner.Run("verbena", "run", "-c", config, "true").Stderr, `access: group: /etc/group has no group "no-such-group"`)
}
