package trial

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
)

// programsOf returns the helper's descendants, less the stack's drivers.
func programsOf(ctx context.Context, session *rdma.Session) []int {
	ours := []int{os.Getpid()}
	// A stack that has ended has no drivers.
	if status, err := session.Status(ctx); err == nil {
		for _, a := range status.Actors {
			if a.Kind == abi.KindDriver {
				ours = append(ours, a.PID)
			}
		}
	}
	return slices.DeleteFunc(processes.Family(os.Getpid()), func(pid int) bool { return slices.Contains(ours, pid) })
}

// killAll kills what living returns, until that is nothing or a second has passed.
func killAll(living func() []int) {
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		pids := living()
		if len(pids) == 0 {
			return
		}
		for _, pid := range pids {
			_ = unix.Kill(pid, unix.SIGKILL) // It may just have ended.
		}
	}
}

// reapOrphans does for adopted processes what init would, until done closes.
// Linux gives them to the main thread, so it must run there, and start nothing there.
func reapOrphans(done <-chan struct{}) {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	for {
		select {
		case <-ended:
			reap(unix.WNOTHREAD)
		case <-done:
			reap(0)
			return
		}
	}
}

func reap(options int) {
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG|options, nil); pid <= 0 {
			return
		}
	}
}
