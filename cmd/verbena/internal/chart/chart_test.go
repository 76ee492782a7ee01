package chart

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
)

// drawn takes a line for each entry: its path, kind, what, and transaction.
func drawn(t *testing.T, program, entries string) string {
	var events []abi.Event
	for line := range strings.Lines(entries) {
		f := append(strings.Fields(line), "")
		e := abi.Event{Path: f[0], Kind: abi.EventKind(f[1]), What: f[2], Transaction: f[3], Detail: program}
		e.Program, e.Time = program, e.Time.Add(time.Duration(len(events))*time.Millisecond)
		events = append(events, e)
	}
	var page strings.Builder
	must.Succeed(t, Write(&page, program, events))
	return page.String()
}

func rowsOf(page string) string {
	var rows []string
	for _, m := range regexp.MustCompile(`<details|</time><div class="([^"]*)">([^<]*)`).FindAllStringSubmatch(page, -1) {
		rows = append(rows, strings.TrimSpace(m[1]+" "+m[2]))
	}
	return strings.Join(rows, "|")
}

func TestMessagesBecomeArrows(t *testing.T) {
	for name, c := range map[string]struct{ entries, want string }{
		"a lost RTU": {`a/cm/1 sent REQ 7
			b/cm/2 received REQ 7
			b/cm/2 sent REP 7
			a/cm/1 received REP 7
			a/cm/1 sent RTU 7
			a/cm/1 fault drop
			b/port/1 fault down
			c/port/1 fault down
			a/cm/1 sent RTU 7
			b/cm/2 received RTU 7
			b/cm/2 state ESTABLISHED`,
			"|arrow side0 REQ|arrow side1 REP|lost side0 RTU (lost)|fault side0 Fault: drop|across Fault on b/port/1: down|arrow side0 RTU|state side1 ESTABLISHED"},
		"two requests that one port rejects": {`a/cm/1 sent REQ 7
			a/cm/2 sent REQ 8
			b/port/1 received REQ 7
			b/port/1 sent REJ 7
			b/port/1 received REQ 8
			a/cm/1 received REJ 7`,
			"|arrow side0 REQ|arrow side1 REJ||arrow side0 REQ"},
		"a client on another host": {`b/cm/2 received REQ 7
			b/cm/2 sent REP 7`,
			"|arrow side0 REQ|arrow side1 REP"},
	} {
		must.Equal(t, name, rowsOf(drawn(t, "", c.entries)), c.want)
	}
}

func TestUsersNamesStayText(t *testing.T) {
	page := drawn(t, "</title><script>\x1b", "a/cm/1 sent REQ 7\n<script> failure <script>")
	if strings.Contains(page, "<script") || strings.Contains(page, "\x1b") || !strings.Contains(page, "&lt;script&gt;") {
		t.Error(page)
	}
}
