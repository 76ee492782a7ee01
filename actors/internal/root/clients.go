package root

import (
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/client"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// clientChild is kept until all that the client held has been released. A
// client that hangs up and one that is killed take the same path.
type clientChild struct {
	actor         node.Ref
	number        client.Number
	pid           int
	path, program string
	// device is the one that it has opened, if any.
	device *msg.Device
	// releasing is nil while the actor lives, and then holds the devices that
	// have yet to let go.
	releasing map[*msg.Device]struct{}
	// waiting are called once all has been released.
	waiting []func()
	// hungUp says that the program ended the client and left what it held, and
	// killed that a user did.
	hungUp, killed, silent bool
}

func (r *root) newClient(m *msg.NewClient) msg.Client {
	c := &clientChild{pid: m.Process.PID, program: m.Process.Program}
	if m.Op == abi.OpOpenVerbs || m.Op == abi.OpJoinVerbs || m.Op == abi.OpOpenPlain || m.Op == abi.OpOpenMAD {
		devices := r.devices()
		i := slices.IndexFunc(devices, func(d *msg.Device) bool { return d.Number == m.Device && m.Scope.Has(d.Name) })
		if i < 0 {
			return msg.Client{Err: msg.Errorf(syscall.ENODEV, "device number %d is not present", m.Device)}
		}
		if c.device = devices[i]; m.Op == abi.OpOpenVerbs && c.device.Attr.Limits.QPs == 0 {
			return msg.Client{Err: msg.Errorf(syscall.EOPNOTSUPP,
				"driver %s only carries the MADs of %s, so its verbs are not Verbena's; use libibverbs under `verbena run`", c.device.Driver, c.device.Name)}
		}
	}
	r.lastClient++
	c.number, c.path = r.lastClient, r.lastClient.Path()
	c.actor = client.Spawn(r.ctx, client.Config{Number: c.number, Op: m.Op, Process: m.Process, Root: r.self, Device: c.device, Rules: r.inForce, Log: r.Log})
	r.clients[c.actor.ID()], r.scopes[c.actor] = c, m.Scope
	return msg.Client{Actor: c.actor}
}

func (r *root) dropClient(m *msg.DropClient) {
	if c := r.clients[m.Client.ID()]; c != nil {
		c.hungUp, c.waiting = c.releasing == nil && !m.Tidy, append(c.waiting, func() { m.Reply.Send(msg.Done{}) })
		c.actor.Stop()
	} else {
		m.Reply.Send(msg.Done{})
	}
}

func (r *root) clientGone(c *clientChild) {
	// Listeners go first, so that no request reaches the client afterwards.
	for owner := range r.ports.ownedBy(c.actor) {
		r.unbind(owner)
	}
	delete(r.scopes, c.actor)
	c.releasing = map[*msg.Device]struct{}{}
	for _, d := range r.devices() {
		if c.device == nil || c.device == d {
			c.releasing[d] = struct{}{}
			d.Actor.Send(&msg.ReleaseClient{Client: c.actor, Silent: c.silent, Reply: node.Then(r.self, func(msg.Done) { r.released(c, d) })})
		}
	}
	if _, held := r.unburied[c.device]; held {
		c.releasing[c.device] = struct{}{}
	}
	r.released(c, nil)
}

// released notes that a device holds nothing more of a client.
func (r *root) released(c *clientChild, d *msg.Device) {
	if delete(c.releasing, d); c.releasing != nil && len(c.releasing) == 0 {
		delete(r.clients, c.actor.ID())
		for _, then := range c.waiting {
			then()
		}
		c.waiting = nil
	}
}

// holdersOf returns the actors that have records of what programs hold on a device.
func (r *root) holdersOf(index abi.DeviceIndex) (holders []node.Ref) {
	devices := r.devices()
	i := slices.IndexFunc(devices, func(d *msg.Device) bool { return d.Index() == index })
	if i < 0 {
		return nil
	}
	for _, c := range r.clients {
		if c.device == nil && c.releasing == nil && r.scopes[c.actor].Has(devices[i].Name) {
			holders = append(holders, c.actor)
		}
	}
	return append(holders, devices[i].Actor)
}
