package root

import (
	"iter"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// Linux's default range of ephemeral ports.
const (
	firstEphemeral = 32768
	ephemerals     = 60999 - firstEphemeral + 1
)

// binding is an RDMA-CM id's hold on a port.
type binding struct {
	owner  msg.Owner
	space  cm.PortSpace
	source netip.AddrPort
	// dest is known for an id that connects.
	dest netip.AddrPort
	// device is nil for a wildcard, and scope is all the devices that are covered.
	device            *msg.Device
	scope             msg.Scope
	reuseAddr, v6Only bool
	// listener is what the devices are told, once the id listens.
	listener *msg.AddListener
}

type portKey struct {
	space cm.PortSpace
	port  uint16
}

func (b *binding) key() portKey { return portKey{b.space, b.source.Port()} }

// clash returns why b and other cannot have the same port. Compare Linux's cma_check_port.
func (b *binding) clash(other *binding) error {
	ours, theirs := b.source.Addr().Unmap(), other.source.Addr().Unmap()
	dualStack := func(b *binding) bool { return b.source.Addr() == netip.IPv6Unspecified() && !b.v6Only }
	switch {
	case b.owner == other.owner, b.reuseAddr && other.reuseAddr, !b.scope.Overlaps(other.scope):
	case ours.Is4() != theirs.Is4() && !dualStack(b) && !dualStack(other):
	case ours.IsUnspecified() || theirs.IsUnspecified():
		return msg.Errorf(syscall.EADDRNOTAVAIL, "%v overlaps %v, which is taken", b.source, other.source)
	case ours == theirs:
		return msg.Errorf(syscall.EADDRINUSE, "%v is taken", b.source)
	}
	return nil
}

// portTable is the RDMA-CM port spaces. They are the stack's own, and have
// nothing to do with the host's TCP and UDP ports.
type portTable struct {
	byPort   map[portKey][]*binding
	byClient map[node.Ref]map[msg.Owner]*binding
	// cursor goes round the ephemeral ports, so a search is short.
	cursor int
}

func newPortTable() portTable {
	return portTable{byPort: map[portKey][]*binding{}, byClient: map[node.Ref]map[msg.Owner]*binding{}, cursor: rand.IntN(ephemerals)}
}

// claim records b in place of its owner's earlier binding, and gives it a port
// if it has none.
func (t *portTable) claim(b *binding) error {
	var err error
	if old := t.byClient[b.owner.Client][b.owner]; b.source.Port() == 0 {
		err = t.chooseEphemeral(b)
	} else if old == nil {
		err = t.check(b)
	}
	if err != nil {
		return err
	}
	t.release(b.owner)
	t.byPort[b.key()] = append(t.byPort[b.key()], b)
	if t.byClient[b.owner.Client] == nil {
		t.byClient[b.owner.Client] = map[msg.Owner]*binding{}
	}
	t.byClient[b.owner.Client][b.owner] = b
	return nil
}

func (t *portTable) setOptions(m *msg.SetBindOptions) {
	if b := t.byClient[m.Owner.Client][m.Owner]; b != nil {
		b.reuseAddr, b.v6Only = m.ReuseAddr, m.V6Only
	}
}

func (t *portTable) check(b *binding) error {
	for _, other := range t.byPort[b.key()] {
		if err := b.clash(other); err != nil {
			return err
		}
	}
	return nil
}

// chooseEphemeral finds a port that is free, or is used only by connections
// between other ends. Compare Linux's cma_alloc_any_port.
func (t *portTable) chooseEphemeral(b *binding) error {
	for range ephemerals {
		t.cursor = (t.cursor + 1) % ephemerals
		b.source = netip.AddrPortFrom(b.source.Addr(), uint16(firstEphemeral+t.cursor))
		if !slices.ContainsFunc(t.byPort[b.key()], func(other *binding) bool {
			return !b.dest.IsValid() || !other.dest.IsValid() || b.source == other.source && b.dest == other.dest
		}) {
			return nil
		}
	}
	return msg.Errorf(syscall.EADDRNOTAVAIL, "all %d ephemeral ports are taken", ephemerals)
}

// listen makes a binding a listener's, which cannot share its address.
func (t *portTable) listen(owner msg.Owner, qpType ib.QPType) (*binding, error) {
	b := t.byClient[owner.Client][owner]
	if b == nil {
		return nil, msg.Errorf(syscall.EINVAL, "the id is not bound")
	}
	alone := *b
	alone.reuseAddr = false
	if err := t.check(&alone); err != nil {
		return nil, err
	}
	b.reuseAddr = false
	b.listener = &msg.AddListener{Owner: owner, Service: b.space.ServiceID(b.source.Port()), Type: qpType, Addr: b.source.Addr(), V6Only: b.v6Only}
	return b, nil
}

// release removes and returns an id's binding, if it has one.
func (t *portTable) release(owner msg.Owner) *binding {
	b := t.byClient[owner.Client][owner]
	if b == nil {
		return nil
	}
	if delete(t.byClient[owner.Client], owner); len(t.byClient[owner.Client]) == 0 {
		delete(t.byClient, owner.Client)
	}
	t.byPort[b.key()] = slices.DeleteFunc(t.byPort[b.key()], func(other *binding) bool { return other == b })
	if len(t.byPort[b.key()]) == 0 {
		delete(t.byPort, b.key())
	}
	return b
}

// ownedBy returns a client's bindings. They may be released while it is read.
func (t *portTable) ownedBy(client node.Ref) map[msg.Owner]*binding { return t.byClient[client] }

func (t *portTable) wildcardListeners() iter.Seq[*binding] {
	return func(yield func(*binding) bool) {
		for _, bindings := range t.byPort {
			for _, b := range bindings {
				if b.listener != nil && b.device == nil && !yield(b) {
					return
				}
			}
		}
	}
}
