package client

import (
	"cmp"
	"errors"
	"math"
	"net/netip"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// bindTo asks the stack for a port, and calls then if it gives one.
func (id *rdmaID) bindTo(source, dest netip.AddrPort, r *request, then func(msg.Bound)) {
	id.client.Root.Send(&msg.Bind{
		Owner: id.owner(), Space: id.space, Source: source, Dest: dest, ScopeID: id.scopeID, ReuseAddr: id.reuseAddr, V6Only: id.v6Only,
		Reply: node.Then(id.client.self, func(b msg.Bound) {
			if b.Err != nil {
				r.fail(b.Err)
				return
			}
			id.holdsPort = true
			if id.state == removed {
				r.fail(errIDRemoved)
				return
			}
			id.state, id.source, id.device, id.attr = bound, b.Source, b.Device, b.Attr
			own := cmp.Or(b.StandIn, b.Source.Addr())
			id.path = cm.Path{Addr: cm.Addr{Port: b.Port, LocalGID: ib.GIDOf(own)}, MTU: b.MTU}
			if port := id.subnetPort(); port != nil {
				id.path = cm.SubnetPath(b.Port, port.AsPeer(own), b.Peer, b.MTU)
			}
			if b.Global {
				id.path.HopLimit = cm.DefaultHopLimit
			}
			id.path.PKey = id.partition()
			then(b)
		}),
	})
}

// partition returns the first P_Key of the id's port, which is the one that an
// IP interface on it would use.
func (id *rdmaID) partition() ib.PKey {
	if id.device == nil {
		return ib.DefaultPKey
	}
	return id.attr.Port(id.path.Port).PKeys[0]
}

// subnetPort returns the id's port if it has one, and that is an InfiniBand one.
func (id *rdmaID) subnetPort() *ib.PortAttr {
	if id.device == nil {
		return nil
	}
	if port := id.device.Attr.Port(id.path.Port); port.LinkLayer == ib.LinkInfiniBand {
		return port
	}
	return nil
}

// bind follows Linux's rdma_bind_addr.
func (id *rdmaID) bind(cmd *abi.Bind, r *request) error {
	source, err := cmd.Addr.Value()
	switch {
	case err != nil || !source.IsValid():
		return cmp.Or(err, msg.Errorf(syscall.EINVAL, "the address has no family"))
	case id.state != idle:
		return id.wrongState()
	}
	if err := id.takeScope(cmd.Addr); err != nil {
		return err
	}
	id.bindTo(source, netip.AddrPort{}, r, func(msg.Bound) { r.ok(nil) })
	return nil
}

// takeScope follows Linux's cma_check_linklocal.
func (id *rdmaID) takeScope(source abi.Sockaddr) error {
	scope, isLinkLocal := source.Scope()
	if isLinkLocal && scope == 0 && id.client.writtenForLinux {
		return msg.Errorf(syscall.EINVAL, "a link-local address needs a scope id")
	}
	id.scopeID = scope
	return nil
}

func wildcard(like netip.Addr) netip.AddrPort {
	if like.Is6() {
		return netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
}

// resolveAddr follows Linux's rdma_resolve_addr.
func (id *rdmaID) resolveAddr(cmd *abi.ResolveAddr, r *request) error {
	source, sourceErr := cmd.Source.Value()
	dest, destErr := cmd.Dest.Value()
	if id.state == bound {
		source = id.source
	} else if !source.IsValid() {
		source = wildcard(dest.Addr())
	}
	switch {
	case sourceErr != nil || destErr != nil:
		return cmp.Or(sourceErr, destErr)
	case id.state != idle && id.state != bound:
		return id.wrongState()
	case !dest.IsValid():
		return msg.Errorf(syscall.EINVAL, "the destination has no family")
	case len(id.unread)+id.line.Waiting() >= maxUnread:
		return msg.Errorf(syscall.ENOMEM, "the id has %d unread events", maxUnread)
	case id.state == idle:
		if err := id.takeScope(cmd.Source); err != nil {
			return err
		}
	}
	if scope, _ := cmd.Dest.Scope(); id.scopeID == 0 {
		id.scopeID = scope
	}
	if source.Addr().Is4() != dest.Addr().Is4() {
		// Linux binds before it compares.
		id.bindTo(source, netip.AddrPort{}, r, func(msg.Bound) { r.fail(msg.Errorf(syscall.EINVAL, "%v and %v are not of one family", source, dest)) })
		return nil
	}
	id.bindTo(source, dest, r, func(b msg.Bound) {
		switch {
		case errors.Is(b.Unreachable, syscall.ENETUNREACH):
			r.fail(b.Unreachable)
			return
		case b.Unresolved:
			id.awaitNeighbour(source.Addr(), b, cmp.Or(time.Duration(cmd.TimeoutMS)*time.Millisecond, defaultResolveTimeout))
		default:
			// The event comes first, for a caller that looks without waiting.
			id.endResolving(b)
		}
		r.ok(nil)
	})
	return nil
}

// defaultResolveTimeout is for a caller that gives none, as the Go API does.
const defaultResolveTimeout = 2 * time.Second

func (id *rdmaID) awaitNeighbour(asked netip.Addr, b msg.Bound, timeout time.Duration) {
	id.state = addrQuery
	id.client.Root.Send(&msg.ResolveNeighbour{
		Owner: id.owner(), Device: b.Device, Port: b.Port, Source: b.Source.Addr().Unmap(), Dest: b.Dest.Addr().Unmap(), Timeout: timeout,
		Reply: node.Then(id.client.self, func(n msg.Neighbour) {
			if id.destroyed || id.state != addrQuery {
				return
			}
			id.client.prepared.changing(id)
			id.state, b.Unreachable = bound, n.Err
			if n.Err != nil && asked.IsUnspecified() {
				// Another try may leave by another device.
				id.source, id.device = netip.AddrPortFrom(asked, id.source.Port()), nil
			}
			id.endResolving(b)
		}),
	})
}

func (id *rdmaID) endResolving(b msg.Bound) {
	if b.Unreachable != nil {
		id.client.Log.Info("address not resolved", zap.Error(b.Unreachable))
		e := &event{CMEvent: abi.CMEvent{Type: abi.AddrError, Status: statusOf(b.Unreachable), ID: id.handle, UserHandle: id.userHandle}, subject: id, cause: b.Unreachable, asked: b.Dest}
		if words := msg.Words(b.Unreachable); !id.client.writtenForLinux {
			// Package rdma puts them in its error.
			abi.SetParam(&e.CMEvent, &abi.ConnParam{Private: abi.PrivateDataOf([]byte(words[:min(len(words), math.MaxUint8)]))})
		}
		if id.userHandle != 0 {
			id.admitEvent(e)
		}
		return
	}
	id.state, id.dest = addrResolved, b.Dest
	if id.subnetPort() == nil {
		id.path.RemoteGID = ib.GIDOf(cmp.Or(b.StandIn, b.Dest.Addr()))
	}
	id.raise(abi.CMEvent{Type: abi.AddrResolved})
}

// statusOf returns an error as an event's status.
func statusOf(err error) int32 {
	errno, _ := errors.AsType[syscall.Errno](err)
	return -int32(cmp.Or(errno, syscall.EIO))
}

func (id *rdmaID) resolveRoute(cmd *abi.ResolveRoute, r *request) error {
	switch {
	case cmd.TimeoutMS == 0 && id.client.writtenForLinux:
		return msg.Errorf(syscall.EINVAL, "the timeout is 0")
	case id.state != addrResolved:
		return id.wrongState()
	}
	if id.subnetPort() == nil {
		from, to := netip.AddrPortFrom(id.path.LocalGID.Addr(), id.source.Port()), netip.AddrPortFrom(id.path.RemoteGID.Addr(), id.dest.Port())
		id.path = cm.RoCEPath(id.path.Port, from, to, id.path.MTU)
		id.path.PKey = id.partition()
	}
	id.path.TrafficClass, id.path.PacketLifetime = id.tos, cm.PacketLifetime(id.ackTimeout)
	id.state = routeResolved
	id.raise(abi.CMEvent{Type: abi.RouteResolved})
	r.ok(nil)
	return nil
}

func (id *rdmaID) route() *abi.RouteResponse {
	r := &abi.RouteResponse{Source: abi.SockaddrOf(id.source).In(id.scopeID), Dest: abi.SockaddrOf(id.dest).In(id.scopeID), DeviceIndex: abi.NoDeviceIndex}
	if id.device != nil {
		r.NodeGUID, r.Port, r.Path = abi.GUIDOf(id.device.Attr.GUID), id.path.Port, abi.PathRecordOf(&id.path)
		r.DeviceIndex = id.device.Index()
	}
	if id.state >= routeResolved {
		r.Paths = 1
	}
	return r
}

// listen follows Linux's rdma_listen.
func (id *rdmaID) listen(cmd *abi.Listen, r *request) error {
	start := func(msg.Bound) {
		// A request can overtake the stack's answer, so be ready for it now.
		id.state, id.requests, id.client.listeners[id.serial] = listening, map[*rdmaID]struct{}{}, id
		id.backlog = int(cmd.Backlog)
		if cmd.Backlog == 0 || cmd.Backlog > maxBacklog {
			id.backlog = maxBacklog
		}
		id.client.Root.Send(&msg.Listen{Owner: id.owner(), Process: id.client.Process, Type: id.qpType, Reply: node.Then(id.client.self, func(done msg.Done) {
			if done.Err != nil && id.state == listening {
				id.state = bound
				delete(id.client.listeners, id.serial)
			}
			r.finish(done.Err)
		})})
	}
	switch id.state {
	case idle:
		id.bindTo(wildcard(netip.Addr{}), netip.AddrPort{}, r, start)
	case bound:
		start(msg.Bound{})
	default:
		return id.wrongState()
	}
	return nil
}
