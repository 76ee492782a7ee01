package e2e

import (
	"fmt"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// TestCPrograms runs the rest of testdata/umad.c.

func TestIbstatShowsTheDevices(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	const ibstat = "/usr/sbin/ibstat"
	e2etest.AssertMatches(t, stack.Pass(ibstat).Stdout,
		`(?s)^CA 'vb0'\n.*CA 'vb1'\n`, `CA type: Verbena`, `Node GUID: 0x[0-9a-f]{16}`, `State: Active\s+Physical state: LinkUp`, `Link layer: Ethernet`)
	stack.Pass("verbena", "link", "down", "vb1/port/1")
	e2etest.AssertContains(t, stack.Pass(ibstat, "vb1", "1").Stdout, "State: Down")
}

// One goes by GID and the other by LID.
func TestAVendorClassCrossesBothLinkLayers(t *testing.T) {
	program := e2etest.CompileC(t, "testdata/umad.c")
	for _, driver := range []string{"roce", "hfi1"} {
		t.Run(driver, func(t *testing.T) {
			const device = "[[device]]\nname = 'vb%d'\ndriver = %q\n[[device.port]]\naddress = '127.0.0.%d'\n"
			user := e2etest.NewUser(t)
			stack := user.StartStack("-c", user.WriteFile("pair.toml", fmt.Sprintf(device+device, 0, driver, 1, 1, driver, 2), 0o644))
			stack.Pass(program, "a_vendor_class_is_echoed")
			for _, port := range []string{"vb0/port/1", "vb1/port/1"} {
				if received := stack.Counters()[port]["rx_mads"]; received < 100 {
					t.Errorf("%s received %d MADs", port, received)
				}
			}
		})
	}
}

func TestAUmadFileOutlivesItsPortButNotItsDevice(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	waiting := stack.Start(e2etest.CompileC(t, "testdata/umad_removal.c"), "removal_fails_every_call")
	waiting.AwaitOutput("waiting")
	stack.Pass("verbena", "kill", "vb0/port/1")
	e2etest.AssertContains(t, stack.Pass("verbena", "ps").Stdout, "umad on vb0/port/1")
	if waiting.Ended() {
		t.Error("the port's restart ended the wait")
	}
	stack.Pass("verbena", "kill", "vb0")
	waiting.Pass()
}
