package client

import (
	"math/rand/v2"
	"net/netip"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/intercept"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

type idState uint8

const (
	idle idState = iota
	bound
	listening
	addrQuery
	addrResolved
	routeResolved
	// connecting lasts from a request, sent or received, until disconnected.
	connecting
	disconnected
	removed
)

func (s idState) String() string {
	return [...]string{
		"IDLE", "ADDR_BOUND", "LISTEN", "ADDR_QUERY", "ADDR_RESOLVED", "ROUTE_RESOLVED", "CONNECT", "DISCONNECT", "DEVICE_REMOVAL",
	}[s]
}

// rdmaID is an RDMA-CM id. For a connection it has a cm_id on its device.
type rdmaID struct {
	client  *cmClient
	handle  abi.Handle
	serial  uint64
	channel *channel
	// userHandle is zero on the passive side until Accept, and no events come.
	userHandle uint64
	// reported counts the events that the program has read.
	reported uint32
	unread   []*event
	// line holds the events that wait for a fault rule.
	line      intercept.Line
	destroyed bool
	// passive is set if a peer's request made the id.
	passive bool

	state  idState
	space  cm.PortSpace
	qpType ib.QPType
	options
	// holdsPort is set while the stack has a binding for the id.
	holdsPort    bool
	source, dest netip.AddrPort
	// scopeID is that of the link-local address, if any, that the program gave.
	scopeID abi.ScopeID
	device  *msg.Device
	// attr has the device's ports as they were when the id came to it.
	attr *ib.DeviceAttr
	// path has its port from the moment that there is a device.
	path cm.Path

	conn mad.CommID
	// offered is the cm_id's state while a REQ or a REP awaits the program's answer.
	offered     *cm.Conn
	qpn         ib.QPN
	psn         ib.PSN
	qkey        ib.QKey
	memberships []*membership

	// A listener has requests that the program has not read, at most backlog,
	// and each of those has its listener.
	backlog     int
	requests    map[*rdmaID]struct{}
	fullBacklog fullBacklog
	listener    *rdmaID
}

type options struct {
	tos               uint8
	ackTimeout        ib.TimeCode
	hasAckTimeout     bool
	reuseAddr, v6Only bool
}

func (c *cmClient) newID(ch *channel, space cm.PortSpace, qpType ib.QPType) (*rdmaID, error) {
	if c.ids.Len() == maxIDs {
		return nil, msg.Errorf(syscall.ENOMEM, "a process can have %d ids", maxIDs)
	}
	c.lastSerial++
	id := &rdmaID{client: c, serial: c.lastSerial, channel: ch, space: space, qpType: qpType, psn: ib.PSN(rand.Uint32()) & ib.PSN(ib.PSN24)}
	if qpType == ib.UD {
		id.qkey = cm.DefaultUDPQKey
	}
	id.handle = c.ids.Add(id)
	ch.ids++
	return id, nil
}

func (id *rdmaID) moveTo(ch *channel) {
	id.channel.ids--
	id.channel = ch
	ch.ids++
}

func (c *cmClient) createID(ch *channel, cmd *abi.CreateID, r *request) error {
	qpType := cmd.Type
	switch cmd.Space {
	case cm.PortSpaceTCP:
		qpType = ib.RC
	case cm.PortSpaceUDP, cm.PortSpaceIPoIB:
		qpType = ib.UD
	case cm.PortSpaceIB:
	default:
		return msg.Errorf(syscall.EINVAL, "no port space %#x", uint16(cmd.Space))
	}
	id, err := c.newID(ch, cmd.Space, qpType)
	if err == nil {
		id.userHandle = cmd.UserHandle
		r.ok(&abi.HandleResponse{Handle: id.handle})
	}
	return err
}

func (id *rdmaID) owner() msg.Owner { return msg.Owner{Client: id.client.self, Serial: id.serial} }

var errIDRemoved = msg.Errorf(syscall.ENXIO, "the id's device has been removed")

func (id *rdmaID) wrongState() error {
	return msg.Errorf(syscall.EINVAL, "not valid in state %v", id.state)
}

// raise queues an event, unless the program has not yet claimed the id.
func (id *rdmaID) raise(e abi.CMEvent) {
	if id.userHandle != 0 {
		e.UserHandle = id.userHandle
		id.queue(e)
	}
}

func (id *rdmaID) queue(e abi.CMEvent) *event {
	e.ID = id.handle
	queued := &event{CMEvent: e, subject: id}
	id.admitEvent(queued)
	return queued
}

// destroy drops the id's unread events, and the requests among them.
func (id *rdmaID) destroy() {
	c := id.client
	id.destroyed = true
	for request := range id.requests {
		request.destroy()
	}
	for _, e := range id.unread {
		id.channel.remove(e)
	}
	for _, m := range id.memberships {
		c.memberships.Remove(m.handle)
	}
	id.leaveBacklog()
	id.unbind()
	id.dropConn()
	id.channel.ids--
	c.ids.Remove(id.handle)
}

// joinBacklog passes on none of the listener's options, as in Linux: the request has its own path.
func (id *rdmaID) joinBacklog(listener *rdmaID) {
	id.passive, id.listener, listener.requests[id] = true, listener, struct{}{}
}

// leaveBacklog makes room for another request, if the id is an unread one.
func (id *rdmaID) leaveBacklog() {
	if l := id.listener; l != nil {
		delete(l.requests, id)
		l.fullBacklog.clear(l.owner())
		id.listener = nil
	}
}

func (id *rdmaID) unbind() {
	if id.holdsPort {
		id.holdsPort = false
		delete(id.client.listeners, id.serial)
		id.client.Root.Send(&msg.Unbind{Owner: id.owner()})
	}
}

func (id *rdmaID) dropConn() {
	if id.conn != 0 {
		id.tell(&msg.Destroy{})
		delete(id.client.conns, connKey{id.device, id.conn})
		id.conn = 0
	}
}

func (id *rdmaID) deviceLost(d *msg.Device) {
	switch {
	case id.device != d:
	case id.listener != nil:
		id.destroy() // The program never heard of it.
	default:
		id.state = removed
		id.unbind()
		id.dropConn()
		id.raise(abi.CMEvent{Type: abi.DeviceRemoval})
	}
}

// setOption follows Linux's ucma_set_option.
func (id *rdmaID) setOption(cmd *abi.SetOption, r *request) error {
	const idLevel = 0
	sizes := map[abi.OptionName]int{abi.OptionTOS: 1, abi.OptionReuseAddr: 4, abi.OptionV6Only: 4, abi.OptionAckTimeout: 1}
	size, known := sizes[cmd.Name]
	switch {
	case cmd.Level != idLevel || !known:
		return msg.Errorf(syscall.ENOSYS, "option %d at level %d", cmd.Name, cmd.Level)
	case int(cmd.Length) != size || len(r.Extra) != size:
		return msg.Errorf(syscall.EINVAL, "option %d takes %d bytes, not %d", cmd.Name, size, cmd.Length)
	}
	on := string(r.Extra) != "\x00\x00\x00\x00"
	switch cmd.Name {
	case abi.OptionTOS:
		id.tos = r.Extra[0]
	case abi.OptionAckTimeout:
		if id.qpType != ib.RC {
			return msg.Errorf(syscall.EINVAL, "only a reliable id has an ACK timeout")
		}
		id.ackTimeout, id.hasAckTimeout = ib.TimeCode(r.Extra[0]), true
	case abi.OptionReuseAddr:
		if id.state != idle && (!on || id.state == listening) {
			return id.wrongState()
		}
		id.reuseAddr = on
	case abi.OptionV6Only:
		if id.state != idle && id.state != bound {
			return id.wrongState()
		}
		id.v6Only = on
	}
	if id.holdsPort && (cmd.Name == abi.OptionReuseAddr || cmd.Name == abi.OptionV6Only) {
		id.client.Root.Send(&msg.SetBindOptions{Owner: id.owner(), ReuseAddr: id.reuseAddr, V6Only: id.v6Only})
	}
	r.ok(nil)
	return nil
}
