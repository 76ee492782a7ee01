package mux_test

import (
	"encoding/binary"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/mux"
)

// This file is the programs of the simulation: the owners of its ids.

const serviceTimeout ib.TimeCode = 21

func (s *simulation) spawn(n, peer *node, conn cm.Conn) *end {
	s.lastQPN++
	e := &end{Conn: conn, node: n, peer: peer, qpn: s.lastQPN, patient: s.chance(0.3)}
	n.ends[e.ID()] = e
	s.within(3*time.Second, func() { s.act(e) })
	return e
}

// connect joins a function to a peer or to a neighbour, in either direction.
func (s *simulation) connect() {
	n, peer := s.anyOf(s.nodes[:simulatedFunctions]), s.anyOf(s.nodes)
	if s.chance(0.5) {
		peer = s.anyOf(s.nodes[simulatedFunctions:])
	}
	if s.chance(0.5) {
		n, peer = peer, n
	}
	e := s.spawn(n, peer, must.Get(n.table.NewConn()))
	e.token = s.rand.Uint64()
	path, retries := n.pathTo(peer.station), []uint8{2, cm.DefaultMaxCMRetries}[s.rand.IntN(2)]
	if s.chance(0.15) {
		s.step(e, must.Get(e.SendSIDRREQ(s.now, cm.SIDRREQParams{Path: path, Timeout: cm.DefaultSIDRTimeout, MaxCMRetries: retries, PrivateData: e.private()}, n, nil)))
		return
	}
	s.step(e, must.Get(e.SendREQ(s.now, cm.REQParams{
		QPType: ib.RC, QP: cm.QPParams{QPN: e.qpn}, Path: path, MaxCMRetries: retries, PrivateData: e.private(),
		RemoteResponseTimeout: cm.DefaultResponseTimeout, LocalResponseTimeout: cm.DefaultResponseTimeout,
	}, n, nil)))
}

func (e *end) private() []byte { return binary.BigEndian.AppendUint64(nil, e.token) }

// act looks at an id now and then, until it has ended.
func (s *simulation) act(e *end) {
	if e.dead {
		return
	}
	if e.State() == cm.Idle || s.chance(0.02) {
		s.step(e, e.Destroy(s.now, nil))
		e.node.table.Remove(e.ID())
		delete(e.node.ends, e.ID())
		e.dead, s.lastEnd = true, s.now
		return
	}
	s.step(e, must.Get(s.call(e)))
	pause := 8 * time.Second
	if e.patient && e.State() == cm.Established {
		pause = 5 * time.Minute
	}
	s.within(pause, func() { s.act(e) })
}

// call makes one of the calls that the id's state allows, or none.
func (s *simulation) call(e *end) ([]cm.Effect, error) {
	switch state := e.State(); {
	case (state == cm.REQRcvd || state == cm.REPRcvd) && s.chance(0.4):
		return e.SendMRA(cm.MRAParams{ServiceTimeout: serviceTimeout, Delay: s.chance(0.5), PrivateData: e.private()}, nil)
	case state >= cm.REQRcvd && state < cm.Established && state != cm.MRAREQRcvd && s.chance(0.05):
		return e.SendREJ(s.now, cm.REJParams{Reason: mad.RejectConsumer, PrivateData: e.private()}, nil)
	case state == cm.REQRcvd, state == cm.MRAREQSent:
		return e.SendREP(s.now, cm.REPParams{QP: cm.QPParams{QPN: e.qpn}, PrivateData: e.private()}, nil)
	case state == cm.REPRcvd, state == cm.MRAREPSent:
		return e.SendRTU(e.private(), nil)
	case state == cm.REPSent && s.chance(0.2):
		return e.Establish(nil)
	case state == cm.Established && e.LAPState() == cm.LAPRcvd:
		return e.SendAPR(cm.APRParams{PrivateData: e.private()}, nil)
	case state == cm.Established && s.chance(0.3):
		return e.SendDREQ(s.now, e.private(), nil)
	case state == cm.Established && e.LAPState() == cm.LAPUninit && s.Link == ib.LinkInfiniBand && s.chance(0.3):
		return e.SendLAP(s.now, e.node.pathTo(e.peer.station), e.private(), e.node, nil)
	case state == cm.DREQRcvd:
		return e.SendDREP(s.now, e.private(), nil)
	case state == cm.SIDRREQRcvd:
		return e.SendSIDRREP(cm.SIDRREPParams{QPN: e.qpn, PrivateData: e.private()}, nil)
	}
	return nil, nil
}

// step carries out what an id has just done.
func (s *simulation) step(e *end, effects []cm.Effect) {
	e.node.table.Update(e.Conn)
	if deadline, ok := e.Deadline(); ok {
		s.at(deadline, func() {
			if current, ok := e.Deadline(); ok && !e.dead && current.Equal(deadline) {
				s.step(e, e.Expire(s.now, nil))
			}
		})
	}
	for _, effect := range effects {
		switch effect := effect.(type) {
		case cm.Send:
			s.transmit(e.node, e.peer, e, effect)
		case cm.Notify:
			// What a CM sends by itself has no token.
			if len(effect.PrivateData) == 0 || e.node.fn == mux.Nobody {
				continue
			}
			if token := binary.BigEndian.Uint64(effect.PrivateData); token != 0 && token != e.token {
				s.Fatalf("id %v of function %d had %v from another connection", e.ID(), e.node.fn, effect.Event)
			}
		}
	}
}
