package client

import (
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

// prepared says which id the program has answers for, which came with its last
// event. See abi.WantsPrepared. The zero value says none.
type prepared struct {
	id     *rdmaID
	revoke node.Reply[msg.Answer]
}

// prepare returns what the program is likely to ask after an event. While there
// are rules on verbs it has to ask, so that they can fire.
func (c *cmClient) prepare(e *event, f *msg.Frame) (answers []byte) {
	id := e.subject
	if f.Header.Arg != abi.WantsPrepared || len(c.Rules.Of(fault.Verb)) > 0 || id.state == removed {
		return nil
	}
	states := []ib.QPState{ib.QPInit, ib.QPReadyToReceive, ib.QPReadyToSend}
	switch e.Type {
	case abi.AddrResolved, abi.RouteResolved:
		states = states[:1]
	case abi.ConnectRequest, abi.ConnectResponse:
	default:
		return nil
	}
	answers = abi.AppendPreparedRoute(make([]byte, 0, abi.MaxPrepared), id.handle, id.route())
	for _, state := range states {
		if response := id.knownQPAttr(state); response != nil {
			answers = abi.AppendPreparedQPAttr(answers, &abi.InitQPAttr{ID: id.handle, State: uint32(state)}, response)
		}
	}
	c.prepared = prepared{id, f.Unasked}
	return answers
}

// withdraw has the program forget those answers.
func (p *prepared) withdraw() {
	if p.id != nil {
		p.revoke.Send(msg.Answer{Frame: abi.Append(nil, abi.ReplyHeader{File: abi.PreparedRevoked})})
		*p = prepared{}
	}
}

// changing is told of an id that may be about to give other answers.
func (p *prepared) changing(id *rdmaID) {
	if p.id == id {
		p.withdraw()
	}
}
