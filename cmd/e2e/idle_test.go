package e2e

import (
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/must"
)

// A process that spins shows in its CPU time, and one that polls in its
// wake-ups. A busy machine adds to neither. A stack may take a while to settle,
// so any one quiet window will do; one that never sleeps has none.
func TestIdleStackSleeps(t *testing.T) {
	const window, mostWakeups = 2 * time.Second, 100
	stack := e2etest.NewUser(t).StartStack()
	rping(100).pass(t, stack)
	// It holds connected queue pairs, a posted receive and an armed queue.
	stack.Start(e2etest.CompileC(t, "testdata/blocked.c"), "on_a_completion_channel").AwaitOutput("waiting")
	driver := host.PID(stack.Driver().PID)

	usage := func() host.Usage {
		u, err := host.UsageOf(stack.Process.PID(), driver)
		must.Succeed(t, err)
		return u
	}
	e2etest.Await(t, "a window with under 1% of a CPU", func() bool {
		before := usage()
		time.Sleep(window)
		used := usage().Since(before)
		t.Logf("in %v: %+v", window, used)
		return used.CPU < window/100 && used.Wakeups <= mostWakeups
	})
}
