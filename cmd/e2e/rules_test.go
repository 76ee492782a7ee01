package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
)

var rpingPair = []string{"--server", "rping -s -a 127.0.0.2 -C 20", "--", "rping", "-c", "-a", "127.0.0.2", "-C", "20"}

func TestRulesOnDataVerbsCompletionsAndEvents(t *testing.T) {
	t.Parallel()
	user, program := e2etest.NewUser(t), e2etest.CompileC(t, "testdata/ruled.c")
	for _, name := range user.Cases(program) {
		t.Run(name, func(t *testing.T) { e2etest.Start(t, user.Command("verbena", "run", "--", program, name)).Pass() })
	}
}

func TestARuleKillsAProgramByName(t *testing.T) {
	t.Parallel()
	result := e2etest.NewUser(t).Run("verbena", "run", "--fault", "on=state.established,nth=1,do=kill,target=program/RPING",
		"--server", "rping -s -a 127.0.0.2", "--", "sh", "-c", "rping -c -a 127.0.0.2; echo $?")
	must.Equal(t, "status and output", []any{result.Status, result.Stdout}, []any{0, "137\n"})
}

func TestASeededRunCanBeRewrittenWithNth(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	firings := func(faults ...string) (matches []uint64) {
		user.Pass(slices.Concat([]string{"verbena", "run", "--seed", "7", "--report", "report.json"}, faults, rpingPair)...)
		for _, rule := range e2etest.DecodeJSON[abi.Report](t, string(must.Get(os.ReadFile(filepath.Join(user.Home, "report.json"))))).Rules {
			matches = append(matches, rule.FiredAt...)
		}
		return slices.Sorted(slices.Values(matches))
	}
	const rule = "on=verb.post_send,device=vb0,do=delay,delay=1ms,"
	byChance := firings("--fault", rule+"probability=0.2")
	var rewritten []string
	for _, match := range slices.Backward(byChance) {
		rewritten = append(rewritten, "--fault", fmt.Sprint(rule, "nth=", match))
	}
	if len(byChance) < 2 {
		t.Fatalf("the rule fired at %v", byChance)
	}
	must.Equal(t, "firings", firings(rewritten...), byChance)
}
