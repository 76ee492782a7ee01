package mux_test

import (
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/mad"
)

// realPeer is the peer's connection manager. It has a listener.
type realPeer struct {
	*station
	table *cm.Table
	conn  cm.Conn
}

func (r *rig) realPeer() *realPeer {
	return &realPeer{station: r.peer, table: cm.NewTable(cm.Config{GUID: r.peer.GUID, Seed: 0x77})}
}

func (*realPeer) Lookup(cm.Request) cm.Verdict { return cm.Verdict{} }

// hear returns the event that a MAD causes, if any.
func (p *realPeer) hear(from *station, m mad.MAD) (n cm.Notify) {
	for _, effect := range p.table.Receive(p.pathTo(from).Addr, &m, p, nil) {
		switch effect := effect.(type) {
		case cm.Start:
			p.conn, n = effect.Conn, effect.Notify
		case cm.Deliver:
			for _, effect := range p.conn.Receive(time.Time{}, effect.Inbound, nil) {
				n, _ = effect.(cm.Notify)
			}
		}
	}
	return n
}
