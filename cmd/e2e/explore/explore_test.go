package explore

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/actors/explore"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	search "github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestMain(m *testing.M) { e2etest.Main(m) }

// exploration is a search that has ended.
type exploration struct {
	e2etest.Result
	*explore.Report
	user *e2etest.User
}

// explored searches until nothing is left to try, so no test depends on the machine's speed.
func explored(t *testing.T, flags string, command ...string) *exploration {
	t.Helper()
	e := &exploration{user: e2etest.NewUser(t)}
	e.Result = e.user.Run(slices.Concat([]string{"verbena", "explore", "--budget", "1h", "--report", "report.json"}, strings.Fields(flags), command)...)
	e.read(t)
	return e
}

func (e *exploration) read(t *testing.T) {
	t.Helper()
	e.Report = e2etest.DecodeJSON[*explore.Report](t, string(must.Get(os.ReadFile(filepath.Join(e.user.Home, "report.json")))))
	if left := must.Get(os.ReadDir(e.user.Tmp)); len(left) > 0 || len(e.Survivors) > 0 {
		t.Errorf("the search has left the files %v and the processes %v", left, e.Survivors)
	}
}

// only returns the one finding, which must be of that kind, with that many faults, and repeat.
func (e *exploration) only(t *testing.T, kind search.Kind, faults int) *explore.Finding {
	t.Helper()
	if e.Status != 1 || len(e.Findings) != 1 || e.Stop != explore.Exhausted {
		t.Fatalf("status %d, want 1 with one finding:\n%s%s", e.Status, e.Stdout, e.Stderr)
	}
	f := &e.Findings[0]
	if f.Kind != kind || len(f.Faults) != faults || f.Reruns == 0 || 10*f.Repeats < 7*f.Reruns {
		t.Fatalf("want a %s with %d faults that repeats:\n%s", kind, faults, e.Stdout)
	}
	return f
}

func (e *exploration) none(t *testing.T) {
	t.Helper()
	if c := e.Coverage; e.Status != 0 || len(e.Findings) != 0 || e.Stop != explore.Exhausted || c.MomentsTried == 0 {
		t.Fatalf("status %d, want 0 with no finding:\n%s%s", e.Status, e.Stdout, e.Stderr)
	}
}

func adder(t *testing.T) string {
	return e2etest.Compile(t, "cc", "testdata/adder.c", "-O0", "-Wno-missing-field-initializers", "-lrdmacm", "-libverbs")
}

func courier(t *testing.T, flags ...string) string {
	return e2etest.Compile(t, "cc", "testdata/courier.c", append(flags, "-libverbs")...)
}

func TestTheBugsOfAdder(t *testing.T) {
	for _, c := range []struct {
		bug, flags string
		kind       search.Kind
		faults     int
		says       string
	}{
		{"early-data", "--depth 1 --only cm", search.KindCrash, 1, `(?s)adder died of SIGSEGV in serve.*serve \(adder.c:\d+\)\s+main`},
		{"double-count", "--depth 1 --only completion,packet,fail --must-pass", search.KindFailure, 1, `the total is \d+`},
		{"unchecked-region", "--depth 2 --only completion.send,verb.reg_mr,fail", search.KindCrash, 2, `(?s)expect_word.*equip.*dial`},
	} {
		t.Run(c.bug, func(t *testing.T) {
			e := explored(t, c.flags, adder(t), c.bug)
			replay := e.only(t, c.kind, c.faults).Replay
			e2etest.AssertMatches(t, e.Stdout, c.says)
			e2etest.AssertContains(t, e.Stdout, replay)
			// A loaded machine can lose a race that the replay sets up.
			e2etest.Await(t, "the replay to fail", func() bool {
				return slices.Contains([]int{1, 139}, e.user.Run("sh", "-c", replay).Status)
			})
		})
	}
}

func TestCorrectProgramsSurviveEveryFault(t *testing.T) {
	t.Run("adder", func(t *testing.T) { explored(t, "--depth 1 --must-pass --skip packet,completion", adder(t)).none(t) })
	t.Run("adder's data", func(t *testing.T) { explored(t, "--depth 1 --must-pass --only packet,completion", adder(t)).none(t) })
	t.Run("courier", func(t *testing.T) { explored(t, "--depth 1 --must-pass", courier(t)).none(t) })
	for _, manner := range []string{"patient", "restless"} {
		t.Run(manner, func(t *testing.T) {
			explored(t, "--depth 1 --must-pass --only verb.reg_mr", courier(t), manner).none(t)
		})
	}
}

func TestTheBugsOfCourier(t *testing.T) {
	for _, c := range []struct {
		bug, flags string
		kind       search.Kind
		faults     int
		says       string
	}{
		{"late-arm", "--only verb.reg_mr", search.KindHang, 1, `(?s)a CQ of vb1 that was armed after its completion came, and has 1 unpolled.*completes \(courier.c`},
		{"unacked", "--only completion.send,fail", search.KindHang, 1, `in ibv_destroy_cq for events that were read and never acknowledged`},
		{"no-timeout", "--only verb.post_send,fail", search.KindHang, 1, `goes round a loop, and its completion queues are empty`},
		{"leak", "--only completion.send,fail", search.KindLeak, 1, `leaves 1 mr in courier, 1 pd in courier`},
		{"overflow", "--only verb.reg_mr", search.KindCrash, 1, `courier died of SIGSEGV`},
		{"third-strike", "--depth 3 --only verb.create_cq", search.KindCrash, 3, `in note_failure`},
		{"three-kinds", "--depth 3 --only verb.reg_mr,verb.create_qp,completion.send,fail", search.KindCrash, 3, `in note_failure`},
	} {
		t.Run(c.bug, func(t *testing.T) {
			e := explored(t, "--depth 1 --timeout 5s "+c.flags, courier(t), c.bug)
			e.only(t, c.kind, c.faults)
			e2etest.AssertMatches(t, e.Stdout, c.says)
		})
	}
}

func TestACrashIsSeenThoughItsParentHidesIt(t *testing.T) {
	const hide = `"$@" >/dev/null 2>&1; true`
	e := explored(t, "--only verb.create_cq", "sh", "-c", hide, "sh", courier(t), "third-strike")
	must.Equal(t, "function", e.only(t, search.KindCrash, 3).Crash.Backtrace[0].Function, "note_failure")

	e = explored(t, "--depth 1 --only verb.create_qp", "sh", "-c", hide, "sh", courier(t, "-fsanitize=address"), "freed")
	crash := e.only(t, search.KindCrash, 1).Crash
	must.Equal(t, "report", []string{crash.Cause, crash.Backtrace[0].Function}, []string{"AddressSanitizer: heap-use-after-free", "note_failure"})
}

func TestAServerWithNoClientIsNoHang(t *testing.T) {
	explored(t, "--depth 1 --only event.addr_resolved", "sh", "-c",
		"rdma_server -s 127.0.0.2 & verbena wait --listen 7471; rdma_client -s 127.0.0.2; wait").none(t)
}

// The README shows this one.
func TestAStockProgramsBugIsFound(t *testing.T) {
	e := explored(t, "--depth 1 --only verb.reg_mr", "--server", "ucmatose -b 127.0.0.2", "--", "ucmatose", "-s", "127.0.0.2")
	f := e.only(t, search.KindCrash, 1)
	must.Equal(t, "summary", f.Summary, "ucmatose died of SIGSEGV in ibv_dereg_mr")
	must.Equal(t, "the replay's status", e.user.Run("sh", "-c", f.Replay).Status, 139)
}
