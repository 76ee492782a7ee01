package cm

import (
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
)

func TestScenario33TimerArithmetic(t *testing.T) {
	for code, want := range map[ib.TimeCode]int{0: 1, 8: 1, 9: 2, 20: 4096, 31: 8388608, 255: 8388608} {
		if got := coarse(code); got != time.Duration(want)*time.Millisecond {
			t.Errorf("coarse(%d) = %v, want %d ms", code, got, want)
		}
	}
	for _, tc := range [][3]ib.TimeCode{
		{15, 18, 19}, {15, 15, 17}, {15, 14, 16}, {15, 13, 16}, {15, 12, 15}, {31, 30, 31}, {0, 31, 31}, {0, 255, 31},
	} {
		if got := ackTimeout(tc[0], tc[1]); got != tc[2] {
			t.Errorf("ackTimeout(%d, %d) = %d, want %d", tc[0], tc[1], got, tc[2])
		}
	}
}

func TestTimeScale(t *testing.T) {
	var now time.Time
	for _, c := range []struct {
		scale      float64
		state      State
		wait, want time.Duration
	}{
		{0, REQSent, time.Second, time.Second},
		{0.01, REQSent, 10 * time.Second, 100 * time.Millisecond},
		{1e300, REQSent, time.Second, 1 << 62},
		// A peer needs time to answer, however fast the clock, but timewait waits for nobody.
		{0.01, REQSent, time.Second, 50 * time.Millisecond},
		{0.01, REQSent, 8 * time.Millisecond, 8 * time.Millisecond},
		{0.01, Timewait, time.Second, 10 * time.Millisecond},
	} {
		conn := Conn{device: device{timeScale: c.scale}, state: c.state}
		conn.startTimer(now, c.wait)
		if deadline, ok := conn.Deadline(); !ok || deadline.Sub(now) != c.want {
			t.Errorf("in %v at scale %g, %v takes %v, want %v", c.state, c.scale, c.wait, deadline.Sub(now), c.want)
		}
	}
}
