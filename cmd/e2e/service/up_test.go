package service

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestCommandsFindTheDefaultSocket(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"TMPDIR", "XDG_RUNTIME_DIR"} {
		t.Run(variable, func(t *testing.T) {
			user := e2etest.NewUser(t)
			base := user.Tmp
			if variable != "TMPDIR" {
				base, user.Env = user.Home, append(user.Env, variable+"="+user.Home)
			}
			waiting := user.Start("verbena", "wait", "--timeout", e2etest.Limit.String())
			service := user.Up()
			if got := strings.TrimSpace(waiting.Pass().Stdout); got != service.Socket || !strings.HasPrefix(got, base+"/") {
				t.Errorf("wait printed %q; the service is at %q, and should be under %s", got, service.Socket, base)
			}
			e2etest.AssertContains(t, user.Pass("verbena", "ps").Stdout, "vb0/port/1")
			e2etest.AssertContains(t, service.Pass("ibv_devices").Stdout, "vb0", "vb1")
			e2etest.AssertContains(t, user.Pass("verbena", "run", "--socket", service.Socket, "--device", "vb1", "ibv_devices").Stdout, "vb1")
			if own := user.Pass("verbena", "run", "printenv", "VERBENA_SOCKET").Stdout; strings.TrimSpace(own) == service.Socket {
				t.Error("a run that names no stack has joined the service")
			}
			service.Stop()
			assertEmpty(t, filepath.Dir(service.Socket))
			assertFails(t, user.Run("verbena", "wait", "--timeout", "1s"), "not ready after 1s")
		})
	}
}

func TestDefaultSocketMustBePrivate(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	service := user.Up()
	must.Succeed(t, os.Chmod(filepath.Dir(service.Socket), 0o777))
	for _, command := range []string{"up", "ps", "wait"} {
		assertFails(t, user.Run("verbena", command), "is not a directory that only user")
	}
}

func TestOnlyTheServicesUserMayConnect(t *testing.T) {
	t.Parallel()
	owner := e2etest.NewUser(t)
	service := owner.Up("--socket", "s")
	if host.IsRoot() { // No one else can become a second user.
		assertOtherUserIsRefused(t, owner, service)
	}
	service.Pass("verbena", "ping", "-n", "1")
}

func assertOtherUserIsRefused(t *testing.T, owner *e2etest.User, service *e2etest.Stack) {
	t.Helper()
	must.Succeed(t, os.Chmod(service.Socket, 0o777))
	must.Succeed(t, os.Chmod(owner.Home, 0o777))
	must.Succeed(t, os.Chmod(filepath.Dir(owner.Home), 0o755))
	other := e2etest.NewUserWithID(t, host.Nobody-1)
	for _, args := range [][]string{{"ps"}, {"wait"}, {"kill", "stack"}} {
		assertFails(t, other.Run(append([]string{"verbena", "--socket", service.Socket}, args...)...), "the stack belongs to user")
	}
	assertFails(t, other.Run("verbena", "up", "--socket", service.Socket), "is not a directory that only user")
}

// fakeManager stands in for systemd's socket, and returns what is sent to it.
func fakeManager(t *testing.T, user *e2etest.User) (next func() string) {
	t.Helper()
	path := filepath.Join(user.Home, "notify")
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close() })
	must.Succeed(t, os.Chmod(path, 0o666))
	user.Env = append(user.Env, "NOTIFY_SOCKET="+path)
	return func() string {
		t.Helper()
		buf := make([]byte, 4096)
		must.Succeed(t, conn.SetDeadline(time.Now().Add(e2etest.Limit)))
		n, err := conn.Read(buf)
		must.Succeed(t, err)
		return string(buf[:n])
	}
}

// unitCommand returns a command of the systemd unit, with its specifiers expanded.
func unitCommand(t *testing.T, user *e2etest.User, key string) []string {
	t.Helper()
	unit, err := os.ReadFile("../../verbena/verbena.service")
	must.Succeed(t, err)
	_, rest, _ := strings.Cut(string(unit), "\n"+key+"=")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(strings.NewReplacer("%E", user.Home, "%t", user.Tmp).Replace(line))
}

func TestTheUnitsCommands(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	next := fakeManager(t, user)
	user.Env = append(user.Env, "XDG_RUNTIME_DIR="+user.Tmp)
	user.Pass("sh", "-c", "mkdir verbena && echo 'version = 1' >verbena/verbena.toml")
	service := user.Start(unitCommand(t, user, "ExecStart")...)
	e2etest.AssertContains(t, next(), "READY=1\n")
	user.Pass("verbena", "ps")
	e2etest.AssertContains(t, user.Pass(unitCommand(t, user, "ExecReload")...).Stdout, "nothing to change")
	service.Signal(unix.SIGINT)
	e2etest.AssertContains(t, next(), "STOPPING=1")
	service.Pass()
}

func TestTerminationDisconnectsPeers(t *testing.T) {
	t.Parallel()
	user, here, there := e2etest.NewUser(t), e2etest.Loopback(), e2etest.Loopback()
	service := user.Up("--socket", "here", "-c", user.WriteFile("here.toml", device("vb0", onUDP, here), 0o644))
	peer := user.Up("--socket", "there", "-c", user.WriteFile("there.toml", device("vb0", onUDP, there), 0o644))
	startTraffic(t, service, peer, here, there)
	service.Stop()
	// No process is left that could send it later.
	e2etest.Await(t, "the DREQ", func() bool { return peer.Counters().Sum("cm_rx_msgs/dreq") == 1 })
}

func TestSocketThatIsTakenIsLeftAlone(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	service, private := user.Up("--pcap", "first.pcap"), user.StartStack()
	service.Pass("verbena", "ping", "-n", "1")
	size := func() int64 {
		info, err := os.Stat(filepath.Join(user.Home, "first.pcap"))
		must.Succeed(t, err)
		return info.Size()
	}
	before := size()
	for _, first := range []*e2etest.Stack{service, private} {
		assertFails(t, first.Control("up", "--pcap", "first.pcap"), "a stack is already running at "+first.Socket)
		if size() < before {
			t.Error("the first stack's capture was truncated")
		}
		first.Pass("ibv_devinfo", "-d", "vb1")
	}

	file := user.WriteFile("notes", "mine", 0o644)
	user.Pass("sh", "-c", "mkdir -m 700 mine.stack && echo mine >mine.stack/notes")
	assertFails(t, user.Run("verbena", "up", "--socket", file), "is not a socket")
	assertFails(t, user.Run("verbena", "up", "--socket", "mine"), "holds files that no stack has made")
	e2etest.AssertContains(t, user.Pass("cat", "notes", "mine.stack/notes").Stdout, "minemine")
	assertFails(t, user.Run("verbena", "up", "--socket", strings.Repeat("s", 100)), "choose one of at most")
}

func TestOneOfManyWinsAStaleSocket(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	killed := user.Up().Process
	killed.Signal(unix.SIGKILL)
	killed.Wait()
	var rivals []*e2etest.Process
	for range 6 {
		rivals = append(rivals, user.Start("verbena", "up"))
	}
	winners := 0
	for _, rival := range rivals {
		e2etest.Await(t, "an outcome", func() bool { return rival.Ended() || rival.Stdout() != "" })
		if rival.Ended() {
			assertFails(t, rival.Wait(), "already running")
		} else {
			winners++
		}
	}
	if user.Pass("verbena", "ps"); winners != 1 {
		t.Errorf("%d stacks run", winners)
	}
}

func TestKilledServiceFailsItsProgramsAndStartsAgain(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(*testing.T, *e2etest.Stack){
		"SIGKILL": func(_ *testing.T, s *e2etest.Stack) { s.Process.Signal(unix.SIGKILL); s.Process.Wait() },
		"root": func(t *testing.T, s *e2etest.Stack) {
			s.MustControl("kill", "stack")
			assertFails(t, s.Process.Wait(), "the stack has been killed")
			assertEmpty(t, filepath.Dir(s.Socket))
		},
	} {
		t.Run(name, func(t *testing.T) {
			user, address, port := e2etest.NewUser(t), e2etest.Loopback(), e2etest.FreePort(t)
			config := user.WriteFile("verbena.toml", device("old", onUDP, address), 0o644)
			service := user.Up("-c", config)
			server := service.Start("rdma_server", "-s", address.String(), "-p", port.String())
			service.AwaitListener(server, port)
			kill(t, service)

			user.WriteFile("verbena.toml", device("new", onUDP, address), 0o644)
			service = user.Up("-c", config)
			if result := server.Wait(); result.Status == 0 || !strings.Contains(result.Stderr, "rdma_get_request") {
				t.Errorf("rdma_server: %+v, want it to fail in rdma_get_request", result)
			}
			if listed := service.Pass("ls", "/sys/class/infiniband").Stdout; listed != "new\n" {
				t.Errorf("the devices are %q", listed)
			}
			service.Stop()
			assertEmpty(t, filepath.Dir(service.Socket))
		})
	}
}

func TestNextRunClearsAwayAKilledOne(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	killed, living := user.StartStack(), user.StartStack()
	killed.Process.Signal(unix.SIGKILL)
	killed.Process.Wait()
	user.Pass("sh", "-c", fmt.Sprintf("mkdir -m 700 %[1]s/verbena-1 && touch %[1]s/verbena-1/mine", user.Tmp))

	user.Pass("verbena", "run", "true")
	living.Pass("ibv_devinfo", "-d", "vb1")
	living.Stop()
	user.Pass("sh", "-c", fmt.Sprintf("rm %[1]s/verbena-1/mine && rmdir %[1]s/verbena-1", user.Tmp))
	assertEmpty(t, user.Tmp)
}
