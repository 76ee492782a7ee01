package conf

import (
	"fmt"
	"net/netip"

	"github.com/verbena-rdma/verbena/core/ib"
)

// This file has the keys that stand in for an InfiniBand subnet manager.

var lidRemedy = fmt.Sprintf("use 1 to %d", ib.MaxUnicastLID)

func (p place) peer(index int) place { return place(fmt.Sprintf("%s peer %d", p, index+1)) }

func decodeLID(t table) ib.LID {
	lid, ok := t.integer("lid")
	if ok && (lid < 1 || lid > int(ib.MaxUnicastLID)) {
		t.reject("lid", fmt.Sprintf("%d is not a unicast LID", lid), lidRemedy)
		return 0
	}
	return ib.LID(lid)
}

func decodePeer(t table) ib.Peer {
	p := ib.Peer{Address: decodeAddress(t), LID: decodeLID(t)}
	if text, ok := t.text("gid"); ok {
		if gid, err := netip.ParseAddr(text); err == nil && gid.Is6() && !gid.IsUnspecified() {
			p.GID = gid.As16()
		} else {
			t.rejectForm("gid", fmt.Sprintf("%q is not a GID", text))
		}
	}
	return p
}

func (r resolver) checkLID(at place, lid ib.LID) {
	if lid > ib.MaxUnicastLID {
		r.add(at.key("lid"), fmt.Sprintf("%d is not a unicast LID", lid), lidRemedy)
	}
}

func (r resolver) peers(device place, peers []ib.Peer) (resolved []ib.Peer) {
	// Several devices may list one peer, but none may list it twice.
	r.addresses = map[netip.Addr]place{}
	for i, p := range peers {
		at := device.peer(i)
		p.Address = r.address(at, p.Address)
		if p.GID.IsZero() {
			p.GID = ib.GIDOf(p.Address)
		}
		if r.checkLID(at, p.LID); p.LID == 0 {
			r.add(at.key("lid"), "is missing", "add the one that the peer's port has, such as lid = 2")
		}
		resolved = append(resolved, p)
	}
	return resolved
}
