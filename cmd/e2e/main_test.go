package e2e

import (
	"os"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestMain(m *testing.M) { e2etest.Main(m) }

func assertStatus(t *testing.T, result e2etest.Result, want int) {
	t.Helper()
	if result.Status != want {
		t.Errorf("exit status %d, want %d", result.Status, want)
	}
}

// assertNothingLeft checks what remains once a user's only run has ended.
func assertNothingLeft(t *testing.T, user *e2etest.User, result e2etest.Result) {
	t.Helper()
	if len(result.Survivors) > 0 {
		t.Errorf("processes %v are left", result.Survivors)
	}
	for _, dir := range []string{user.Tmp, user.Home} {
		if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
			t.Errorf("%s holds %v (error %v)", dir, entries, err)
		}
	}
}

// assertMoved checks that payload crossed between the devices, so that a
// program cannot pass by giving up quietly.
func assertMoved(t *testing.T, counters e2etest.Counters, least uint64) {
	t.Helper()
	vb0, vb1 := counters["vb0/port/1"], counters["vb1/port/1"]
	sent := vb0["tx_payload_bytes"] + vb1["tx_payload_bytes"]
	received := vb0["rx_payload_bytes"] + vb1["rx_payload_bytes"]
	if sent < least || received < least {
		t.Errorf("%d bytes were sent and %d received, want at least %d", sent, received, least)
	}
	if vb0["tx_packets"] == 0 || vb1["rx_packets"] == 0 {
		t.Errorf("vb0 sent %d packets and vb1 received %d", vb0["tx_packets"], vb1["rx_packets"])
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
