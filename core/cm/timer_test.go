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
	for scale, want := range map[float64]time.Duration{0: time.Second, 0.01: 10 * time.Millisecond, 1e300: 1 << 62} {
		c := Conn{device: device{timeScale: scale}}
		c.startTimer(now, time.Second)
		if deadline, ok := c.Deadline(); !ok || deadline.Sub(now) != want {
			t.Errorf("at scale %g a second takes %v, want %v", scale, deadline.Sub(now), want)
		}
	}
}
