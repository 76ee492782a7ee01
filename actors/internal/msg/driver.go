package msg

import (
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// DriverCall is a request for the driver's process. It is answered once,
// however often that process dies.
type DriverCall struct {
	Request host.Request
	Reply   node.Reply[host.Reply]
}

// Attach says which actor takes a port's datagrams or, for port 0, a device's
// events.
type Attach struct {
	Device plugins.DeviceID
	Port   ib.PortNum
	Actor  node.Ref
}

// Transmit is a datagram on its way from a port to the wire.
type Transmit struct{ Datagram plugins.Datagram }

// DriverFailure answers the calls of a driver that was given up on before it
// had served any device.
type DriverFailure struct{ Cause error }

func (f *DriverFailure) Error() string { return f.Cause.Error() }
func (f *DriverFailure) Unwrap() error { return f.Cause }
