package ib_test

import (
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
)

func TestRNRDelays(t *testing.T) {
	microseconds := [ib.MaxRNRTimer + 1]int{
		655360, 10, 20, 30, 40, 60, 80, 120,
		160, 240, 320, 480, 640, 960, 1280, 1920,
		2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720,
		40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	}
	for code, n := range microseconds {
		want := time.Duration(n) * time.Microsecond
		if got := ib.RNRTimer(code).Duration(); got != want {
			t.Errorf("code %d waits %v, want %v", code, got, want)
		}
	}
}

func TestRNRTimerReadsFiveBits(t *testing.T) {
	if got := ib.RNRTimer(0x2E).Duration(); got != 1280*time.Microsecond {
		t.Errorf("got %v, want the 1.28ms of code 14", got)
	}
}

func TestTimeCodes(t *testing.T) {
	for code, want := range map[ib.TimeCode]string{
		0:   "4.096µs",
		1:   "8.192µs",
		14:  "67.108864ms",
		20:  "4.294967296s",
		31:  "2h26m36.093022208s",
		255: "2h26m36.093022208s", // Too large for the field: the longest, not an overflow.
	} {
		if got := code.Duration().String(); got != want {
			t.Errorf("code %d is %s, want %s", code, got, want)
		}
	}
}
