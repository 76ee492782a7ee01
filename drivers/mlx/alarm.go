package mlx

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/mux"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// now reads a clock that a successor shares, so saved deadlines keep their meaning.
func now() mux.Time {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // Every Linux has this clock.
	return mux.Time(t.Nano())
}

// alarm is a timer that the engine watches.
type alarm struct {
	fd int
	// at is zero while the alarm is not set.
	at mux.Time
}

func (a *alarm) open(engine adapter.Engine, ring func()) (err error) {
	a.fd, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return fmt.Errorf("the multiplexer's timer: %w", err)
	}
	a.at = 0
	err = engine.Watch(a.fd, func() {
		var count [8]byte
		_, _ = unix.Read(a.fd, count[:]) // An early ring does no harm.
		a.at = 0
		ring()
	})
	if err != nil {
		unix.Close(a.fd)
	}
	return err
}

// set has the alarm ring no later than at.
func (a *alarm) set(at mux.Time) {
	if a.at == 0 || at < a.at {
		a.at = at
		_ = unix.TimerfdSettime(a.fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(at))}, nil) // The time is valid.
	}
}

func (a *alarm) close(engine adapter.Engine) {
	engine.Unwatch(a.fd)
	unix.Close(a.fd)
}
