package e2e

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestKilledCommandLeavesNothing(t *testing.T) {
	user := e2etest.NewUser(t)
	run := user.Start("verbena", "run", "sh", "-c", `echo $$ "$VERBENA_SOCKET" ready; exec rping -s -a 127.0.0.2`)
	run.AwaitOutput("ready")
	var (
		pid    int
		socket string
	)
	_, err := fmt.Sscan(run.Stdout(), &pid, &socket)
	must.Succeed(t, err)
	run.Await("the listener", func() bool {
		return strings.Contains(user.Pass("verbena", "ps", "--socket", socket).Stdout, "/listen/")
	})

	must.Succeed(t, unix.Kill(pid, unix.SIGKILL))
	result := run.Wait()
	assertStatus(t, result, 128+int(unix.SIGKILL))
	assertNothingLeft(t, user, result)
	if exists(socket) {
		t.Errorf("%s is left", socket)
	}
}

// killProgram kills the program that a joined `verbena run` has started.
func killProgram(t *testing.T, run *e2etest.Process) {
	t.Helper()
	for _, pid := range run.PID().Session() {
		if pid != run.PID() {
			must.Succeed(t, unix.Kill(int(pid), unix.SIGKILL))
		}
	}
	assertStatus(t, run.Wait(), 128+int(unix.SIGKILL))
}

func TestKilledClientIsDisconnectedAndReleased(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	server, client := rping(0).start(t, stack)
	awaitTraffic(stack, client)
	killProgram(t, client)
	e2etest.Await(t, "the DREQ", func() bool { return stack.Counters().Sum("cm_rx_msgs/dreq") > 0 })

	// The server sees a failed transfer or the disconnection, whichever comes
	// first. Whether it then ends depends on what it was waiting for.
	server.Await("the server to notice", func() bool { return server.Stderr() != "" })
	server.Terminate()
	stack.AwaitNoClients()
	rping(10).pass(t, stack)
}

func TestKilledStackEndsItsDriverAndFailsBlockedPrograms(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	driver := host.PID(stack.Driver().PID)
	program := e2etest.CompileC(t, "testdata/blocked.c")
	var blocked []*e2etest.Process
	for _, name := range e2etest.NewUser(t).Cases(program) {
		p := stack.Start(program, name)
		p.AwaitOutput("waiting")
		blocked = append(blocked, p)
	}
	port := e2etest.FreePort(t)
	server := stack.Start("rdma_server", "-s", "127.0.0.2", "-p", port.String())
	stack.AwaitListener(server, port)

	stack.Process.Signal(unix.SIGKILL)
	stack.Process.Wait()
	e2etest.Await(t, "the driver to exit", func() bool { return !driver.Alive() })
	for _, p := range blocked {
		p.Pass()
	}
	if result := server.Wait(); result.Status == 0 || !strings.Contains(result.Stderr, "rdma_get_request") {
		t.Errorf("rdma_server: %+v, want it to fail in rdma_get_request", result)
	}
}

func TestProgramsCarryOnWhileTheDriverIsKilled(t *testing.T) {
	const kills = 6
	for name, sized := range map[string]func(count uint64) pair{
		"rping": rping,
		"ib_write_bw": func(count uint64) pair {
			return verbsPair(fmt.Sprint("ib_write_bw -F -N -x 1 -s 65536 -n ", 4*count), 4*count*65536)
		},
	} {
		t.Run(name, func(t *testing.T) {
			stack := e2etest.NewUser(t).StartStack()
			received := func() uint64 { return stack.Counters().Sum("rx_payload_bytes") }
			// A kill counts only with traffic both before and after it, so on a
			// fast machine the runs get longer until enough have.
			for count, landed := uint64(4000), 0; landed < kills; count *= 2 {
				p, start := sized(count), received()
				server, client := p.start(t, stack)
				for mark := start; landed < kills && flows(t, client, received, mark); {
					// The first is a crash, and the others are asked for.
					if stack.Driver().Restarts == 0 {
						killDriver(t, stack)
					} else {
						stack.Pass("verbena", "kill", "driver/roce")
					}
					if mark = received(); flows(t, client, received, mark) {
						landed++
					}
				}
				client.Pass()
				server.Pass()
				if moved := received() - start; moved < p.bytes {
					t.Fatalf("%d bytes moved, want %d", moved, p.bytes)
				}
			}
		})
	}
}

// flows waits for a count to pass a mark, and reports false if the client ends first.
func flows(t *testing.T, client *e2etest.Process, count func() uint64, mark uint64) (passed bool) {
	t.Helper()
	e2etest.Await(t, "traffic", func() bool {
		ended := client.Ended()
		passed = count() > mark
		return passed || ended
	})
	return passed
}

func killDriver(t *testing.T, stack *e2etest.Stack) {
	t.Helper()
	old := stack.Driver()
	if old.PID <= 0 {
		t.Fatalf("the driver has no process: %+v", old)
	}
	must.Succeed(t, unix.Kill(old.PID, unix.SIGKILL))
	e2etest.Await(t, "the driver's successor", func() bool {
		now := stack.Driver()
		return now.Restarts == old.Restarts+1 && now.State == "RUNNING" && now.PID != 0 && now.PID != old.PID
	})
}
