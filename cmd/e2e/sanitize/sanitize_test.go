package sanitize

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/actors/explore"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
	search "github.com/verbena-rdma/verbena/core/explore"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestMain(m *testing.M) { e2etest.Main(m) }

const source = "testdata/mistakes.c"

var warnings = []string{"address-in-use", "receive-posted-twice", "receive-queue-overflow", "unacknowledged-events"}

func sanitized(t *testing.T, user *e2etest.User, args ...string) (e2etest.Result, abi.Report) {
	t.Helper()
	result := user.Run(append([]string{"verbena", "run", "--sanitize", "--report", "report.json"}, args...)...)
	return result, e2etest.DecodeJSON[abi.Report](t, string(must.Get(os.ReadFile(filepath.Join(user.Home, "report.json")))))
}

func kindsOf(reports []abi.Misuse) (kinds []string) {
	for _, r := range reports {
		kinds = append(kinds, r.Kind)
	}
	return kinds
}

func TestEachMistakeGivesItsKindAndItsTwinNone(t *testing.T) {
	for build, program := range map[string]string{
		"plain": e2etest.CompileC(t, source), "asan": e2etest.Compile(t, "cc", source, "-fsanitize=address", "-libverbs"),
	} {
		user := e2etest.NewUser(t)
		user.Env = append(user.Env, "ASAN_OPTIONS=detect_leaks=0")
		for _, name := range user.Cases(program) {
			t.Run(build+"/"+name, func(t *testing.T) {
				prefix, _, _ := strings.Cut(name, "__")
				kind, doubtful := strings.CutPrefix(strings.ReplaceAll(prefix, "_", "-"), "doubtful-")
				type outcome struct {
					Status             int
					Findings, Warnings []string
				}
				wants := map[string]outcome{"FIXED=1": {}, "BROKEN=1": {125, []string{kind}, nil}}
				if kind == "none" {
					delete(wants, "BROKEN=1")
				} else if doubtful || slices.Contains(warnings, kind) {
					wants["BROKEN=1"] = outcome{Warnings: []string{kind}}
				}
				for variable, want := range wants {
					result, report := sanitized(t, user, "--", "env", variable, program, name)
					must.Equal(t, variable+"\n"+result.Stderr, outcome{result.Status, kindsOf(report.Findings), kindsOf(report.Warnings)}, want)
					if strings.Contains(result.Stderr, "exit status") {
						t.Errorf("the program has failed: %s", result.Stderr)
					}
				}
			})
		}
	}
}

func TestAReportNamesEachPlace(t *testing.T) {
	result, _ := sanitized(t, e2etest.NewUser(t), "--", e2etest.CompileC(t, source), "region_in_use__by_a_read")
	e2etest.AssertMatches(t, result.Stderr, `(?s)==\d+== ERROR: Verbena: region-in-use in mistakes, on vb0\n.*RDMA_READ.*8192 bytes`+
		`.*deregistered at:\n +#0 ibv_dereg_mr .*#1 region_in_use__by_a_read \(mistakes.c:\d+\)`+
		`.*posted at:\n +#0 ibv_post_send \(verbs.h:\d+\)\n +#1 post \(loop.h:\d+\)\n +#2 region_in_use__by_a_read`+
		`.*registered at:.*open_end.*A card .*Poll .*verbena: --sanitize: 1 finding\n$`)
}

func TestASiteIsReportedOnceWhicheverProcessMeetsIt(t *testing.T) {
	_, report := sanitized(t, e2etest.NewUser(t), "--", "sh", "-c", `$0 $1; $0 $1; $0 $2`,
		e2etest.CompileC(t, source), "region_unmapped__by_madvise", "region_unmapped__by_mremap")
	must.Equal(t, "findings", kindsOf(report.Findings), []string{"region-unmapped", "region-unmapped"})
}

func TestAbortingStopsTheProgramWhereItIs(t *testing.T) {
	result := e2etest.NewUser(t).Run("verbena", "run", "--sanitize-abort", "--", e2etest.CompileC(t, source), "missing_fence__after_an_atomic")
	e2etest.AssertContains(t, result.Stderr, "missing-fence", "the program's exit status was 134")
}

func TestSuppressions(t *testing.T) {
	user, program := e2etest.NewUser(t), e2etest.CompileC(t, source)
	for text, says := range map[string]string{
		"missing-fence": "",
		"\ufeff# Known.\r\nMissing_Fence : put  # why\r\n": "",
		"\xff\xfe*\x00:\x00p\x00u\x00t\x00":                "",
		"*:missing_fence__*":                               "",
		"missing-fence:mistakes.c":                         "",
		"missing-fence:mistakes":                           "",
		"missing-fence:pu\ncq-too-small:put":               "1 finding",
		"\nmising-fence:put":                               `line 2: "mising-fence" is not a kind of report; did you mean "missing-fence"?`,
		"missing-fence:":                                   "line 1: nothing follows the colon",
	} {
		result := user.Run("verbena", "run", "--sanitize-suppress", user.WriteFile("known", text, 0o644), "--", program, "missing_fence__after_an_atomic")
		if (result.Status == 0) != (says == "") || !strings.Contains(result.Stderr, says) || says == "" && result.Stderr != "" {
			t.Errorf("%q: got %+v, want %q", text, result, says)
		}
	}
}

func TestStockProgramsPass(t *testing.T) {
	user, port := e2etest.NewUser(t), e2etest.FreePort(t).String()
	pairs := [][2]string{{"rping -s -a 127.0.0.2 -C 50 -V", "rping -c -a 127.0.0.2 -C 50 -V"}, {"ucmatose -b 127.0.0.2", "ucmatose -s 127.0.0.2"}}
	for _, program := range []string{"ibv_rc_pingpong -g 1", "ib_send_bw -F", "ib_write_bw -F", "ib_read_bw -F"} {
		pairs = append(pairs, [2]string{program + " -d vb1 -p " + port, program + " -d vb0 -p " + port + " 127.0.0.1"})
	}
	for _, pair := range pairs {
		if result, _ := sanitized(t, user, "--require-traffic", "--server", pair[0], "--", "sh", "-c", pair[1]); result.Status != 0 {
			t.Errorf("%s: %+v", pair[1], result)
		}
	}
}

func TestExploringReportsMisuse(t *testing.T) {
	for faults, command := range [][]string{
		{e2etest.CompileC(t, source), "missing_fence__after_an_atomic"},
		{e2etest.Compile(t, "cc", "../explore/testdata/courier.c", "-libverbs"), "hasty"},
	} {
		user := e2etest.NewUser(t)
		user.Run(slices.Concat(strings.Fields("verbena explore --sanitize --depth 1 --budget 1h --only verb.post_recv,verb.post_send,fail --report report.json --"), command)...)
		found := e2etest.DecodeJSON[explore.Report](t, string(must.Get(os.ReadFile(filepath.Join(user.Home, "report.json"))))).Findings
		if len(found) != 1 || found[0].Kind != search.KindMisuse || len(found[0].Faults) != faults || found[0].Repeats != found[0].Reruns {
			t.Fatalf("%s: got %+v", command, found)
		}
		e2etest.AssertContains(t, user.Run("sh", "-c", found[0].Replay).Stderr, found[0].Misuse.Kind, "--sanitize: 1 finding")
	}
}
