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
	for i := range linux {
		linux[i] = staleInterface.ReplaceAllString(linux[i], "${1}EADDRNOTAVAIL")
	}
	compareSequences(t, linux, own, seeds)
	// The stack has come through unharmed.
	l.run(pingpong("ibv_rc_pingpong", ib.RC, unaligned))
}

func compareSequences(t *testing.T, linux, own []string, count int) {
	t.Helper()
	if len(linux) != count || len(own) != count {
		t.Fatalf("Linux made %d sequences and Verbena %d, want %d", len(linux), len(own), count)
	}
	for i := range count {
		want, got := slices.Collect(strings.Lines(linux[i])), slices.Collect(strings.Lines(own[i]))
		// After one difference the two have different objects, so the rest says nothing.
		for n := range min(len(want), len(got)) {
			if got[n] != want[n] {
				t.Errorf("seed %d, after\n%sLinux:   %sVerbena: %s", i+1, strings.Join(want[max(n-8, 0):n], ""), want[n], got[n])
				break
			}
		}
	}
}

func TestRandomHandshakesGetLinuxsEvents(t *testing.T) {
	const seeds = 200
	program := e2etest.CompileC(t, "testdata/handshakes.c")
	l := linuxServer.make(t, withOffload)
	own := l.client.start(program, l.client.address().String(), strconv.Itoa(seeds)).output()
	var expected strings.Builder
	for line := range strings.Lines(own) {
		if strings.Contains(line, " = ") {
			expected.WriteString(strconv.Itoa(strings.Count(line, ";")))
		}
	}
	linux := l.server.start(program, l.server.address().String(), strconv.Itoa(seeds), expected.String()).output()
	t.Logf("%d calls and %d events", expected.Len(), strings.Count(own, ";"))
	compareSequences(t, strings.Split(linux, "seed ")[1:], strings.Split(own, "seed ")[1:], seeds+1)
	l.run(pingpong("ibv_rc_pingpong", ib.RC, unaligned))
}

// departures turn Soft-RoCE's lines into the specification's. Each is a row of docs/linux.md.
var departures = []struct{ softRoCE, specified string }{
	{`(\w+ (?:send|write)\S* \d+ (?:lkey|local-domain): send) 2,(.*)`, "$1 4,$2"},
	{`(U.*: send 4, states) 6 3`, "$1 5 3"},
	{`(.* receive-(?:key|rights): .* receive) 2,(.*)`, "$1 4,$2"},
	{`(RC.* short-receive:) send 11, receive 2,(.*)`, "$1 send 9, receive 1,$2"},
	{`(U.* short-receive: send 0 opcode 0), receive 2, states 3 6`, "$1, states 3 3"},
	{`(RC write-imm .*: send 10, receive) 10,(.*)`, "$1 8,$2"},
	{`(.C .* flags) 0x1 (.*)`, "$1 0 $2"},
	{`(.C .* flags) 0x3 (.*)`, "$1 0x2 $2"},
}

func TestRandomTransfersGetLinuxsCompletions(t *testing.T) {
	const count = 1500
	program := e2etest.CompileC(t, "testdata/transfers.c")
	transfers := func(m machine) string {
		_, text, _ := strings.Cut(m.start(program, "1", strconv.Itoa(count)).output(), "begin\n")
		return text
	}
	l := linuxServer.make(t, withOffload)
	l.near.provoked = []counterName{"drops/too_long"} // Some UC and UD receives are too short.
	linux := transfers(l.server)
	for _, d := range departures {
		pattern := regexp.MustCompile("(?m)^" + d.softRoCE + "$")
		if !pattern.MatchString(linux) {
			t.Errorf("Linux no longer gives %s", d.softRoCE)
		}
		linux = pattern.ReplaceAllString(linux, d.specified)
	}
	want, got := slices.Collect(strings.Lines(linux)), slices.Collect(strings.Lines(transfers(l.client)))
	if len(want) != count || len(got) != count {
		t.Fatalf("Linux made %d transfers and Verbena %d, want %d", len(want), len(got), count)
	}
	for i := range count {
		if got[i] != want[i] {
			t.Errorf("\nLinux:   %sVerbena: %s", want[i], got[i])
		}
	}
	l.run(pingpong("ibv_rc_pingpong", ib.RC, unaligned))
}

// cmd/e2e/pin runs the same cases on Verbena.
func TestLinuxPinsPagesAsVerbenaDoes(t *testing.T) {
	program := e2etest.Compile(t, "cc", "../e2e/pin/testdata/as_linux.c", `-DLOOP_DEVICE="rxe0"`, "-libverbs")
	l := linuxServer.make(t, withOffload)
	for _, name := range e2etest.NewUser(t).Cases(program) {
		l.server.start(program, name).output()
	}
	l.run(pingpong("ibv_rc_pingpong", ib.RC, unaligned))
}
