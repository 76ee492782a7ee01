// Package msg holds the messages that pass between actors of different kinds.
// Each file is named for the actor that receives them.
package msg

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins"
)

// Device is one life of a device, as others know it. It never changes, so Attr
// has the ports as they came up. See PortsChanged.
type Device struct {
	Actor  node.Ref
	ID     plugins.DeviceID
	Name   string
	Driver string
	// Number is the N of uverbsN.
	Number abi.Handle
	Attr   ib.DeviceAttr
}

// Index returns netlink's name for this life of the device.
func (d *Device) Index() abi.DeviceIndex { return abi.DeviceIndex(d.ID - 1) }

// PortPath returns the path of a port's actor.
func (d *Device) PortPath(num ib.PortNum) string { return fmt.Sprintf("%s/port/%d", d.Name, num) }

// ConnPath returns the path of a cm_id's actor.
func (d *Device) ConnPath(id mad.CommID) string { return fmt.Sprintf("%s/cm/%08x", d.Name, uint32(id)) }

// QPPath returns the path by which a rule can aim at a queue pair, which is no actor.
func (d *Device) QPPath(qp ib.QPN) string { return fmt.Sprintf("%s/qp/%d", d.Name, qp) }

// Inspect asks any actor to describe itself.
type Inspect struct{ Reply node.Reply[Report] }

// Report answers Inspect.
type Report struct {
	Actors []abi.Actor
	// Counters are by actor path, then by name.
	Counters map[string]map[string]uint64
	// Next are the actors that have more to report.
	Next []node.Ref
}

// Done is the answer to a request that has only an outcome.
type Done struct{ Err error }

// Errorf returns a refusal in words, with the errno that a C program gets for it.
func Errorf(errno syscall.Errno, format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), errno)
}
