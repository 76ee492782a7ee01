package e2etest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"syscall"
)

// Up starts `verbena up` with flags, and returns once it is ready. Unless the
// test has ended it, it must at the end of the test stop cleanly on SIGTERM.
func (u *User) Up(flags ...string) *Stack {
	u.t.Helper()
	s := &Stack{Process: u.Start(append([]string{"verbena", "up"}, flags...)...), user: u}
	s.end = func() { s.Process.Signal(syscall.SIGTERM) }
	s.Process.Await("the service", func() bool { return strings.HasSuffix(s.Process.Stdout(), "\n") })
	s.Socket = strings.TrimPrefix(strings.TrimSpace(s.Process.Stdout()), "ready at ")
	u.t.Cleanup(func() {
		if !s.Process.Ended() {
			s.Stop()
		}
	})
	return s
}

// Control runs a command of verbena's on the stack, whatever its status.
func (s *Stack) Control(args ...string) Result {
	s.user.t.Helper()
	return s.user.Run(append(append([]string{"verbena"}, args...), "--socket", s.Socket)...)
}

// MustControl is Control for a command that must pass. It returns the output.
func (s *Stack) MustControl(args ...string) string {
	s.user.t.Helper()
	result := s.Control(args...)
	if result.Status != 0 {
		s.user.t.Fatalf("verbena %s: exit status %d\n%s", strings.Join(args, " "), result.Status, result.Stderr)
	}
	return result.Stdout
}

// Loopback returns an address at which no other test is likely to bind.
func Loopback() netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf("127.%d.%d.%d", 1+rand.N(254), rand.N(256), 1+rand.N(254)))
}
