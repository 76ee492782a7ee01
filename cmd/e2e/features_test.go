package e2e

import (
	"os"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

const smallDevices = `
[[device]]
name = "vb0"
port = [{ address = "127.0.0.1" }]
[device.options.limits]
max_pd = 2
max_mr = 3
max_cq = 4
max_qp = 5
max_ah = 6
max_srq = 7
max_mw = 8
max_cqe = 200
max_qp_wr = 100
max_sge = 2
max_inline_data = 64
max_msg_sz = 8192
max_qp_rd_atom = 3
max_mcast_grp = 1
max_mcast_qp_attach = 2

[[device]]
name = "vb1"
port = [{ address = "127.0.0.2" }]
options = { limits = { max_srq = 0, max_mw = 0, max_mcast_grp = 0 } }
`

func TestLimitsAreReportedAndEnforced(t *testing.T) {
	user := e2etest.NewUser(t)
	user.StartStack("-c", user.WriteFile("small.toml", smallDevices, 0o644)).PassCases(t, e2etest.CompileC(t, "testdata/limits.c"))
}

func TestSoakOptionalVerbsSurviveTheDriver(t *testing.T) { surviveKills(t) }

func TestSoakPinnedPagesSurviveTheDriver(t *testing.T) { surviveKills(t, "--pin") }

func surviveKills(t *testing.T, flags ...string) {
	kills := 20
	if os.Getenv("VERBENA_SOAK") != "" {
		kills = 1000
	}
	stack := e2etest.NewUser(t).StartStack(flags...)
	survivor := stack.Start(e2etest.CompileC(t, "testdata/survivor.c"), "carry_on")
	awaitRound := func() {
		before := len(survivor.Stdout())
		survivor.Await("another round", func() bool { return len(survivor.Stdout()) > before })
	}
	for range kills {
		awaitRound()
		stack.Pass("verbena", "kill", "driver/roce")
	}
	awaitRound()
	assertStatus(t, survivor.Terminate(), 0)
	if restarts := stack.Driver().Restarts; restarts != kills {
		t.Errorf("%d restarts, want %d", restarts, kills)
	}
}
