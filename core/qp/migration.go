package qp

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// Each packet says whether its sender is in the state Migrated. So an end in
// Rearm learns that its peer has a path loaded, and an armed one that the peer
// has moved. Sequence numbers carry on, and what was lost is sent again.

// resolveAlternate checks the alternate path and the migration state that mask
// names, and puts the path in s.
func (q *QP) resolveAlternate(s *Settings, attr *ib.QPAttr, mask ib.QPAttrMask) (err error) {
	if mask&ib.AttrAltPath != 0 {
		alt := attr.Alternate
		switch port := q.Profile.Device.Port(alt.Address.Port); {
		case q.Profile.Device.Port(s.Attr.Port).LinkLayer == ib.LinkEthernet, port != nil && port.LinkLayer == ib.LinkEthernet:
			return fmt.Errorf("RoCE has no alternate paths: %w", syscall.EOPNOTSUPP)
		case port == nil:
			return invalid("no port %d for the alternate path", alt.Address.Port)
		case int(alt.PKeyIndex) >= len(port.PKeys):
			return invalid("no P_Key at index %d for the alternate path", alt.PKeyIndex)
		case alt.Timeout > ib.MaxTimeCode:
			return invalid("timeout code %d for the alternate path", alt.Timeout)
		default:
			s.Attr.Alternate, s.AltPKey = alt, port.PKeys[alt.PKeyIndex]
		}
		s.AltRoute, err = RouteOf(q.Profile.Device, &alt.Address)
		if err != nil {
			return err
		}
	}
	switch from, to := q.Progress.Migration, attr.Migration; {
	case mask&ib.AttrMigrationState == 0:
	case to == ib.Rearm && s.Attr.Alternate.Address.Port == 0:
		return invalid("there is no alternate path to arm")
	case to > ib.Rearm, from == ib.Armed && to == ib.Rearm, from == ib.Rearm && to == ib.Migrated:
		return invalid("no path migration from %v to %v", from, to)
	}
	return nil
}

func (q *QP) setMigration(to ib.MigrationState) {
	if to == ib.Rearm {
		q.Progress.Migration, q.raisedMigrationError = to, false
	} else {
		q.Migrate()
	}
}

// Migrate moves an armed queue pair to its alternate path, with its retries
// restored. It reports whether the queue pair was armed.
func (q *QP) Migrate() bool {
	if q.Progress.Migration != ib.Armed {
		return false
	}
	s := &q.Settings
	alt := s.Attr.Alternate
	s.Attr.Address, s.Attr.Port, s.Attr.PKeyIndex, s.Attr.Timeout = alt.Address, alt.Address.Port, alt.PKeyIndex, alt.Timeout
	s.Route, s.PKey = s.AltRoute, s.AltPKey
	s.Attr.Alternate, s.AltRoute, s.AltPKey = ib.AlternatePath{}, packet.Route{}, 0
	q.Progress.Migration = ib.Migrated
	q.Host.Raise(ib.EventPathMigrated)
	q.completer.migrated()
	if q.Carrier != nil {
		q.Carrier.Migrated()
	}
	return true
}

// followPeer handles a packet whose sender has migrated, while this end is armed.
func (q *QP) followPeer(b *packet.Burst) {
	switch {
	case !q.receiving() || b.Service != q.Type:
	case cameBack(b, &q.Settings.AltRoute) && q.Settings.AltPKey.Matches(b.PKey):
		q.Migrate()
	case cameBack(b, &q.Settings.Route):
		// It is only late: it left before the peer was rearmed.
	case !q.raisedMigrationError:
		q.raisedMigrationError = true
		q.Host.Raise(ib.EventPathMigrationError)
	}
}

// cameBack reports whether b came along a route, the other way.
func cameBack(b *packet.Burst, r *packet.Route) bool {
	return b.SLID == r.DLID && b.DLID == r.SLID && b.Source == r.Dest && b.Dest == r.Source
}
