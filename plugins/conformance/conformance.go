// Package conformance checks that a driver keeps the promises of package
// plugins. It plays the stack and its programs, and runs the driver as a stack
// does, in a subprocess, so the driver may be written in any language.
//
// `verbena drivers test` runs the same checks.
package conformance

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/plugins"
)

// Subject is a driver to check.
type Subject struct {
	// Path and Args start the driver. If Path is empty, Name is one that was
	// given to [plugins.Register] in this program.
	Name, Path string
	Args       []string
	// Devices are brought up for each check, and traffic runs between port 1 of
	// the first and of the last, which may be the same. The suite chooses their
	// IDs. The default is two devices with Options, at addresses in
	// 127.0.0.0/8 that depend on this process's id.
	Devices []plugins.DeviceSpec
	Options plugins.Options
	// CrashIsFatal says that the driver is run with on_crash = "fatal", so that
	// its queue pairs need not outlive a process.
	CrashIsFatal bool
	// Patience bounds each wait for the driver. The default is 10 seconds.
	Patience time.Duration
}

// Check is one promise that a driver makes.
type Check struct {
	// Name is short and unique, such as "mad/delivery".
	Name string
	// Promise is what the driver must do, in a sentence.
	Promise string
	// NeedsVerbs says that the check applies only to a driver with queue pairs.
	NeedsVerbs bool

	run func(*bench)
}

// ErrNotApplicable is wrapped by the result of a check of a capability that the driver
// does not claim. It is no failure.
var ErrNotApplicable = errors.New("the driver does not claim")

// Checks yields every check, the most basic first. Later releases add more.
func Checks() iter.Seq[Check] {
	return slices.Values(slices.Concat(deviceChecks, madChecks, transferChecks, queueChecks, lifeChecks))
}

// Run checks a new process of the driver. The error says what the driver did
// instead of keeping the promise, and ends with the last lines of its log.
func (c Check) Run(ctx context.Context, s Subject) error {
	s.Name, s.Patience = cmp.Or(s.Name, s.Path), cmp.Or(s.Patience, 10*time.Second)
	s.Devices = slices.Clone(s.Devices)
	if len(s.Devices) == 0 {
		s.Devices = defaultDevices(s.Options)
	}
	for i := range s.Devices {
		s.Devices[i].ID = plugins.DeviceID(i + 1)
	}
	return runOnBench(ctx, s, c)
}

// Test runs every check as a subtest.
func Test(t *testing.T, s Subject) {
	t.Helper()
	for check := range Checks() {
		t.Run(check.Name, func(t *testing.T) {
			if err := check.Run(t.Context(), s); errors.Is(err, ErrNotApplicable) {
				t.Log(err)
			} else if err != nil {
				t.Errorf("%s\n%v", check.Promise, err)
			}
		})
	}
}

// defaultDevices differ between processes, so that suites can run side by side
// on a driver that binds its addresses.
func defaultDevices(options plugins.Options) []plugins.DeviceSpec {
	devices := []plugins.DeviceSpec{{Name: "near", GUID: 0x0200_0000_0000_0001}, {Name: "far", GUID: 0x0200_0000_0000_0002}}
	for i := range devices {
		host := uint32(ownPID)<<2 | uint32(i+1)
		devices[i].Options = options
		devices[i].Ports = []plugins.PortSpec{{Address: netip.AddrFrom4([4]byte{127, byte(host >> 16), byte(host >> 8), byte(host)})}}
	}
	return devices
}
