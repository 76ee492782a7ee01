package root

import (
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/client"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// clientTable starts clients' actors, and releases what they held.
type clientTable struct {
	root *root
	byID map[node.ID]*clientChild
	last client.Number
}

// clientChild is kept until all that the client held has been released. A
// client that hangs up and one that is killed take the same path.
type clientChild struct {
	actor   node.Ref
	number  client.Number
	process msg.Process
	path    string
	op      abi.Op
	// device is the one that it has opened, if any.
	device *msg.Device
	scope  msg.Scope
	// stopped is set once the actor has.
	stopped bool
	// waiting are called once all has been released.
	waiting []func()
	// hungUp says that the program ended the client and left what it held, and
	// killed that a user did.
	hungUp, killed, silent bool
}

func (t *clientTable) add(m *msg.NewClient) msg.Client {
	r := t.root
	c := &clientChild{process: m.Process, op: m.Op, scope: m.Scope}
	if m.Op == abi.OpOpenVerbs || m.Op == abi.OpJoinVerbs || m.Op == abi.OpOpenIBCM || m.Op == abi.OpOpenMAD {
		devices := r.devices.live()
		i := slices.IndexFunc(devices, func(d *msg.Device) bool { return d.Number == m.Device && m.Scope.Has(d.Name) })
		if i < 0 {
			return msg.Client{Err: msg.Errorf(syscall.ENODEV, "device number %d is not present", m.Device)}
		}
		c.device = devices[i]
		if m.Op == abi.OpOpenVerbs && c.device.Attr.Limits.QPs == 0 {
			return msg.Client{Err: msg.Errorf(syscall.EOPNOTSUPP,
				"driver %s only carries the MADs of %s, so its verbs are not Verbena's; use libibverbs under `verbena run`", c.device.Driver, c.device.Name)}
		}
	}
	t.last++
	c.number, c.path = t.last, t.last.Path()
	c.actor = client.Spawn(r.ctx, client.Config{Number: c.number, Op: m.Op, Process: m.Process, Root: r.self, Device: c.device, Rules: r.rules.inForce, Log: r.Log})
	t.byID[c.actor.ID()] = c
	return msg.Client{Actor: c.actor}
}

func (t *clientTable) drop(m *msg.DropClient) {
	if c := t.byID[m.Client.ID()]; c != nil {
		c.hungUp, c.waiting = !c.stopped && !m.Goodbye, append(c.waiting, func() { m.Reply.Send(msg.Done{}) })
		c.actor.Stop()
	} else {
		m.Reply.Send(msg.Done{})
	}
}

func (t *clientTable) gone(c *clientChild) {
	r := t.root
	// Listeners go first, so that no request reaches the client afterwards.
	for owner := range r.addresses.ports.ownedBy(c.actor) {
		r.addresses.unbind(owner)
	}
	c.stopped = true
	released := node.NewGroup(func() {
		delete(t.byID, c.actor.ID())
		for _, then := range c.waiting {
			then()
		}
	})
	live := r.devices.live()
	if c.device != nil && !slices.Contains(live, c.device) {
		r.devices.afterRemoval(c.device, released.Add())
	}
	for _, d := range live {
		if c.device != nil && c.device != d {
			continue
		}
		done := released.Add()
		node.Request(r.self, d.Actor, func(reply node.Reply[msg.Done]) node.Message {
			return &msg.ReleaseClient{Client: c.actor, Silent: c.silent, Reply: reply}
		}, func(_ msg.Done, err error) {
			if err != nil {
				r.devices.afterRemoval(d, done)
			} else {
				done()
			}
		})
	}
	released.Close()
}

func (t *clientTable) tell(m node.Message) {
	for _, c := range t.byID {
		c.actor.Send(m)
	}
}

// scopeOf returns the devices that a client sees.
func (t *clientTable) scopeOf(client node.Ref) msg.Scope {
	if c := t.byID[client.ID()]; c != nil {
		return c.scope
	}
	return msg.Everything
}

// holdersOf returns the actors that have records of what programs hold on a device.
func (t *clientTable) holdersOf(index abi.DeviceIndex) (holders []node.Ref) {
	devices := t.root.devices.live()
	i := slices.IndexFunc(devices, func(d *msg.Device) bool { return d.Index() == index })
	if i < 0 {
		return nil
	}
	for _, c := range t.byID {
		if c.device == nil && !c.stopped && c.scope.Has(devices[i].Name) {
			holders = append(holders, c.actor)
		}
	}
	return append(holders, devices[i].Actor)
}

// holders returns the actors that have records of programs' channels.
func (t *clientTable) holders() (holders []node.Ref) {
	for _, c := range t.byID {
		if c.op == abi.OpOpenCM && !c.stopped {
			holders = append(holders, c.actor)
		}
	}
	for _, d := range t.root.devices.live() {
		holders = append(holders, d.Actor)
	}
	return holders
}
