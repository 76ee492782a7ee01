package mlx

import (
	"fmt"
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/wires"
)

// subnet is the switch between the driver's InfiniBand ports. Functions on one
// port of an adapter may share a LID, as they do on mlx4.
type subnet map[ib.LID][]*port

type subnetLink struct {
	subnet            subnet
	port              *port
	lid               ib.LID
	noRoute, needsGRH *adapter.Counter
	recorder          wires.Recorder
}

func (s subnet) connect(p *port) (adapter.Link, error) {
	lid := p.Attr().LID
	for _, other := range s[lid] {
		if other.function.card != p.function.card || other.num != p.num {
			return nil, mistake(fmt.Sprintf("port %d: lid", p.num), "give another; only the same port of one adapter's functions can share a LID",
				"LID %d belongs to port %d of %q", lid, other.num, other.function.name)
		}
	}
	s[lid] = append(s[lid], p)
	return &subnetLink{
		subnet: s, port: p, lid: lid, recorder: wires.Recorder{Port: p},
		noRoute: p.Counter("drops/no_route"), needsGRH: p.Counter("drops/needs_grh"),
	}, nil
}

func (l *subnetLink) Send(b *packet.Burst) {
	holders := l.subnet[b.DLID]
	target, dropped := choose(holders, b), l.noRoute
	if target == nil {
		if len(holders) > 1 && b.Dest.IsZero() {
			dropped = l.needsGRH
		}
		*dropped += adapter.Counter(b.Packets())
		return
	}
	if l.port.Capturing() {
		route := b.Route
		route.Source, route.Dest = l.port.Attr().GIDs[0], target.Attr().GIDs[0]
		l.recorder.Burst(b, &route)
	}
	target.Deliver(b)
}

// choose returns the holder of a burst's LID that it is for, or nil. Functions
// number their queue pairs alone, so only a GRH can tell them apart.
func choose(holders []*port, b *packet.Burst) (target *port) {
	if b.Dest.IsZero() {
		for _, p := range holders {
			if p.own == nil {
				continue
			}
			if target != nil && b.DestQP != ib.GSIQPN {
				return nil
			}
			target = p
		}
	} else if i := slices.IndexFunc(holders, func(p *port) bool { return slices.Contains(p.Attr().GIDs, b.Dest) }); i >= 0 {
		target = holders[i]
	}
	if target == nil && len(holders) > 0 && b.DestQP == ib.GSIQPN {
		return holders[0] // They have one QP 1, and the multiplexer decides.
	}
	return target
}

func (l *subnetLink) Close() error {
	l.subnet[l.lid] = slices.DeleteFunc(l.subnet[l.lid], func(p *port) bool { return p == l.port })
	if len(l.subnet[l.lid]) == 0 {
		delete(l.subnet, l.lid)
	}
	return nil
}
