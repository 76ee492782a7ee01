package rdma_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func wantRejection(t *testing.T, err error, reason int) (private []byte) {
	t.Helper()
	refusal, ok := errors.AsType[*rdma.RejectError](err)
	if !ok || refusal.Reason != reason || !errors.Is(err, rdma.ErrRejected) {
		t.Fatalf("got %v, want rejection %d", err, reason)
	}
	return refusal.PrivateData
}

func TestParamsReachThePeer(t *testing.T) {
	r := newRig(t)
	l := r.listen(addr1)
	asked, answered := fill(make([]byte, 56), 1), fill(make([]byte, 196), 2)
	wantError(t, "57 bytes", r.dial(l.Addr()).Connect(r.ctx, rdma.Params{PrivateData: make([]byte, 57)}), syscall.EINVAL)

	client, server, connected := r.request(l, rdma.Params{PrivateData: asked, ReadDepth: 3})
	wantError(t, "197 bytes", server.Accept(r.ctx, rdma.Params{PrivateData: make([]byte, 197)}), syscall.EINVAL)
	must.Do(server.Accept(r.ctx, rdma.Params{PrivateData: answered}))
	must.Do(connected())
	wantBytes(t, "request", server.PrivateData(), asked)
	wantBytes(t, "acceptance", client.PrivateData(), answered)
	if client.LocalAddr() != server.RemoteAddr() || client.RemoteAddr() != l.Addr() || server.LocalAddr() != l.Addr() {
		t.Errorf("%v to %v is seen as %v to %v", client.LocalAddr(), client.RemoteAddr(), server.RemoteAddr(), server.LocalAddr())
	}
	for _, e := range []*rdma.Endpoint{client, server} {
		if attr := must.Get(e.QP().Query()); attr.State != ib.QPReadyToSend || attr.MaxReads != 3 || attr.MaxServedReads != 3 {
			t.Errorf("%v has %+v", e.LocalAddr(), attr)
		}
	}
}

func TestRejections(t *testing.T) {
	r := newRig(t)
	wantRejection(t, r.dial(netip.AddrPortFrom(addr1, 1)).Connect(r.ctx, rdma.Params{}), 8)

	l, why := r.listen(addr1), fill(make([]byte, 148), 1)
	client, server, connected := r.request(l, rdma.Params{})
	must.Do(client.QP().PostRecv(0))
	wantError(t, "149 bytes", server.Reject(make([]byte, 149)), syscall.EINVAL)
	must.Do(server.Reject(why))
	wantRejection(t, server.Err(), 28)
	wantBytes(t, "refusal", wantRejection(t, connected(), 28), why)
	wantError(t, "the refused end's receive", must.ErrorOf(client.QP().RecvCQ().Next(r.ctx)), ib.WCFlushed)

	_, server, connected = r.request(l, rdma.Params{})
	must.Do(server.Close())
	wantRejection(t, connected(), 28)
}

func TestClosingAListenerRefusesUnreadRequests(t *testing.T) {
	r := newRig(t)
	l := r.listen(addr1)
	client := r.dial(l.Addr())
	connected := background(func() error { return client.Connect(r.ctx, rdma.Params{}) })
	r.eventually("both cm_ids exist", func() bool { return len(r.actors(abi.KindCMID)) == 2 })
	must.Do(l.Close())
	wantRejection(t, connected(), 28)
}

func TestListenersCoverTheirAddresses(t *testing.T) {
	r := newRig(t)
	everywhere := r.listen(netip.IPv4Unspecified())
	for addr, devices := range map[netip.Addr][]string{addr0: {"vb0", "vb0"}, addr1: {"vb0", "vb1"}} {
		client := r.dial(netip.AddrPortFrom(addr, everywhere.Addr().Port()))
		connected := background(func() error { return client.Connect(r.ctx, rdma.Params{}) })
		server := must.Get(everywhere.Next(r.ctx))
		if got := []string{client.Device().Name(), server.Device().Name()}; !slices.Equal(got, devices) || server.LocalAddr().Addr() != addr {
			t.Errorf("a request for %v went over %v to %v", addr, got, server.LocalAddr())
		}
		must.Do(server.Close())
		wantRejection(t, connected(), 28)
	}

	one := r.listen(addr1)
	otherAddr := netip.AddrPortFrom(addr0, one.Addr().Port())
	wantRejection(t, r.dial(otherAddr).Connect(r.ctx, rdma.Params{}), 8)
	r.connectTo(must.Get(r.NewListener(r.ctx, otherAddr)))

	wantError(t, "the same address", must.ErrorOf(r.join().NewListener(r.ctx, one.Addr())), syscall.EADDRINUSE)
	wantError(t, "a foreign address", must.ErrorOf(r.NewListener(r.ctx, netip.MustParseAddrPort("127.0.0.9:1"))), syscall.EADDRNOTAVAIL)
	must.Do(one.Close())
	r.connectTo(must.Get(r.NewListener(r.ctx, one.Addr())))
}

func TestAnAddressOffTheWireIsUnreachable(t *testing.T) {
	r := newRig(t)
	_, err := r.Resolve(r.ctx, netip.Addr{}, netip.MustParseAddrPort("127.0.0.9:1"))
	wantError(t, "Resolve", err, rdma.ErrUnreachable)
	wantError(t, "Resolve", err, syscall.EHOSTUNREACH)
}

func TestEveryWayToEndFlushesBothEnds(t *testing.T) {
	r := newRig(t)
	for name, end := range map[string]func(client, server *rdma.Endpoint) error{
		"client": func(client, _ *rdma.Endpoint) error { return client.Disconnect(r.ctx) },
		"server": func(_, server *rdma.Endpoint) error { return server.Disconnect(r.ctx) },
		"both": func(client, server *rdma.Endpoint) error {
			other := background(func() error { return client.Disconnect(r.ctx) })
			return errors.Join(server.Disconnect(r.ctx), other())
		},
	} {
		for range 5 {
			client, server := r.connect()
			must.Do(errors.Join(client.QP().PostRecv(0), server.QP().PostRecv(0), client.Err(), server.Err()))
			must.Do(end(client, server))
			for _, e := range []*rdma.Endpoint{client, server} {
				<-e.Done()
				wantError(t, name, e.Err(), rdma.ErrDisconnected)
				if out := make([]rdma.Completion, 2); must.Get(e.QP().RecvCQ().Poll(out)) != 1 || out[0].Status != ib.WCFlushed {
					t.Errorf("%s: once done, the queue holds %+v", name, out)
				}
				must.Do(errors.Join(e.Disconnect(r.ctx), e.Close()))
			}
		}
	}
}

func TestAPeerThatLeavesDisconnects(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	must.Do(client.Close())
	<-server.Done()
	wantError(t, "after Close", server.Err(), rdma.ErrDisconnected)

	guest := r.join()
	_, server = guest.connectTo(r.listen(addr1))
	must.Do(guest.Close())
	<-server.Done()
	wantError(t, "after its session's Close", server.Err(), rdma.ErrDisconnected)
}

func TestCallsOutOfOrder(t *testing.T) {
	r := newRig(t)
	l := r.listen(addr1)
	bare := must.Get(r.Resolve(r.ctx, addr0, l.Addr()))
	_, unanswered, connected := r.request(l, rdma.Params{})
	for what, err := range map[string]error{
		"Connect without a QP":      bare.Connect(r.ctx, rdma.Params{}),
		"Disconnect before Connect": bare.Disconnect(r.ctx),
		"Reject without a request":  bare.Reject(nil),
		"a UD queue pair":           must.ErrorOf(bare.NewQP(ud)),
		"a second queue pair":       must.ErrorOf(unanswered.NewQP(rc)),
		"Disconnect before Accept":  unanswered.Disconnect(r.ctx),
	} {
		wantError(t, what, err, syscall.EINVAL)
	}
	must.Do(unanswered.Accept(r.ctx, rdma.Params{}))
	must.Do(connected())
}

func TestCancellingEndsEveryWait(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.ctx)
	idle, unread, d := r.listen(addr1), r.listen(addr1), r.device("vb0")
	client := r.dial(unread.Addr())
	waits := map[string]func() error{
		"Listener.Next":        background(func() error { return must.ErrorOf(idle.Next(ctx)) }),
		"second Listener.Next": background(func() error { return must.ErrorOf(idle.Next(ctx)) }),
		"CQ.Next":              background(func() error { return must.ErrorOf(client.QP().SendCQ().Next(ctx)) }),
		"NextEvent":            background(func() error { return must.ErrorOf(d.NextEvent(ctx)) }),
		"Connect":              background(func() error { return client.Connect(ctx, rdma.Params{}) }),
	}
	r.eventually("the request arrives", func() bool { return len(r.actors(abi.KindCMID)) == 2 })
	cancel()
	for what, wait := range waits {
		wantError(t, what, wait(), context.Canceled)
	}
	wantError(t, "Status", must.ErrorOf(r.Status(ctx)), context.Canceled)
	wantError(t, "Join", must.ErrorOf(rdma.Join(ctx, r.Socket())), context.Canceled)
	r.connectTo(idle)
}
