package msg

import (
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins"
)

// SendMAD asks a port to send from QP 1.
type SendMAD struct {
	cm.Send
	// Conn, QP and Labels are zero unless a cm_id sends it.
	Conn   mad.CommID
	QP     ib.QPN
	Labels judge.Labels
	// RemoteQP, unless it is zero, takes the place of QP 1 at the other end.
	RemoteQP ib.QPN
}

// PortCounts is what a device has counted for a port, since that port's actor started.
type PortCounts struct {
	CM cm.Counters
	// Dropped counts the MADs that the port, or a cm_id, was too busy for.
	Dropped uint64
}

// Arrival is a datagram on its way from the wire to a port.
type Arrival struct {
	Datagram plugins.Datagram
	// LostBefore counts those since the last that the driver's actor was too busy for.
	LostBefore uint64
}
