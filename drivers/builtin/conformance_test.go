package builtin_test

import (
	"testing"

	_ "github.com/verbena-rdma/verbena/drivers/builtin"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/conformance"
)

// Every driver that is registered is checked, on the suite's own devices.
func TestConformance(t *testing.T) {
	// Under the race detector each driver would linger for a second as it exits.
	t.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	for _, name := range plugins.Registered() {
		if name == "umad" {
			continue // It needs a kernel's device, so cmd/interop checks it.
		}
		t.Run(name, func(t *testing.T) { conformance.Test(t, conformance.Subject{Name: name}) })
	}
}
