package uverbs

import (
	"cmp"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/ib"
)

// neighbourTimeout is that of Linux's rdma_addr_find_l2_eth_by_grh.
const neighbourTimeout = time.Second

// resolveNeighbour calls then once a RoCE address's peer is known to be there,
// having given the address its route's hop limit. An address that names no
// source or no peer is left for the driver to refuse.
func (c *context) resolveNeighbour(a *ib.Address, to reply, then func() error) error {
	d, port := c.device, c.device.Attr.Port(a.Port)
	if port == nil || port.LinkLayer != ib.LinkEthernet || !a.Global || a.DGID.IsZero() || a.DGID.IsMulticast() ||
		int(a.SGIDIndex) >= len(port.GIDs) || port.GIDs[a.SGIDIndex].IsZero() {
		return then()
	}
	source, dest, caller := port.GIDs[a.SGIDIndex].Addr(), a.DGID.Addr(), c.caller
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
