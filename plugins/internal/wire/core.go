package wire

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
)

// GID converts a GID.
func GID(x *Conversion, gid *ib.GID, field *[]byte) { Array(x, gid[:], field) }

// Route converts a route.
func Route(x *Conversion, r *packet.Route, field **pb.Route) {
	m := Part(field)
	GID(x, &r.Source, &m.Source)
	GID(x, &r.Dest, &m.Dest)
	Number(x, &r.FlowLabel, &m.FlowLabel)
	Number(x, &r.SLID, &m.Slid)
	Number(x, &r.DLID, &m.Dlid)
	Number(x, &r.TrafficClass, &m.TrafficClass)
	Number(x, &r.HopLimit, &m.HopLimit)
	Number(x, &r.SL, &m.Sl)
}

// Ring converts a ring's geometry.
func Ring(x *Conversion, g *queue.Geometry, field **pb.Ring) {
	m := Part(field)
	Number(x, &g.Offset, &m.Offset)
	Number(x, &g.SlotLog2, &m.SlotLog2)
	Number(x, &g.Mask, &m.Mask)
}

// Address converts an address vector.
func Address(x *Conversion, a *ib.Address, field **pb.Address) {
	m := Part(field)
	GID(x, &a.DGID, &m.Dgid)
	Number(x, &a.FlowLabel, &m.FlowLabel)
	Number(x, &a.DLID, &m.Dlid)
	Number(x, &a.SGIDIndex, &m.SgidIndex)
	Number(x, &a.HopLimit, &m.HopLimit)
	Number(x, &a.TrafficClass, &m.TrafficClass)
	Number(x, &a.SL, &m.Sl)
	Number(x, &a.SrcPathBits, &m.SrcPathBits)
	Number(x, &a.StaticRate, &m.StaticRate)
	Same(x, &a.Global, &m.Global)
	Number(x, &a.Port, &m.Port)
}

// optionalAddress leaves out one that is zero, as most are.
func optionalAddress(x *Conversion, a *ib.Address, field **pb.Address) {
	if *a != (ib.Address{}) || *field != nil {
		Address(x, a, field)
	}
}

// QPAttr converts a queue pair's attributes.
func QPAttr(x *Conversion, a *ib.QPAttr, field **pb.QPAttr) {
	m := Part(field)
	optionalAddress(x, &a.Address, &m.Address)
	Number(x, &a.Access, &m.Access)
	Number(x, &a.QKey, &m.Qkey)
	Number(x, &a.DestQPN, &m.DestQpn)
	Number(x, &a.SendPSN, &m.SendPsn)
	Number(x, &a.RecvPSN, &m.RecvPsn)
	Number(x, &a.PKeyIndex, &m.PkeyIndex)
	Number(x, &a.State, &m.State)
	Number(x, &a.CurrentState, &m.CurrentState)
	Number(x, &a.Port, &m.Port)
	Number(x, &a.PathMTU, &m.PathMtu)
	Number(x, &a.Timeout, &m.Timeout)
	Number(x, &a.RetryCount, &m.RetryCount)
	Number(x, &a.RNRRetry, &m.RnrRetry)
	Number(x, &a.MinRNRTimer, &m.MinRnrTimer)
	Number(x, &a.MaxReads, &m.MaxReads)
	Number(x, &a.MaxServedReads, &m.MaxServedReads)
	Same(x, &a.NotifyDrained, &m.NotifyDrained)
	Same(x, &a.Draining, &m.Draining)
	Number(x, &a.Migration, &m.MigrationState)
	optionalAddress(x, &a.Alternate.Address, &m.AltAddress)
	Number(x, &a.Alternate.PKeyIndex, &m.AltPkeyIndex)
	Number(x, &a.Alternate.Timeout, &m.AltTimeout)
}

// Peer converts a port of a subnet.
func Peer(x *Conversion, p *ib.Peer, field **pb.Peer) {
	m := Part(field)
	IP(x, &p.Address, &m.Address)
	GID(x, &p.GID, &m.Gid)
	Number(x, &p.LID, &m.Lid)
}

// DeviceAttr converts a device's description.
func DeviceAttr(x *Conversion, d *ib.DeviceAttr, field **pb.DeviceAttr) {
	m := Part(field)
	Number(x, &d.GUID, &m.Guid)
	Number(x, &d.AckDelay, &m.AckDelay)
	limits(x, &d.Limits, Part(&m.Limits))
	List(x, &d.Ports, &m.Ports, portAttr)
}

func limits(x *Conversion, l *ib.Limits, m *pb.Limits) {
	Number(x, &l.PDs, &m.Pds)
	Number(x, &l.MRs, &m.Mrs)
	Number(x, &l.AHs, &m.Ahs)
	Number(x, &l.CQs, &m.Cqs)
	Number(x, &l.QPs, &m.Qps)
	Number(x, &l.CQEntries, &m.CqEntries)
	Number(x, &l.WorkRequests, &m.WorkRequests)
	Number(x, &l.SGEs, &m.Sges)
	Number(x, &l.InlineBytes, &m.InlineBytes)
	Number(x, &l.MessageBytes, &m.MessageBytes)
	Number(x, &l.ReadDepth, &m.ReadDepth)
	Number(x, &l.SRQs, &m.Srqs)
	Number(x, &l.Windows, &m.Windows)
	Number(x, &l.Groups, &m.Groups)
	Number(x, &l.GroupQPs, &m.GroupQps)
	Same(x, &l.AtomicWrite, &m.AtomicWrite)
}

func portAttr(x *Conversion, p *ib.PortAttr, field **pb.PortAttr) {
	m := Part(field)
	Number(x, &p.State, &m.State)
	Number(x, &p.LinkLayer, &m.LinkLayer)
	Number(x, &p.MTU, &m.Mtu)
	Number(x, &p.LID, &m.Lid)
	Text(x, &p.Segment, &m.Segment)
	IP(x, &p.Address, &m.Address)
	List(x, &p.Peers, &m.Peers, Peer)
	List(x, &p.GIDs, &m.Gids, GID)
	List(x, &p.PKeys, &m.Pkeys, Number)
}
