package e2etest

import (
	"strings"
	"testing"
)

// Cases returns the names of the cases in a C program that includes check.h.
func (u *User) Cases(program string) []string {
	u.t.Helper()
	names := strings.Fields(u.Pass(program).Stdout)
	if len(names) == 0 {
		u.t.Fatalf("%s has no cases", program)
	}
	return names
}

// PassCases runs each case of such a program on the stack, as a subtest.
func (s *Stack) PassCases(t *testing.T, program string) {
	for _, name := range s.user.Cases(program) {
		t.Run(name, func(t *testing.T) { Start(t, s.user.Command(s.Argv(program, name)...)).Pass() })
	}
}
