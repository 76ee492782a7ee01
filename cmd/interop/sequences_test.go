//go:build interop

package interop

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/ib"
)

// staleInterface is Linux's answer for an address that the host lacks, if an
// earlier bind of that id has failed and left its interface behind.
var staleInterface = regexp.MustCompile(`(?m)^((?:bind \d to|resolve_addr \d from) 2 port \d = )ENODEV$`)

func TestRandomCallsGetLinuxsAnswers(t *testing.T) {
	const seeds, calls = 200, 120
	program := e2etest.CompileC(t, "testdata/sequences.c")
	sequences := func(m machine) []string {
		return strings.Split(m.start(program, m.address().String(), "1", strconv.Itoa(seeds), strconv.Itoa(calls)).output(), "seed ")[1:]
	}
	l := linuxServer.make(t, withOffload)
	linux, own := sequences(l.server), sequences(l.client)
	if len(linux) != seeds || len(own) != seeds {
		t.Fatalf("Linux made %d sequences and Verbena %d, want %d", len(linux), len(own), seeds)
	}
	for i := range seeds {
		want, got := slices.Collect(strings.Lines(staleInterface.ReplaceAllString(linux[i], "${1}EADDRNOTAVAIL"))), slices.Collect(strings.Lines(own[i]))
		// After one difference the two have different objects, so the rest says nothing.
		for n := range min(len(want), len(got)) {
			if got[n] != want[n] {
				t.Errorf("seed %d, after\n%sLinux:   %sVerbena: %s", i+1, strings.Join(want[max(n-8, 1):n], ""), want[n], got[n])
				break
			}
		}
	}
	// The stack has come through unharmed.
	l.run(pingpong("ibv_rc_pingpong", ib.RC, unaligned))
}
