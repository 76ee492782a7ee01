package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/link"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// CMID is an id of the InfiniBand connection manager, the layer under
// [Endpoint]. It has service ids in place of ports, sends only the messages
// that it is told to, and leaves queue pairs to the caller. Retries, duplicates
// and timewait are still handled for it.
//
// A call in the wrong state fails with EINVAL, and changes nothing.
type CMID struct {
	ibcm   *ibcmLink
	handle abi.Handle

	mu     sync.Mutex
	closed bool
}

// CMEvent is something that has happened to a [CMID].
type CMEvent struct {
	abi.PlainEvent
	// Request is the new id, when a listener has received a REQ or a SIDR_REQ.
	// Close it in the end, whatever the answer.
	Request *CMID
}

// ibcmLink is a device's connection for its CMIDs.
type ibcmLink struct {
	link    *link.Link
	signals *net.UnixConn
	stopped chan struct{}

	mu sync.Mutex
	// changed is closed, and replaced, whenever some id may have an event.
	changed chan struct{}
}

// NewCMID makes an idle id.
func (d *Device) NewCMID(ctx context.Context) (*CMID, error) {
	if err := d.track(func() (err error) {
		if d.ibcm == nil {
			d.ibcm, err = openIBCM(ctx, d.session, d.info.Number)
		}
		return err
	}); err != nil {
		return nil, err
	}
	id := &CMID{ibcm: d.ibcm}
	result, err := id.call(abi.IBCMCall{Op: abi.IBCMCreate})
	if err != nil {
		return nil, err
	}
	id.handle = result.ID
	return id, nil
}

func openIBCM(ctx context.Context, s *Session, device abi.Handle) (*ibcmLink, error) {
	l, err := link.Dial(ctx, s.socket)
	if err != nil {
		return nil, errors.Join(ErrLost, err)
	}
	p := &ibcmLink{link: l, stopped: make(chan struct{}), changed: make(chan struct{})}
	reply, err := l.Exchange(abi.RequestHeader{Op: abi.OpOpenIBCM, File: device}, s.opening, nil)
	if err == nil {
		p.signals, err = fdpass.Conn(reply.Files[0])
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	go p.watch()
	return p, nil
}

func (p *ibcmLink) watch() {
	defer close(p.stopped)
	token := make([]byte, 1)
	for _, err := p.signals.Read(token); err == nil; _, err = p.signals.Read(token) {
		p.wakeAll()
	}
}

func (p *ibcmLink) wakeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *ibcmLink) close() {
	p.link.Close()
	p.signals.Close()
	<-p.stopped
}

func (id *CMID) call(call abi.IBCMCall) (result abi.IBCMResult, err error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.closed {
		return result, ErrClosed
	}
	call.ID, id.closed = id.handle, call.Op == abi.IBCMDestroy
	if err = id.ibcm.link.Call(call, &result); errors.Is(err, syscall.ENODEV) {
		err = fmt.Errorf("%w: %w", ErrLost, err)
	}
	return result, err
}

func (id *CMID) do(call abi.IBCMCall) error {
	_, err := id.call(call)
	return err
}

// Next waits for the id's next event.
func (id *CMID) Next(ctx context.Context) (CMEvent, error) {
	for p := id.ibcm; ; {
		p.mu.Lock()
		changed := p.changed
		p.mu.Unlock()
		result, err := id.call(abi.IBCMCall{Op: abi.IBCMNext})
		if !errors.Is(err, syscall.EAGAIN) {
			event := CMEvent{PlainEvent: result.Event}
			if result.ID != 0 {
				event.Request = &CMID{ibcm: p, handle: result.ID}
			}
			return event, err
		}
		select {
		case <-changed:
		case <-p.stopped: // The next call says why.
		case <-ctx.Done():
			return CMEvent{}, ctx.Err()
		}
	}
}

// Listen makes an idle id wait for requests to a service on its device, and
// returns that service's id: a new one for cm.AssignServiceID. The ids of
// RDMA-CM's ports belong to [Listener].
func (id *CMID) Listen(service mad.ServiceID) (mad.ServiceID, error) {
	result, err := id.call(abi.IBCMCall{Op: abi.IBCMListen, Service: service})
	return result.Service, err
}

// QPAttr returns what takes the caller's queue pair to INIT, RTR or RTS. Before
// SendREP, the accepting side must put in its own RecvPSN and read depths.
func (id *CMID) QPAttr(state ib.QPState) (ib.QPAttr, ib.QPAttrMask, error) {
	result, err := id.call(abi.IBCMCall{Op: abi.IBCMQPAttr, State: state})
	return result.Attr, result.Mask, err
}

// SendREQ asks for a connection.
func (id *CMID) SendREQ(p cm.REQParams) error { return id.do(abi.IBCMCall{Op: abi.IBCMREQ, REQ: p}) }

// SendMRA asks for more time to answer a REQ, a REP or a LAP.
func (id *CMID) SendMRA(p cm.MRAParams) error { return id.do(abi.IBCMCall{Op: abi.IBCMMRA, MRA: p}) }

// SendREJ refuses or gives up a connection that is not yet established.
func (id *CMID) SendREJ(p cm.REJParams) error { return id.do(abi.IBCMCall{Op: abi.IBCMREJ, REJ: p}) }

// SendREP accepts a REQ.
func (id *CMID) SendREP(p cm.REPParams) error { return id.do(abi.IBCMCall{Op: abi.IBCMREP, REP: p}) }

// SendRTU answers a REP, which establishes the connection.
func (id *CMID) SendRTU(private []byte) error {
	return id.do(abi.IBCMCall{Op: abi.IBCMRTU, Private: private})
}

// Establish tells the accepting side that data has come, in case the RTU is lost.
func (id *CMID) Establish() error { return id.do(abi.IBCMCall{Op: abi.IBCMEstablish}) }

// SendDREQ starts to end a connection.
func (id *CMID) SendDREQ(private []byte) error {
	return id.do(abi.IBCMCall{Op: abi.IBCMDREQ, Private: private})
}

// SendDREP answers a DREQ.
func (id *CMID) SendDREP(private []byte) error {
	return id.do(abi.IBCMCall{Op: abi.IBCMDREP, Private: private})
}

// SendSIDRREQ asks which queue pair offers a datagram service.
func (id *CMID) SendSIDRREQ(p cm.SIDRREQParams) error {
	return id.do(abi.IBCMCall{Op: abi.IBCMSIDRREQ, SIDRREQ: p})
}

// SendSIDRREP answers a SIDR_REQ.
func (id *CMID) SendSIDRREP(p cm.SIDRREPParams) error {
	return id.do(abi.IBCMCall{Op: abi.IBCMSIDRREP, SIDRREP: p})
}

// SendLAP offers the peer an alternate path. RoCE ports have none, and refuse.
func (id *CMID) SendLAP(path cm.Path, private []byte) error {
	return id.do(abi.IBCMCall{Op: abi.IBCMLAP, Path: path, Private: private})
}

// SendAPR answers a LAP.
func (id *CMID) SendAPR(p cm.APRParams) error { return id.do(abi.IBCMCall{Op: abi.IBCMAPR, APR: p}) }

// Migrate says that the queue pair has moved to the alternate path.
func (id *CMID) Migrate() error { return id.do(abi.IBCMCall{Op: abi.IBCMMigrate}) }

// Close destroys the id in any state, and tells the peer what that state calls for.
func (id *CMID) Close() error {
	defer id.ibcm.wakeAll()
	return id.do(abi.IBCMCall{Op: abi.IBCMDestroy})
}
