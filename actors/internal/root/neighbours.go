package root

import (
	"cmp"
	"errors"
	"net/netip"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/hostnet"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// A resolution is looked at again after half its age, within these bounds.
const soonestLook, latestLook = time.Millisecond, 50 * time.Millisecond

// neighbourResolver finds out whether a RoCE port's peer is there, as ARP and
// neighbour discovery do for Linux. One goroutine at a time asks the host about
// all the peers that are outside the stack.
type neighbourResolver struct {
	root    *root
	pending map[msg.Owner]*resolution
	newest  time.Time
	asking  bool
	timer   node.Timer
}

type resolution struct {
	*msg.ResolveNeighbour
	started time.Time
}

// reach is what the stack itself knows of a peer.
type reach uint8

const (
	// unchecked is for a wire that is not IP's, and for a group.
	unchecked reach = iota
	present
	absent
	unroutable
	// outside means that only the host can say.
	outside
)

func (t *addressTable) reachOf(from endpoint, dest netip.Addr) reach {
	port, target := from.attr(), t.owner(dest)
	switch {
	case from.onSubnet(), dest.IsMulticast(), port.Segment == "" && port.Interface == "":
		return unchecked
	case port.State != ib.PortActive:
		return absent
	case target.device != nil && from.sharesWire(target):
		if target.attr().State == ib.PortActive {
			return present
		}
		return absent
	case port.Segment != "":
		return absent
	case from.addr.IsLoopback() && dest.IsLoopback():
		return present
	case from.addr.IsLoopback():
		return unroutable
	}
	return outside
}

func (n *neighbourResolver) resolve(m *msg.ResolveNeighbour) {
	r := &resolution{m, time.Now()}
	n.pending[m.Owner] = r
	if n.look(r); n.pending[m.Owner] != nil {
		n.newest = r.started
		n.timer.Call(n.root.self, 0, n.lookAgain)
	}
}

func (n *neighbourResolver) cancel(owner msg.Owner) { delete(n.pending, owner) }

func (n *neighbourResolver) finish(r *resolution, hopLimit uint8, err error) {
	if n.pending[r.Owner] == r {
		delete(n.pending, r.Owner)
		r.Reply.Send(msg.Neighbour{HopLimit: hopLimit, Err: err})
	}
}

func (n *neighbourResolver) expire(r *resolution, timeout time.Duration, why string) {
	if time.Since(r.started) >= timeout {
		n.finish(r, 0, msg.Errorf(syscall.ETIMEDOUT, "%v did not answer %v within %v%s", r.Dest, r.Source, timeout, why))
	}
}

func (t *addressTable) whyAbsent(from endpoint, dest netip.Addr) string {
	down := from
	if target := t.owner(dest); from.attr().State == ib.PortActive {
		if target.device == nil || !from.sharesWire(target) {
			return ", because no port on the local wire has that address; check the GID and its index"
		}
		down = target
	}
	return ", because the link of " + down.device.PortPath(down.port) + " is down; bring the link, or its interface, up"
}

// look finishes a resolution if it can. If only the host can, it returns the path to ask about.
func (n *neighbourResolver) look(r *resolution) (path hostnet.Path, ask bool) {
	s := n.root.devices.slotOf(r.Device.ID)
	if s == nil {
		n.finish(r, 0, msg.Errorf(syscall.ENODEV, "%s has been removed", r.Device.Name))
		return path, false
	}
	from := endpoint{s.device, s.attr(), r.Port, r.Source}
	switch n.root.addresses.reachOf(from, r.Dest) {
	case unchecked:
		n.finish(r, 0, nil)
	case present:
		n.finish(r, cm.DefaultHopLimit, nil)
	case absent:
		n.expire(r, time.Duration(float64(r.Timeout)*cmp.Or(n.root.TimeScale, 1)), n.root.addresses.whyAbsent(from, r.Dest))
	case unroutable:
		n.finish(r, 0, msg.Errorf(syscall.ENETUNREACH, "nothing from the loopback address %v can reach %v", r.Source, r.Dest))
	case outside:
		return hostnet.Path{Interface: from.attr().Interface, Source: r.Source, Dest: r.Dest}, true
	}
	return path, false
}

func (n *neighbourResolver) lookAgain() {
	if n.asking || len(n.pending) == 0 {
		return
	}
	asked := map[hostnet.Path][]*resolution{}
	for _, r := range n.pending {
		if path, ask := n.look(r); ask {
			asked[path] = append(asked[path], r)
		}
	}
	n.asking = true
	answered := node.Then(n.root.self, func(found map[hostnet.Path]msg.Neighbour) {
		for path, answer := range found {
			for _, r := range asked[path] {
				if errors.Is(answer.Err, hostnet.ErrUnresolved) {
					// The time scale does not hurry other hosts.
					n.expire(r, r.Timeout, "; check that the host is up, and answers ARP or neighbour discovery")
				} else {
					n.finish(r, answer.HopLimit, answer.Err)
				}
			}
		}
		n.asking = false
		if len(n.pending) > 0 {
			n.timer.Call(n.root.self, min(max(time.Since(n.newest)/2, soonestLook), latestLook), n.lookAgain)
		}
	})
	n.root.Background(func() {
		host, found := hostnet.NewResolver(), map[hostnet.Path]msg.Neighbour{}
		for path := range asked {
			hopLimit, err := host.Resolve(path)
			found[path] = msg.Neighbour{HopLimit: hopLimit, Err: err}
		}
		answered.Send(found)
	})
}
