package client

import (
	"encoding/json"
	"fmt"
	"syscall"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/actors/internal/handles"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/mad"
)

// plainClient is a Go program's use of one device's InfiniBand CM, with no
// RDMA-CM on top. Its pipe is readable once some id has a new event.
type plainClient struct {
	base
	pipe *eventpipe.Pipe
	lost bool

	ids        handles.Table[plainID]
	conns      map[mad.CommID]*plainID
	listeners  map[uint64]*plainID
	lastSerial uint64
}

type plainID struct {
	handle abi.Handle
	serial uint64
	// conn is zero until the id's first request, sent or received.
	conn    mad.CommID
	service mad.ServiceID
	events  []abi.PlainResult
	gate    gate
	died    bool
}

func newPlainClient(b base) *plainClient {
	return &plainClient{base: b, conns: map[mad.CommID]*plainID{}, listeners: map[uint64]*plainID{}}
}

func (c *plainClient) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *msg.Frame:
		r := c.begin(m)
		if err := c.frame(m, r); err != nil {
			r.fail(err)
		}
	case *msg.ConnRequest:
		c.connRequest(m)
	case *msg.ConnEvent:
		// An id has few events in its life, but a peer can repeat LAPs for ever.
		if id := c.conns[m.ID]; id != nil && len(id.events) < maxBacklog {
			c.raise(id, abi.PlainResult{Event: plainEvent(&m.Notify)})
		}
	case *msg.ConnLost:
		if id := c.conns[m.ID]; id != nil {
			id.died = true
			c.signal()
		}
	case *msg.DeviceLost:
		if m.Device == c.Device {
			c.lost = true
			c.signal()
		}
	case *msg.Inspect:
		m.Reply.Send(c.report(fmt.Sprintf("CM on %s, %d ids", c.Device.Name, c.ids.Len())))
	case *actor.Stopped:
		if c.pipe != nil {
			c.pipe.Close()
		}
	}
}

func (r *request) okJSON(result abi.PlainResult) {
	encoded, _ := json.Marshal(result) // It holds nothing that can fail.
	r.answer(msg.Answer{Frame: append(abi.Append(nil, abi.ReplyHeader{}), encoded...)})
}

func (c *plainClient) frame(f *msg.Frame, r *request) (err error) {
	var call abi.PlainCall
	switch op := f.Header.Op; {
	case f.File == nil && op == abi.OpOpenPlain && c.pipe == nil:
		if c.pipe, err = eventpipe.New("CM events"); err == nil {
			r.okWith(nil, 0, c.pipe.Reader)
		}
		return err
	case f.File != nil || op != abi.OpWrite || c.pipe == nil:
		return wrongOp(f)
	case json.Unmarshal(f.Body, &call) != nil:
		return msg.Errorf(syscall.EINVAL, "the call is not understood")
	}

	id := c.ids.Get(call.ID)
	switch {
	case call.Op == abi.PlainDestroy && id != nil:
		c.destroy(id)
		r.okJSON(abi.PlainResult{})
	case call.Op == abi.PlainNext && id != nil && len(id.events) > 0:
		id.gate.open(c.owner(id))
		r.okJSON(id.events[0])
		// An empty slice would keep the old events alive, for every idle id.
		if id.events = id.events[1:]; len(id.events) == 0 {
			id.events = nil
		}
	case c.lost:
		return errRemoved(c.Device, syscall.ENODEV)
	case call.Op == abi.PlainCreate:
		if id, err = c.newID(); err == nil {
			r.okJSON(abi.PlainResult{ID: id.handle})
		}
	case id == nil:
		return msg.Errorf(syscall.ENOENT, "no id has handle %d", call.ID)
	case id.died:
		return msg.Errorf(syscall.ECONNABORTED, "the id's actor has died")
	case call.Op == abi.PlainNext:
		return syscall.EAGAIN
	case call.Op == abi.PlainListen:
		return c.listen(id, call.Service, r)
	default:
		return c.call(id, &call, r)
	}
	return err
}

func (c *plainClient) newID() (*plainID, error) {
	if c.ids.Len() == maxIDs {
		return nil, msg.Errorf(syscall.ENOMEM, "a client can have %d ids", maxIDs)
	}
	c.lastSerial++
	id := &plainID{serial: c.lastSerial}
	id.handle = c.ids.Add(id)
	return id, nil
}

func (c *plainClient) owner(id *plainID) msg.Owner {
	return msg.Owner{Client: c.self, Serial: id.serial}
}

func (c *plainClient) listen(id *plainID, service mad.ServiceID, r *request) error {
	if id.conn != 0 || c.listeners[id.serial] != nil {
		return msg.Errorf(syscall.EINVAL, "the id is in use")
	}
	askDevice(r, c.Device, syscall.EIO, func(reply node.Reply[msg.Listening]) node.Message {
		return &msg.ListenIBCM{Owner: c.owner(id), Service: service, Reply: reply}
	}, func(l msg.Listening) {
		if l.Err != nil {
			r.fail(l.Err)
			return
		}
		id.service, c.listeners[id.serial] = l.Service, id
		r.okJSON(abi.PlainResult{Service: l.Service})
	})
	return nil
}

func (c *plainClient) call(id *plainID, call *abi.PlainCall, r *request) error {
	op := connOp(call)
	starts := call.Op == abi.PlainREQ || call.Op == abi.PlainSIDRREQ
	if op == nil || c.listeners[id.serial] != nil || id.conn == 0 && !starts {
		return msg.Errorf(syscall.EINVAL, "%q is not valid on this id now", call.Op)
	}
	r.ask(c.Device, id.conn, op, func(result msg.ConnResult) {
		id.conn, c.conns[result.ID] = result.ID, id
		r.okJSON(abi.PlainResult{Attr: result.Attr, Mask: result.Mask})
	})
	return nil
}

// connOp returns nil for a call that is not one of a cm_id.
func connOp(call *abi.PlainCall) msg.ConnOp {
	switch call.Op {
	case abi.PlainREQ:
		return &msg.SendREQ{REQParams: call.REQ}
	case abi.PlainMRA:
		return &msg.SendMRA{MRAParams: call.MRA}
	case abi.PlainREJ:
		return &msg.SendREJ{REJParams: call.REJ}
	case abi.PlainREP:
		return &msg.SendREP{REPParams: call.REP}
	case abi.PlainRTU:
		return &msg.SendRTU{Private: call.Private}
	case abi.PlainDREQ:
		return &msg.SendDREQ{Private: call.Private}
	case abi.PlainDREP:
		return &msg.SendDREP{Private: call.Private}
	case abi.PlainSIDRREQ:
		return &msg.SendSIDRREQ{SIDRREQParams: call.SIDRREQ}
	case abi.PlainSIDRREP:
		return &msg.SendSIDRREP{SIDRREPParams: call.SIDRREP}
	case abi.PlainLAP:
		return &msg.SendLAP{Path: call.Path, Private: call.Private}
	case abi.PlainAPR:
		return &msg.SendAPR{APRParams: call.APR}
	case abi.PlainEstablish:
		return &msg.Establish{}
	case abi.PlainMigrate:
		return &msg.Migrate{}
	case abi.PlainQPAttr:
		return &msg.GetQPAttr{State: call.State}
	}
	return nil
}

// destroy ends an id, and the requests that a listener had yet to hand over.
func (c *plainClient) destroy(id *plainID) {
	for _, e := range id.events {
		if request := c.ids.Get(e.ID); request != nil {
			c.destroy(request)
		}
	}
	if c.listeners[id.serial] != nil {
		c.Device.Actor.Send(&msg.RemoveListener{Owner: c.owner(id), Service: id.service})
	}
	if id.conn != 0 {
		c.tell(c.Device, id.conn, &msg.Destroy{})
	}
	delete(c.listeners, id.serial)
	delete(c.conns, id.conn)
	c.ids.Remove(id.handle)
}

func (c *plainClient) connRequest(m *msg.ConnRequest) {
	listener := c.listeners[m.Listener.Serial]
	if listener == nil {
		c.refuse(m, false)
		return
	}
	if len(listener.events) >= maxBacklog {
		listener.gate.shut(&c.base, m)
		return
	}
	id, err := c.newID()
	if err != nil {
		c.refuse(m, true)
		return
	}
	id.conn, c.conns[m.Conn.ID()] = m.Conn.ID(), id
	event := plainEvent(&m.Notify)
	event.Path = m.Conn.Path()
	c.raise(listener, abi.PlainResult{ID: id.handle, Event: event})
}

func plainEvent(n *cm.Notify) abi.PlainEvent {
	e := abi.PlainEvent{Type: n.Event, PrivateData: n.PrivateData, Peer: n.Peer, Reason: n.Reason, Status: n.Status, QKey: n.QKey}
	if apr, ok := n.Message.(*mad.APR); ok {
		e.APRStatus = apr.Status
	}
	return e
}

func (c *plainClient) raise(id *plainID, event abi.PlainResult) {
	id.events = append(id.events, event)
	c.signal()
}

// signal has the program look again. One token waiting is as good as many.
func (c *plainClient) signal() {
	if c.pipe != nil {
		c.pipe.Take()
		c.pipe.Post([]byte{1})
	}
}
