package cm_test

import (
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

const service mad.ServiceID = 0x01061d2f

var epoch = time.Unix(1e9, 0)

// node is a device with two ports. It is its Table's Host.
type node struct {
	ib.DeviceAttr
	name     string
	table    *cm.Table
	counters cm.Counters
	verdict  cm.Verdict
}

// newNode returns node A, B or C, which listens. Its GUID is the letter read
// as a hex digit, and its ids start at that digit followed by 0.
func newNode(name string, link ib.LinkLayer) *node {
	digit := name[0] - 'A' + 0xa
	n := &node{name: name, DeviceAttr: ib.DeviceAttr{GUID: ib.GUID(digit), AckDelay: cm.DefaultAckDelay}}
	for num := byte(1); num <= 2; num++ {
		port := ib.PortAttr{
			LinkLayer: link, PKeys: []ib.PKey{ib.DefaultPKey},
			GIDs: []ib.GID{ib.GUID(digit<<4 | num).LinkLocal()},
		}
		if link == ib.LinkEthernet {
			port.GIDs = append(port.GIDs, ib.GIDOf(netip.AddrFrom4([4]byte{192, 0, 2, digit*10 + num})))
		} else {
			port.LID = ib.LID(digit<<4 | num)
		}
		n.Ports = append(n.Ports, port)
	}
	n.boot(cm.Config{Seed: uint32(digit) << 4})
	return n
}

func (n *node) boot(cfg cm.Config) {
	cfg.GUID, cfg.AckDelay = n.GUID, n.AckDelay
	n.table = cm.NewTable(cfg)
}

func (n *node) Lookup(cm.Request) cm.Verdict { return n.verdict }

func (n *node) gid(port ib.PortNum) ib.GID {
	gids := n.Port(port).GIDs
	return gids[len(gids)-1]
}

func (n *node) pathTo(peer *node, port ib.PortNum) cm.Path {
	path := cm.RoCEPath(port,
		netip.AddrPortFrom(n.gid(port).Addr(), 40000), netip.AddrPortFrom(peer.gid(port).Addr(), 7471), ib.MTU1024)
	if n.Port(port).LinkLayer == ib.LinkInfiniBand {
		path.LocalLID, path.RemoteLID = n.Port(port).LID, peer.Port(port).LID
		path.HopLimit, path.FlowLabel = 0, 0
	}
	return path
}

func (n *node) reqTo(peer *node, qp cm.QPParams) cm.REQParams {
	return cm.REQParams{
		ServiceID: service, QPType: ib.RC, QP: qp, Path: n.pathTo(peer, 1), MaxCMRetries: cm.DefaultMaxCMRetries,
		RemoteResponseTimeout: cm.DefaultResponseTimeout, LocalResponseTimeout: cm.DefaultResponseTimeout,
	}
}

func (n *node) sidrTo(peer *node) cm.SIDRREQParams {
	return cm.SIDRREQParams{
		ServiceID: service, Path: n.pathTo(peer, 1),
		Timeout: cm.DefaultSIDRTimeout, MaxCMRetries: cm.DefaultMaxCMRetries,
	}
}

// arrival returns where a MAD sent to an address turns up, and the address
// that it comes with. Ports are cabled to those with the same number.
func arrival(nodes []*node, to cm.Addr) (*node, cm.Addr) {
	from := to
	from.LocalGID, from.RemoteGID = to.RemoteGID, to.LocalGID
	from.LocalLID, from.RemoteLID = to.RemoteLID, to.LocalLID
	for _, n := range nodes {
		if n.gid(to.Port) == to.RemoteGID {
			return n, from
		}
	}
	return nil, from
}

// only returns the effects of one type.
func only[T cm.Effect](effects []cm.Effect) []T {
	var found []T
	for _, effect := range effects {
		if e, ok := effect.(T); ok {
			found = append(found, e)
		}
	}
	return found
}

func decode(m mad.MAD) mad.Message {
	msg, err := mad.Decode(&m)
	if err != nil {
		panic(err)
	}
	return msg
}

func (n *node) receive(from cm.Addr, msg mad.Message) []cm.Effect {
	m := mad.Encode(msg)
	return n.table.Receive(from, &m, n, nil)
}
