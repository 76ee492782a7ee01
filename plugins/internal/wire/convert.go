package wire

import (
	"net/netip"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
)

// Every From function accepts nil and fields of the wrong length, since the
// other end may be anyone's code.

func fromGID(b []byte) (gid ib.GID) {
	copy(gid[:], b)
	return gid
}

// ToRoute converts a route.
func ToRoute(r packet.Route) *pb.Route {
	return &pb.Route{
		Source: r.Source[:], Dest: r.Dest[:], FlowLabel: r.FlowLabel, Slid: uint32(r.SLID), Dlid: uint32(r.DLID),
		TrafficClass: uint32(r.TrafficClass), HopLimit: uint32(r.HopLimit), Sl: uint32(r.SL),
	}
}

// FromRoute undoes ToRoute.
func FromRoute(r *pb.Route) packet.Route {
	return packet.Route{
		Source: fromGID(r.GetSource()), Dest: fromGID(r.GetDest()), FlowLabel: r.GetFlowLabel(),
		SLID: ib.LID(r.GetSlid()), DLID: ib.LID(r.GetDlid()),
		TrafficClass: uint8(r.GetTrafficClass()), HopLimit: uint8(r.GetHopLimit()), SL: uint8(r.GetSl()),
	}
}

// ToRing converts a ring's geometry.
func ToRing(g queue.Geometry) *pb.Ring {
	return &pb.Ring{Offset: g.Offset, SlotLog2: g.SlotLog2, Mask: g.Mask}
}

// FromRing undoes ToRing.
func FromRing(r *pb.Ring) queue.Geometry {
	return queue.Geometry{Offset: r.GetOffset(), SlotLog2: r.GetSlotLog2(), Mask: r.GetMask()}
}

// ToAddress converts an address vector.
func ToAddress(a ib.Address) *pb.Address {
	return &pb.Address{
		Dgid: a.DGID[:], FlowLabel: a.FlowLabel, Dlid: uint32(a.DLID), SgidIndex: uint32(a.SGIDIndex),
		HopLimit: uint32(a.HopLimit), TrafficClass: uint32(a.TrafficClass), Sl: uint32(a.SL),
		SrcPathBits: uint32(a.SrcPathBits), StaticRate: uint32(a.StaticRate), Global: a.Global, Port: uint32(a.Port),
	}
}

// FromAddress undoes ToAddress.
func FromAddress(a *pb.Address) ib.Address {
	return ib.Address{
		DGID: fromGID(a.GetDgid()), FlowLabel: a.GetFlowLabel(), DLID: ib.LID(a.GetDlid()),
		SGIDIndex: uint8(a.GetSgidIndex()), HopLimit: uint8(a.GetHopLimit()), TrafficClass: uint8(a.GetTrafficClass()),
		SL: uint8(a.GetSl()), SrcPathBits: uint8(a.GetSrcPathBits()), StaticRate: uint8(a.GetStaticRate()),
		Global: a.GetGlobal(), Port: ib.PortNum(a.GetPort()),
	}
}

// ToQPAttr converts a queue pair's attributes.
func ToQPAttr(a ib.QPAttr) *pb.QPAttr {
	return &pb.QPAttr{
		Address: ToAddress(a.Address), Access: uint32(a.Access), Qkey: uint32(a.QKey), DestQpn: uint32(a.DestQPN),
		SendPsn: uint32(a.SendPSN), RecvPsn: uint32(a.RecvPSN), PkeyIndex: uint32(a.PKeyIndex),
		State: uint32(a.State), CurrentState: uint32(a.CurrentState), Port: uint32(a.Port), PathMtu: uint32(a.PathMTU),
		Timeout: uint32(a.Timeout), RetryCount: uint32(a.RetryCount), RnrRetry: uint32(a.RNRRetry),
		MinRnrTimer: uint32(a.MinRNRTimer), MaxReads: uint32(a.MaxReads), MaxServedReads: uint32(a.MaxServedReads),
		NotifyDrained: a.NotifyDrained, Draining: a.Draining, MigrationState: uint32(a.Migration),
		AltAddress: ToAddress(a.Alternate.Address), AltPkeyIndex: uint32(a.Alternate.PKeyIndex), AltTimeout: uint32(a.Alternate.Timeout),
	}
}

// FromQPAttr undoes ToQPAttr.
func FromQPAttr(a *pb.QPAttr) ib.QPAttr {
	return ib.QPAttr{
		Address: FromAddress(a.GetAddress()), Access: ib.Access(a.GetAccess()), QKey: ib.QKey(a.GetQkey()),
		DestQPN: ib.QPN(a.GetDestQpn()), SendPSN: ib.PSN(a.GetSendPsn()), RecvPSN: ib.PSN(a.GetRecvPsn()),
		PKeyIndex: uint16(a.GetPkeyIndex()), State: ib.QPState(a.GetState()), CurrentState: ib.QPState(a.GetCurrentState()),
		Port: ib.PortNum(a.GetPort()), PathMTU: ib.MTU(a.GetPathMtu()), Timeout: ib.TimeCode(a.GetTimeout()),
		RetryCount: uint8(a.GetRetryCount()), RNRRetry: uint8(a.GetRnrRetry()), MinRNRTimer: ib.RNRTimer(a.GetMinRnrTimer()),
		MaxReads: uint8(a.GetMaxReads()), MaxServedReads: uint8(a.GetMaxServedReads()), NotifyDrained: a.GetNotifyDrained(),
		Draining:  a.GetDraining(),
		Migration: ib.MigrationState(a.GetMigrationState()), Alternate: ib.AlternatePath{
			Address: FromAddress(a.GetAltAddress()), PKeyIndex: uint16(a.GetAltPkeyIndex()), Timeout: ib.TimeCode(a.GetAltTimeout()),
		},
	}
}

// ToPeers converts the ports of a subnet.
func ToPeers(peers []ib.Peer) (out []*pb.Peer) {
	for _, p := range peers {
		out = append(out, &pb.Peer{Address: p.Address.AsSlice(), Gid: p.GID[:], Lid: uint32(p.LID)})
	}
	return out
}

// FromPeers undoes ToPeers.
func FromPeers(peers []*pb.Peer) (out []ib.Peer) {
	for _, p := range peers {
		address, _ := netip.AddrFromSlice(p.GetAddress())
		out = append(out, ib.Peer{Address: address, GID: fromGID(p.GetGid()), LID: ib.LID(p.GetLid())})
	}
	return out
}

// ToDeviceAttr converts a device's description.
func ToDeviceAttr(d ib.DeviceAttr) *pb.DeviceAttr {
	l := d.Limits
	out := &pb.DeviceAttr{Guid: uint64(d.GUID), AckDelay: uint32(d.AckDelay), Limits: &pb.Limits{
		Pds: l.PDs, Mrs: l.MRs, Ahs: l.AHs, Cqs: l.CQs, Qps: l.QPs, CqEntries: l.CQEntries, WorkRequests: l.WorkRequests,
		Sges: l.SGEs, InlineBytes: l.InlineBytes, MessageBytes: l.MessageBytes, ReadDepth: uint32(l.ReadDepth),
		Srqs: l.SRQs, Windows: l.Windows, Groups: l.Groups, GroupQps: l.GroupQPs, AtomicWrite: l.AtomicWrite,
	}}
	for _, p := range d.Ports {
		port := &pb.PortAttr{
			State: uint32(p.State), LinkLayer: uint32(p.LinkLayer), Mtu: uint32(p.MTU), Lid: uint32(p.LID), Segment: p.Segment,
			Address: p.Address.AsSlice(), Peers: ToPeers(p.Peers),
		}
		port.Gids = ToGIDs(p.GIDs)
		for _, pkey := range p.PKeys {
			port.Pkeys = append(port.Pkeys, uint32(pkey))
		}
		out.Ports = append(out.Ports, port)
	}
	return out
}

// FromDeviceAttr undoes ToDeviceAttr.
func FromDeviceAttr(d *pb.DeviceAttr) ib.DeviceAttr {
	l := d.GetLimits()
	out := ib.DeviceAttr{GUID: ib.GUID(d.GetGuid()), AckDelay: ib.TimeCode(d.GetAckDelay()), Limits: ib.Limits{
		PDs: l.GetPds(), MRs: l.GetMrs(), AHs: l.GetAhs(), CQs: l.GetCqs(), QPs: l.GetQps(),
		CQEntries: l.GetCqEntries(), WorkRequests: l.GetWorkRequests(), SGEs: l.GetSges(),
		InlineBytes: l.GetInlineBytes(), MessageBytes: l.GetMessageBytes(), ReadDepth: uint8(l.GetReadDepth()),
		SRQs: l.GetSrqs(), Windows: l.GetWindows(), Groups: l.GetGroups(), GroupQPs: l.GetGroupQps(), AtomicWrite: l.GetAtomicWrite(),
	}}
	for _, p := range d.GetPorts() {
		port := ib.PortAttr{
			State: ib.PortState(p.GetState()), LinkLayer: ib.LinkLayer(p.GetLinkLayer()),
			MTU: ib.MTU(p.GetMtu()), LID: ib.LID(p.GetLid()), Segment: p.GetSegment(), Peers: FromPeers(p.GetPeers()),
		}
		port.Address, _ = netip.AddrFromSlice(p.GetAddress())
		port.GIDs = FromGIDs(p.GetGids())
		for _, pkey := range p.GetPkeys() {
			port.PKeys = append(port.PKeys, ib.PKey(pkey))
		}
		out.Ports = append(out.Ports, port)
	}
	return out
}

// ToGIDs converts a GID table.
func ToGIDs(gids []ib.GID) (out [][]byte) {
	for _, gid := range gids {
		out = append(out, gid[:])
	}
	return out
}

// FromGIDs undoes ToGIDs.
func FromGIDs(in [][]byte) (gids []ib.GID) {
	for _, gid := range in {
		gids = append(gids, fromGID(gid))
	}
	return gids
}
