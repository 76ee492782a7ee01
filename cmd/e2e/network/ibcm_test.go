package network

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
)

const service mad.ServiceID = 0x1122334455

// ibcmPair is a default stack with a listener for service on vb1.
type ibcmPair struct {
	*rdma.Session
	t                *testing.T
	vb0, vb1         *rdma.Device
	active, listener *rdma.CMID
}

func newIBCMPair(t *testing.T) *ibcmPair {
	t.Helper()
	p := &ibcmPair{Session: start(t, stack.Options{}), t: t}
	var err error
	p.vb0, err = p.Device(limited(t), "vb0")
	must.Succeed(t, err)
	p.vb1, err = p.Device(limited(t), "vb1")
	must.Succeed(t, err)
	p.active, p.listener = p.newID(p.vb0), p.newID(p.vb1)
	_, err = p.listener.Listen(service)
	must.Succeed(t, err)
	return p
}

func (p *ibcmPair) newID(d *rdma.Device) *rdma.CMID {
	p.t.Helper()
	id, err := d.NewCMID(limited(p.t))
	must.Succeed(p.t, err)
	return id
}

func (p *ibcmPair) expect(id *rdma.CMID, want cm.Event, private string) rdma.CMEvent {
	p.t.Helper()
	event, err := id.Next(limited(p.t))
	must.Succeed(p.t, err)
	if event.Type != want || string(bytes.TrimRight(event.PrivateData, "\x00")) != private {
		p.t.Fatalf("got %v with %q, want %v with %q", event.Type, event.PrivateData, want, private)
	}
	return event
}

func toVB1() cm.Path {
	return cm.RoCEPath(1, netip.MustParseAddrPort("127.0.0.1:0"), netip.MustParseAddrPort("127.0.0.2:0"), ib.MTU1024)
}

func request(to mad.ServiceID, qp ib.QPN) cm.REQParams {
	return cm.REQParams{
		ServiceID: to, QPType: ib.RC, Path: toVB1(), PrivateData: []byte("req"), MaxCMRetries: 15,
		QP:                    cm.QPParams{QPN: qp, StartingPSN: 100, RetryCount: 7, RNRRetryCount: 7},
		RemoteResponseTimeout: 22, LocalResponseTimeout: 22,
	}
}

// ready takes a queue pair to RTS, expecting packets from psn on.
func (p *ibcmPair) ready(id *rdma.CMID, qp *rdma.QP, psn ib.PSN) {
	p.t.Helper()
	for _, state := range []ib.QPState{ib.QPInit, ib.QPReadyToReceive, ib.QPReadyToSend} {
		attr, mask, err := id.QPAttr(state)
		must.Succeed(p.t, err)
		attr.RecvPSN = psn
		must.Succeed(p.t, qp.Modify(attr, mask))
	}
}

// story returns one device's part of the timeline.
func (p *ibcmPair) story(device string) string {
	p.t.Helper()
	steps, err := p.Timeline(limited(p.t), 0)
	must.Succeed(p.t, err)
	var words []string
	for _, step := range steps {
		if strings.HasPrefix(step.Path, device+"/") {
			words = append(words, fmt.Sprint(step.Kind, " ", step.What))
		}
	}
	return strings.Join(words, ", ")
}

func TestIBCMConnectionWithTheCallersQueuePairs(t *testing.T) {
	p := newIBCMPair(t)
	near, err := p.vb0.NewQP(rdma.QPConfig{Cap: ib.QPCap{InlineBytes: 16}})
	must.Succeed(t, err)
	far, err := p.vb1.NewQP(rdma.QPConfig{})
	must.Succeed(t, err)

	must.Succeed(t, p.active.SendREQ(request(service, near.Number())))
	req := p.expect(p.listener, cm.REQReceived, "req")
	passive := req.Request
	if req.Peer.QPN != near.Number() || req.Path.RemoteGID.Addr().String() != "127.0.0.1" {
		t.Errorf("the request is from QP %d on %+v", req.Peer.QPN, req.Path)
	}
	must.Succeed(t, passive.SendMRA(cm.MRAParams{ServiceTimeout: 24, PrivateData: []byte("wait")}))
	p.expect(p.active, cm.MRAReceived, "wait")
	p.ready(passive, far, 200)
	must.Succeed(t, passive.SendREP(cm.REPParams{QP: cm.QPParams{QPN: far.Number(), StartingPSN: 200, RNRRetryCount: 7}, PrivateData: []byte("rep")}))
	p.expect(p.active, cm.REPReceived, "rep")
	p.ready(p.active, near, 100)
	must.Succeed(t, p.active.SendRTU([]byte("rtu")))
	p.expect(passive, cm.RTUReceived, "rtu")

	into, err := p.vb1.Alloc(5, ib.AccessLocalWrite)
	must.Succeed(t, err)
	must.Succeed(t, far.PostRecv(1, into.Span(0, 5)))
	must.Succeed(t, near.Post(rdma.Work{Op: ib.WRSend, Inline: []byte("hello")}))
	if _, err := far.RecvCQ().Next(limited(t)); err != nil || string(into.Bytes()) != "hello" {
		t.Fatalf("received %q, %v", into.Bytes(), err)
	}

	for name, err := range map[string]error{
		"a LAP on RoCE": p.active.SendLAP(toVB1(), nil), "an APR with no LAP": passive.SendAPR(cm.APRParams{}),
		"migrating with one path": p.active.Migrate(), "a second RTU": p.active.SendRTU(nil),
		"too much private data": p.active.SendDREQ(make([]byte, 221)), "far too much": p.active.SendDREQ(make([]byte, 1<<20)),
	} {
		if !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%s: %v", name, err)
		}
	}
	must.Succeed(t, p.active.SendDREQ([]byte("dreq")))
	p.expect(passive, cm.DREQReceived, "dreq")
	must.Succeed(t, passive.SendDREP([]byte("drep")))
	p.expect(p.active, cm.DREPReceived, "drep")
	p.expect(p.active, cm.TimewaitExit, "")

	const want = "sent REQ, state REQ_SENT, received MRA, state MRA_REQ_RCVD, received REP, state REP_RCVD, sent RTU, " +
		"state ESTABLISHED, sent DREQ, state DREQ_SENT, received DREP, state TIMEWAIT, notice TIMEWAIT_EXIT, state IDLE"
	if got := p.story("vb0"); got != want {
		t.Errorf("the timeline has\n%s\nwant\n%s", got, want)
	}
}

func TestIBCMRefusals(t *testing.T) {
	p := newIBCMPair(t)
	must.Succeed(t, p.active.SendREQ(request(service+1, 20)))
	if rej := p.expect(p.active, cm.REJReceived, ""); rej.Reason != mad.RejectBadServiceID {
		t.Errorf("with no listener: %v", rej.Reason)
	}
	steps, err := p.Timeline(limited(t), 0)
	must.Succeed(t, err)
	i := slices.IndexFunc(steps, func(s rdma.Step) bool { return s.Kind == abi.EventSent && s.What == "REJ" })
	if i < 0 || steps[i].Path != "vb1/port/1" || steps[i].Peer != "127.0.0.1" || !strings.HasPrefix(steps[i].Detail, "reason 8") {
		t.Fatalf("the timeline is %+v", steps)
	}
	if later, err := p.Timeline(limited(t), steps[i].Serial); err != nil || !slices.Equal(later, steps[i+1:]) {
		t.Errorf("after step %d: %+v, %v", steps[i].Serial, later, err)
	}

	second := p.newID(p.vb0)
	must.Succeed(t, second.SendREQ(request(service, 21)))
	must.Succeed(t, p.expect(p.listener, cm.REQReceived, "req").Request.SendREJ(cm.REJParams{Reason: 26, PrivateData: []byte("no")}))
	if rej := p.expect(second, cm.REJReceived, "no"); rej.Reason != 26 {
		t.Errorf("reason %d", rej.Reason)
	}

	// A listener that closes takes the requests that nobody has read.
	third := p.newID(p.vb0)
	must.Succeed(t, third.SendREQ(request(service, 22)))
	await(t, "the request arrive", func() bool { return strings.Count(p.story("vb1"), "state REQ_RCVD") == 2 })
	must.Succeed(t, p.listener.Close())
	if rej := p.expect(third, cm.REJReceived, ""); rej.Reason != mad.RejectConsumer {
		t.Errorf("from a closed listener: %v", rej.Reason)
	}
}

func TestIBCMListeners(t *testing.T) {
	p := newIBCMPair(t)
	for taken, want := range map[mad.ServiceID]error{
		service: syscall.EBUSY, cm.PortSpaceTCP.ServiceID(7471): syscall.EINVAL, cm.AssignServiceID + 5: syscall.EINVAL,
	} {
		if _, err := p.newID(p.vb1).Listen(taken); !errors.Is(err, want) {
			t.Errorf("listening on %#x: %v, want %v", uint64(taken), err, want)
		}
	}
	other, err := rdma.Join(limited(t), p.Socket())
	must.Succeed(t, err)
	device, err := other.Device(limited(t), "vb1")
	must.Succeed(t, err)
	_, err = p.newID(device).Listen(service + 1)
	must.Succeed(t, err)
	must.Succeed(t, other.Close())
	if _, err := p.newID(p.vb1).Listen(service + 1); err != nil {
		t.Errorf("after its listener's session ended: %v", err)
	}

	lookup := p.newID(p.vb1)
	assigned, err := lookup.Listen(cm.AssignServiceID)
	must.Succeed(t, err)
	must.Succeed(t, p.active.SendSIDRREQ(cm.SIDRREQParams{ServiceID: assigned, Path: toVB1(), Timeout: cm.DefaultSIDRTimeout, MaxCMRetries: 15}))
	must.Succeed(t, p.expect(lookup, cm.SIDRREQReceived, "").Request.SendSIDRREP(cm.SIDRREPParams{QPN: 77, QKey: 5, PrivateData: []byte("here")}))
	if rep := p.expect(p.active, cm.SIDRREPReceived, "here"); rep.Peer.QPN != 77 || rep.QKey != 5 {
		t.Errorf("the service is at QP %d with Q_Key %d", rep.Peer.QPN, rep.QKey)
	}
}

func TestIBCMNextEnds(t *testing.T) {
	p := newIBCMPair(t)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := p.listener.Next(cancelled); !errors.Is(err, context.Canceled) {
		t.Errorf("with its context cancelled: %v", err)
	}
	for _, c := range []struct {
		id  *rdma.CMID
		end func() error
	}{{p.listener, p.listener.Close}, {p.active, p.Close}} {
		ctx, ended := limited(t), make(chan error)
		go func() { _, err := c.id.Next(ctx); ended <- err }()
		must.Succeed(t, c.end())
		if err := <-ended; !errors.Is(err, rdma.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
}
