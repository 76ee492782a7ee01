//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// umadExample names the guest's rxe0. The guest has the host's files.
func umadExample(t *testing.T) string {
	t.Helper()
	path, err := filepath.Abs("../../conf/examples/umad.toml")
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// kernelStack is the guest, with Verbena for its connection manager. The first
// program gets a stack, which ends with it, and the others join that.
type kernelStack struct {
	*linux
	flags []string
	owner *program
}

func newKernelStack(t *testing.T, flags ...string) *kernelStack {
	t.Helper()
	if os.Getenv("LINUX_PEER_CM") != "0" {
		t.Fatal("this test needs a guest without ib_cm; set LINUX_PEER_CM=0")
	}
	return &kernelStack{linux: newLinux(t), flags: slices.Concat([]string{"-c", umadExample(t)}, flags)}
}

func (k *kernelStack) start(argv ...string) *program {
	k.t.Helper()
	joins, flags := k.owner != nil && !k.owner.Ended(), k.flags
	if joins {
		flags = []string{"--socket", k.socket()}
	}
	p := k.linux.start(slices.Concat(
		[]string{e2etest.Verbena(), "run"}, flags,
		[]string{"--", "setpriv", "--pdeathsig", "KILL", "sh", "-c", `echo "socket $VERBENA_SOCKET ."; exec "$@"`, "sh"}, argv,
	)...)
	if !joins {
		k.owner = p
		// The next test needs the CM class, so the stack must end in good order.
		k.t.Cleanup(func() {
			if !p.Ended() {
				k.shell(fmt.Sprintf("kill %d || true", p.pid()))
				p.Wait()
			}
		})
	}
	return p
}

// hold starts a stack that lasts for the test.
func (k *kernelStack) hold() *kernelStack {
	k.t.Helper()
	k.start("sleep", "infinity")
	k.socket()
	return k
}

func (k *kernelStack) socket() string {
	k.t.Helper()
	k.owner.AwaitOutput(" .\n")
	_, rest, _ := strings.Cut(k.owner.Stdout(), "socket ")
	return strings.Fields(rest)[0]
}

// ask returns the shell line of a command such as "ps".
func (k *kernelStack) ask(command string) string {
	k.t.Helper()
	return fmt.Sprintf("%s %s --socket %s", e2etest.Verbena(), command, k.socket())
}

func (k *kernelStack) awaitListener(server *program, port host.Port) {
	k.t.Helper()
	server.Await("a listener on RDMA-CM port "+port.String(), func() bool {
		return strings.Contains(k.shell(k.ask("ps")), "/listen/"+port.String()+" ")
	})
}

func (k *kernelStack) portCounters() map[string]uint64 {
	k.t.Helper()
	return e2etest.DecodeJSON[e2etest.Counters](k.t, k.shell(k.ask("counters --json")))["rxe0/port/1"]
}

// facing returns a link to a roce stack on the host, on which the guest serves
// or connects.
func (k *kernelStack) facing(serves bool) link {
	v := besideLinux(k.t, withOffload)
	if serves {
		return link{t: k.t, server: k, client: v, near: v}
	}
	return link{t: k.t, server: v, client: k, near: v}
}
