package e2etest

import (
	"testing"
	"time"
)

// Limit bounds every wait. It is there to report a hang, so it is far more
// than a busy machine needs.
const Limit = 90 * time.Second

// Await returns once ready does, and fails the test if that never happens.
func Await(t testing.TB, what string, ready func() bool) {
	t.Helper()
	const longestPause = 50 * time.Millisecond
	deadline := time.Now().Add(Limit)
	for pause := time.Millisecond; !ready(); pause = min(2*pause, longestPause) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s after %v", what, Limit)
		}
		time.Sleep(pause)
	}
}
