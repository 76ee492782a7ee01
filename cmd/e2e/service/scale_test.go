package service

import (
	"fmt"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/must"
)

// `make bench` compares the times.
func TestManyDevicesTakeMemoryInProportion(t *testing.T) {
	t.Parallel()
	peak := func(devices int) uint64 {
		var config strings.Builder
		for n := 1; n <= devices; n++ {
			config.WriteString(device(fmt.Sprint("vb", n), "", local(n)))
		}
		s := startService(t, e2etest.NewUser(t), config.String())
		bytes, err := host.PeakMemory(s.Process.PID().Session()...)
		must.Succeed(t, err)
		if listed := strings.Count(s.Pass("ibv_devinfo").Stdout, "PORT_ACTIVE"); listed != devices {
			t.Errorf("%d devices of %d are active", listed, devices)
		}
		s.MustControl("ping", "-n", "1")
		return bytes
	}
	few, many := peak(25), peak(256)
	if t.Logf("25 devices take %d bytes, and 256 take %d", few, many); many > 12*few {
		t.Error("that is over 12 times as much")
	}
}
