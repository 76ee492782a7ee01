package wires

import (
	"cmp"
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// LocalTuning suits a wire that has no buffer to overrun, between programs
// that share their processors with each other and with the adapter.
var LocalTuning = adapter.Tuning{Window: 8192, AckInterval: 2048, BurstBytes: 256 << 10, PromptRetry: true}

// localWire joins the ports of one driver process, by GID. A burst crosses it
// as a function call.
type localWire struct {
	ports  map[ib.GID]Port
	groups map[ib.GID][]*localLink
}

type localLink struct {
	wire localWire
	port Port
	// gids are those that the port was connected with.
	gids    []ib.GID
	noRoute *adapter.Counter

	recorder Recorder
}

func newLocalWire() localWire { return localWire{map[ib.GID]Port{}, map[ib.GID][]*localLink{}} }

func (w localWire) connect(port Port, gids []ib.GID) (*localLink, error) {
	for _, gid := range gids {
		if w.ports[gid] != nil {
			return nil, fmt.Errorf("another port on the local wire has address %v: %w", gid.Addr(), syscall.EADDRINUSE)
		}
	}
	for _, gid := range gids {
		w.ports[gid] = port
	}
	return &localLink{wire: w, port: port, gids: gids, noRoute: port.Counter("drops/no_route"), recorder: Recorder{Port: port}}, nil
}

func (l *localLink) Send(b *packet.Burst) {
	if l.port.Capturing() {
		l.recorder.Burst(b, &b.Route)
	}
	if peer := l.wire.ports[b.Dest]; peer != nil {
		peer.Deliver(b)
	} else if b.Dest.IsMulticast() {
		l.sendToGroup(b)
	} else {
		*l.noRoute += adapter.Counter(b.Packets())
	}
}

// SendSpoiled implements adapter.Spoiler. No checksum is made on this wire, so
// the packet is only counted where a real one would be caught.
func (l *localLink) SendSpoiled(b *packet.Burst) {
	*cmp.Or(l.wire.ports[b.Dest], l.port).Counter("drops/icrc")++
}

func (l *localLink) Close() error {
	for _, gid := range l.gids {
		delete(l.wire.ports, gid)
	}
	return nil
}
