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

// ibcmClient is a Go program's use of one device's InfiniBand CM, with no
// RDMA-CM on top. Its pipe is readable once some id has a new event.
type ibcmClient struct {
	base
	pipe *eventpipe.Pipe
	lost bool

	ids        handles.Table[ibcmID]
	conns      map[mad.CommID]*ibcmID
	listeners  map[uint64]*ibcmID
	lastSerial uint64
}

type ibcmID struct {
	handle abi.Handle
	serial uint64
	// conn is zero until the id's first request, sent or received.
	conn        mad.CommID
	service     mad.ServiceID
	events      []abi.IBCMResult
	fullBacklog fullBacklog
	died        bool
}

func newIBCMClient(b base) *ibcmClient {
	return &ibcmClient{base: b, conns: map[mad.CommID]*ibcmID{}, listeners: map[uint64]*ibcmID{}}
}

func (c *ibcmClient) Receive(ctx actor.Context) {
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
			c.raise(id, abi.IBCMResult{Event: ibcmEvent(&m.Notify)})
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

func (r *request) okJSON(result abi.IBCMResult) {
	encoded, _ := json.Marshal(result) // It holds nothing that can fail.
	r.answer(msg.Answer{Frame: append(abi.Append(nil, abi.ReplyHeader{}), encoded...)})
}

func (c *ibcmClient) frame(f *msg.Frame, r *request) (err error) {
	var call abi.IBCMCall
	switch op := f.Header.Op; {
	case f.File == nil && op == abi.OpOpenIBCM && c.pipe == nil:
		c.pipe, err = eventpipe.New("CM events")
		if err == nil {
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
	case call.Op == abi.IBCMDestroy && id != nil:
		c.destroy(id)
		r.okJSON(abi.IBCMResult{})
	case call.Op == abi.IBCMNext && id != nil && len(id.events) > 0:
		id.fullBacklog.clear(c.owner(id))
		r.okJSON(id.events[0])
		// An empty slice would keep the old events alive, for every idle id.
		id.events = id.events[1:]
		if len(id.events) == 0 {
			id.events = nil
		}
	case c.lost:
		return errRemoved(c.Device, syscall.ENODEV)
	case call.Op == abi.IBCMCreate:
		if id, err = c.newID(); err == nil {
			r.okJSON(abi.IBCMResult{ID: id.handle})
		}
	case id == nil:
		return msg.Errorf(syscall.ENOENT, "no id has handle %d", call.ID)
	case id.died:
		return msg.Errorf(syscall.ECONNABORTED, "the id's actor has died")
	case call.Op == abi.IBCMNext:
		return syscall.EAGAIN
	case call.Op == abi.IBCMListen:
		return c.listen(id, call.Service, r)
	default:
		return c.call(id, &call, r)
	}
	return err
}

func (c *ibcmClient) newID() (*ibcmID, error) {
	if c.ids.Len() == maxIDs {
		return nil, msg.Errorf(syscall.ENOMEM, "a client can have %d ids", maxIDs)
	}
	c.lastSerial++
	id := &ibcmID{serial: c.lastSerial}
	id.handle = c.ids.Add(id)
	return id, nil
}

func (c *ibcmClient) owner(id *ibcmID) msg.Owner {
	return msg.Owner{Client: c.self, Serial: id.serial}
}

func (c *ibcmClient) listen(id *ibcmID, service mad.ServiceID, r *request) error {
	if id.conn != 0 || c.listeners[id.serial] != nil {
		return msg.Errorf(syscall.EINVAL, "the id is in use")
	}
	askDevice(r, c.Device, syscall.EIO, func(reply node.Reply[msg.Listening]) node.Message {
		return &msg.ListenIBCM{Owner: c.owner(id), Process: c.Process, Service: service, Reply: reply}
	}, func(l msg.Listening) {
		if l.Err != nil {
			r.fail(l.Err)
			return
		}
		id.service, c.listeners[id.serial] = l.Service, id
		r.okJSON(abi.IBCMResult{Service: l.Service})
	})
	return nil
}

func (c *ibcmClient) call(id *ibcmID, call *abi.IBCMCall, r *request) error {
	op := connOp(call)
	starts := call.Op == abi.IBCMREQ || call.Op == abi.IBCMSIDRREQ
	if op == nil || c.listeners[id.serial] != nil || id.conn == 0 && !starts {
		return msg.Errorf(syscall.EINVAL, "%q is not valid on this id now", call.Op)
	}
	r.ask(c.Device, id.conn, op, func(result msg.ConnResult) {
		id.conn, c.conns[result.ID] = result.ID, id
		r.okJSON(abi.IBCMResult{Attr: result.Attr, Mask: result.Mask})
	})
	return nil
}

// connOp returns nil for a call that is not one of a cm_id.
func connOp(call *abi.IBCMCall) msg.ConnOp {
	switch call.Op {
	case abi.IBCMREQ:
		return &msg.SendREQ{REQParams: call.REQ}
	case abi.IBCMMRA:
		return &msg.SendMRA{MRAParams: call.MRA}
	case abi.IBCMREJ:
		return &msg.SendREJ{REJParams: call.REJ}
	case abi.IBCMREP:
		return &msg.SendREP{REPParams: call.REP}
	case abi.IBCMRTU:
		return &msg.SendRTU{Private: call.Private}
	case abi.IBCMDREQ:
		return &msg.SendDREQ{Private: call.Private}
	case abi.IBCMDREP:
		return &msg.SendDREP{Private: call.Private}
	case abi.IBCMSIDRREQ:
		return &msg.SendSIDRREQ{SIDRREQParams: call.SIDRREQ}
	case abi.IBCMSIDRREP:
		return &msg.SendSIDRREP{SIDRREPParams: call.SIDRREP}
	case abi.IBCMLAP:
		return &msg.SendLAP{Path: call.Path, Private: call.Private}
	case abi.IBCMAPR:
		return &msg.SendAPR{APRParams: call.APR}
	case abi.IBCMEstablish:
		return &msg.Establish{}
	case abi.IBCMMigrate:
		return &msg.Migrate{}
	case abi.IBCMQPAttr:
		return &msg.GetQPAttr{State: call.State}
	}
	return nil
}

// destroy ends an id, and the requests that a listener had yet to hand over.
func (c *ibcmClient) destroy(id *ibcmID) {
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

func (c *ibcmClient) connRequest(m *msg.ConnRequest) {
	listener := c.listeners[m.Listener.Serial]
	if listener == nil {
		c.refuse(m, false)
		return
	}
	if len(listener.events) >= maxBacklog {
		listener.fullBacklog.refuse(&c.base, m)
		return
	}
	id, err := c.newID()
	if err != nil {
		c.refuse(m, true)
		return
	}
	id.conn, c.conns[m.Conn.ID()] = m.Conn.ID(), id
	event := ibcmEvent(&m.Notify)
	event.Path = m.Conn.Path()
	c.raise(listener, abi.IBCMResult{ID: id.handle, Event: event})
}

func ibcmEvent(n *cm.Notify) abi.PlainEvent {
	e := abi.PlainEvent{Type: n.Event, PrivateData: n.PrivateData, Peer: n.Peer, Reason: n.Reason, Status: n.Status, QKey: n.QKey}
	if apr, ok := n.Message.(*mad.APR); ok {
		e.APRStatus = apr.Status
	}
	return e
}

func (c *ibcmClient) raise(id *ibcmID, event abi.IBCMResult) {
	id.events = append(id.events, event)
	c.signal()
}

// signal has the program look again. One token waiting is as good as many.
func (c *ibcmClient) signal() {
	if c.pipe != nil {
		c.pipe.Take()
		c.pipe.Post([]byte{1})
	}
}
