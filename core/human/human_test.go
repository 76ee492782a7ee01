package human_test

import (
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/human"
)

func assertReads[T comparable](t *testing.T, read func(string) (T, bool), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, ok := read(text); !ok || got != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, ok, want)
		}
	}
	for _, text := range bad {
		if got, ok := read(text); ok {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestSize(t *testing.T) {
	assertReads(t, human.Size, map[string]uint64{
		"0": 0, "4096": 4096, " 010 ": 10, "0x1B": 27, "512B": 512, "512 bytes": 512, "4k": 4096, "4 KB": 4096, "4Ki": 4096,
		"4\u00a0KiB": 4096, "1.5M": 3 << 19, "010k": 10240, "2 GiB": 2 << 30, "1t": 1 << 40,
	}, "", "k", "-1", "4,096", "4.096", "1,5M", "0.1k", "4 096", "4kk", "4 bits", "1e3", "16777216T", "18446744073709551616")
}

func TestDuration(t *testing.T) {
	assertReads(t, human.Duration, map[string]time.Duration{
		"50ms": 50 * time.Millisecond, "50 MS": 50 * time.Millisecond, "50 msecs": 50 * time.Millisecond,
		".5s": time.Second / 2, " 2 seconds ": 2 * time.Second, "1 Sec": time.Second, "7µs": 7000, "7 μs": 7000, "7usec": 7000,
		"1m30s": 90 * time.Second, "1 min 30 s": 90 * time.Second, "2hrs": 2 * time.Hour, "3ns": 3,
	}, "", "0", "50", "1.5", "1m30", "s", "-1s", "1,5s", "1..5s", "00:30", "2 months", "1ss", "9999999h")
}

func TestBool(t *testing.T) {
	assertReads(t, human.Bool, map[string]bool{"TRUE": true, "yes": true, "On": true, "False": false, "no": false, "0": false}, "", "2", "maybe")
}

func TestKeyAndNearest(t *testing.T) {
	keys := []string{"mtu", "MTU", "time_scale", "address"}
	assertReads(t, func(text string) (string, bool) { return human.Key(text, keys) }, map[string]string{
		"Mtu": "mtu", "MTU": "MTU", "time-scale": "time_scale", "timeScale": "time_scale", "TIME_SCALE": "time_scale",
	}, "", "mut", "time scale")
	assertReads(t, func(text string) (string, bool) { return human.Nearest(text, keys) },
		map[string]string{"mut": "mtu", "ADDR": "address", "time scale": "time_scale"}, "", "colour")
	assertReads(t, func(text string) (string, bool) { return human.Nearest(text, nil) }, nil, "", "a")
}
