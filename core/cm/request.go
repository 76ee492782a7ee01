package cm

import (
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// routeREQ follows Linux's cm_match_req.
func (t *Table) routeREQ(in Inbound, req *mad.REQ, host Host, out []Effect) []Effect {
	sender := peer{guid: req.LocalGUID, id: req.LocalID, qpn: req.LocalQPN}
	if id := t.byRemoteID[sender.remoteIDKey()]; id != 0 {
		return t.deliver(id, in, out)
	}

	// Linux makes its first two refusals by swapping the words where most
	// messages have their ids. In a REQ the second holds the vendor id.
	rej := &mad.REJ{
		Header:  mad.Header{TID: req.TID},
		LocalID: mad.CommID(req.VendorID), RemoteID: req.LocalID, Subject: mad.SubjectREQ,
	}
	if t.byRemoteQPN[sender.remoteQPNKey()] != 0 {
		return t.refuseStale(in.From, sender, rej, out)
	}
	verdict := host.Lookup(Request{
		From: in.From, ServiceID: req.ServiceID, QPType: qpType(req), PrivateData: req.Private(),
	})
	if verdict.Reject == mad.RejectBadServiceID {
		rej.Reason = verdict.Reject
		return transmit(in.From, mad.Encode(rej), out)
	}

	path, alternate, reason := requestedPaths(req, in.From, host)
	if reason == 0 {
		reason = verdict.Reject
	}
	switch {
	case reason != 0:
		to := in.From
		if path.present() && reason != mad.RejectBadGID {
			to = path.Addr
		}
		rej.LocalID, rej.Reason = 0, reason
		rej.ARI = rejectInfo(reason, req, host.Port(in.From.Port))
		return transmit(to, mad.Encode(rej), out)
	case verdict.Drop, t.full():
		return out
	}
	conn := t.allocate()
	notify := conn.acceptREQ(req, path, alternate)
	t.Update(conn)
	return append(out, Start{Conn: conn, Listener: verdict.Listener, Notify: notify})
}

// requestedPaths returns the paths of req, and why they cannot be used, or zero.
func requestedPaths(req *mad.REQ, from Addr, ports Ports) (path, alternate boundPath, reason mad.RejectReason) {
	primary := offeredPath(&req.Primary, from, ports)
	primary.PKey, primary.MTU = req.PKey, req.PathMTU
	path, err := primary.bind(ports)
	if err != nil {
		return path, alternate, mad.RejectBadGID
	}
	if req.HasAlternate() {
		if alternate, err = path.bindAlternate(offeredPath(&req.Alternate, from, ports), ports); err != nil {
			return path, alternate, mad.RejectBadAltGID
		}
	}
	return path, alternate, 0
}

// rejectInfo returns the GID that goes with the refusal of a path.
func rejectInfo(reason mad.RejectReason, req *mad.REQ, port *ib.PortAttr) mad.Info {
	switch {
	case reason == mad.RejectBadGID && len(port.GIDs) > 0:
		return mad.InfoOf(port.GIDs[0][:])
	case reason == mad.RejectBadAltGID:
		return mad.InfoOf(req.Primary.RemoteGID[:])
	}
	return mad.Info{}
}

// routeSIDRREQ follows Linux's cm_sidr_req_handler.
func (t *Table) routeSIDRREQ(in Inbound, req *mad.SIDRREQ, host Host, out []Effect) []Effect {
	if t.bySIDR[sidrKey{gid: in.From.RemoteGID, lid: in.From.RemoteLID, id: req.RequestID}] != 0 {
		return append(out, in.duplicate())
	}
	verdict := host.Lookup(Request{From: in.From, ServiceID: req.ServiceID, QPType: ib.UD, PrivateData: req.Private()})
	switch {
	case verdict.Reject != 0:
		rep := &mad.SIDRREP{
			Header: mad.Header{TID: req.TID}, RequestID: req.RequestID, ServiceID: req.ServiceID, Status: mad.SIDRReject,
		}
		if verdict.Reject == mad.RejectBadServiceID {
			rep.Status = mad.SIDRUnsupported
		}
		return transmit(in.From, mad.Encode(rep), out)
	case verdict.Drop, t.full():
		return out
	}
	conn := t.allocate()
	notify := conn.acceptSIDRREQ(req, in.From)
	t.Update(conn)
	return append(out, Start{Conn: conn, Listener: verdict.Listener, Notify: notify})
}
