package uverbs

import (
	"cmp"
	"errors"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

// neighbourTimeout is that of Linux's rdma_addr_find_l2_eth_by_grh.
const neighbourTimeout = time.Second

// resolveNeighbour calls then once a RoCE address's peer is known to be there,
// having given the address its route's hop limit. A malformed address is left
// for the driver to refuse.
func (d *Device) resolveNeighbour(c *context, a *ib.Address, to reply, then func() error) error {
	port := d.Attr.Port(a.Port)
	if port == nil || !a.Global {
		return then()
	}
	gids := abi.GIDTable(port)
	switch {
	case int(a.SGIDIndex) >= len(gids):
		return then()
	case gids[a.SGIDIndex].IsZero():
		return msg.Errorf(syscall.ENODATA, "no GID at index %d", a.SGIDIndex)
	case port.LinkLayer != ib.LinkEthernet, a.DGID.IsZero(), a.DGID.IsMulticast():
		return then()
	}
	source, dest, caller := gids[a.SGIDIndex].Addr(), a.DGID.Addr(), c.caller
	if source.Is4() != dest.Is4() {
		return msg.Errorf(syscall.EINVAL, "%v and %v are not of one family", source, dest)
	}
	d.lastResolution++
	d.Root.Send(&msg.ResolveNeighbour{
		Owner: msg.Owner{Client: d.Self, Serial: d.lastResolution}, Device: d.Info, Port: a.Port, Source: source, Dest: dest, Timeout: neighbourTimeout,
		Reply: node.Then(d.Self, func(n msg.Neighbour) {
			switch {
			case c.closing:
				n.Err = errClosed
			case errors.Is(n.Err, syscall.ENETUNREACH) && dest.Is4():
				// Linux asks on the GID's interface even without a route.
				n.Err = msg.Errorf(syscall.ETIMEDOUT, "no route leads from %v to %v", source, dest)
			case n.Err == nil:
				a.HopLimit, c.caller = cmp.Or(n.HopLimit, a.HopLimit), caller
				n.Err = then()
			}
			if n.Err != nil {
				to.fail(n.Err)
			}
		}),
	})
	return nil
}
