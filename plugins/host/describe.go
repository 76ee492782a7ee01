package host

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// CheckDescription refuses an answer to [Describe] that a stack could not use.
func CheckDescription(attr *ib.DeviceAttr, spec plugins.DeviceSpec) error {
	const maxTable = 256
	nonsense := func(format string, args ...any) error {
		return driverError{"the driver's description is nonsense: " + fmt.Sprintf(format, args...), syscall.EPROTO}
	}
	switch {
	case attr.GUID == 0:
		return nonsense("the GUID is zero")
	case len(attr.Ports) != len(spec.Ports):
		return nonsense("it has %d ports, and the configuration %d", len(attr.Ports), len(spec.Ports))
	}
	for i, p := range attr.Ports {
		switch {
		case p.State < ib.PortDown || p.State > ib.PortActive:
			return nonsense("port %d has the state %d", i+1, p.State)
		case p.LinkLayer != ib.LinkEthernet && p.LinkLayer != ib.LinkInfiniBand:
			return nonsense("port %d has the link layer %d", i+1, p.LinkLayer)
		case !p.MTU.Valid():
			return nonsense("port %d has the MTU code %d", i+1, p.MTU)
		case min(len(p.GIDs), len(p.PKeys)) == 0 || max(len(p.GIDs), len(p.PKeys)) > maxTable:
			return nonsense("port %d has %d GIDs and %d P_Keys, and needs 1 to %d of each", i+1, len(p.GIDs), len(p.PKeys), maxTable)
		}
	}
	return nil
}
