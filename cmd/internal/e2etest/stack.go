package e2etest

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/abi"
)

// Stack is a `verbena up`, or a `verbena run` that stays up for commands to join.
type Stack struct {
	Socket string
	// Process is the command that holds the stack.
	Process *Process

	user *User
	// end asks the process to end.
	end func()
}

// StartStack starts a stack, with flags for `verbena run`. Unless the test has
// ended it, it must at the end of the test stop cleanly and leave no process.
func (u *User) StartStack(flags ...string) *Stack {
	u.t.Helper()
	input, hold, err := os.Pipe()
	if err != nil {
		u.t.Fatal(err)
	}
	defer input.Close()
	u.t.Cleanup(func() { hold.Close() })
	cmd := u.Command(slices.Concat([]string{Verbena(), "run"}, flags, []string{"--", "sh", "-c", `echo "$VERBENA_SOCKET"; exec cat`})...)
	cmd.Stdin = input
	s := &Stack{Process: Start(u.t, cmd), user: u, end: func() { hold.Close() }}
	s.Process.Await("the stack", func() bool { return strings.HasSuffix(s.Process.Stdout(), "\n") })
	s.Socket = strings.TrimSpace(s.Process.Stdout())
	u.t.Cleanup(func() {
		if !s.Process.Ended() {
			s.Stop()
		}
	})
	return s
}

// Stop ends the stack in the ordinary way.
func (s *Stack) Stop() Result {
	s.user.t.Helper()
	s.end()
	result := s.Process.Pass()
	if len(result.Survivors) > 0 {
		s.user.t.Errorf("the stack left processes %v", result.Survivors)
	}
	return result
}

// Argv returns the command line that runs a program on the stack.
func (s *Stack) Argv(argv ...string) []string {
	return append([]string{Verbena(), "run", "--socket", s.Socket, "--"}, argv...)
}

// Start starts a program on the stack.
func (s *Stack) Start(argv ...string) *Process {
	s.user.t.Helper()
	return s.user.Start(s.Argv(argv...)...)
}

// Pass runs a program on the stack, which must exit with 0.
func (s *Stack) Pass(argv ...string) Result {
	s.user.t.Helper()
	return s.Start(argv...).Pass()
}

// query is polled, so it stays out of the processes that a failure logs.
func (s *Stack) query(command string) string {
	s.user.t.Helper()
	var complaints strings.Builder
	cmd := s.user.Command("timeout", "-s", "KILL", fmt.Sprint(Limit.Seconds()), Verbena(), command, "--json", "--socket", s.Socket)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		s.user.t.Fatalf("verbena %s: %v\n%s", command, err, &complaints)
	}
	return string(output)
}

// DecodeJSON decodes a command's output.
func DecodeJSON[T any](t testing.TB, output string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(output), &value); err != nil {
		t.Fatalf("%v in %q", err, output)
	}
	return value
}

// Actors returns those rows of `verbena ps --json` that are of one kind.
func (s *Stack) Actors(kind abi.ActorKind) []abi.Actor {
	s.user.t.Helper()
	all := DecodeJSON[[]abi.Actor](s.user.t, s.query("ps"))
	return slices.DeleteFunc(all, func(a abi.Actor) bool { return a.Kind != kind })
}

// Driver returns the row of the stack's only driver.
func (s *Stack) Driver() abi.Actor {
	s.user.t.Helper()
	drivers := s.Actors(abi.KindDriver)
	if len(drivers) != 1 {
		s.user.t.Fatalf("want one driver, have %v", drivers)
	}
	return drivers[0]
}

// AwaitListener waits for a server to listen on an RDMA-CM port.
func (s *Stack) AwaitListener(server *Process, port host.Port) {
	s.user.t.Helper()
	server.Await("a listener on RDMA-CM port "+port.String(), func() bool {
		return slices.ContainsFunc(s.Actors(abi.KindListener), func(a abi.Actor) bool {
			return strings.HasSuffix(a.Path, "/listen/"+port.String())
		})
	})
}

// Counters are those of `verbena counters --json`, by path and then by name.
type Counters map[string]map[string]uint64

// Sum adds up a counter over all paths.
func (c Counters) Sum(name string) (sum uint64) {
	for _, counters := range c {
		sum += counters[name]
	}
	return sum
}

// Counters returns the stack's counters.
func (s *Stack) Counters() Counters {
	s.user.t.Helper()
	return DecodeJSON[Counters](s.user.t, s.query("counters"))
}

// AwaitNoClients waits until the stack holds nothing for any client.
func (s *Stack) AwaitNoClients() {
	s.user.t.Helper()
	Await(s.user.t, "every client to be released", func() bool { return len(s.Actors(abi.KindClient)) == 0 })
}
