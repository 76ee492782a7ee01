package rdma_test

import (
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

const qkey ib.QKey = 0x1234

func addressOf(d *rdma.Device) ib.Address {
	return ib.Address{DGID: d.Attr().Port(1).GIDs[1], SGIDIndex: 1, HopLimit: 64, Global: true, Port: 1}
}

// handMade is two queue pairs, on vb0 and vb1, that no connection manager knows.
type handMade struct {
	a, b             *rdma.QP
	deviceA, deviceB *rdma.Device
}

func (r *rig) handMade(a, b rdma.QPConfig, rnrRetry uint8) handMade {
	h := handMade{deviceA: r.device("vb0"), deviceB: r.device("vb1")}
	h.a, h.b = must.Get(h.deviceA.NewQP(a)), must.Get(h.deviceB.NewQP(b))
	bringUp(h.a, a.Type, h.b.Number(), addressOf(h.deviceB), rnrRetry)
	bringUp(h.b, b.Type, h.a.Number(), addressOf(h.deviceA), rnrRetry)
	return h
}

func bringUp(qp *rdma.QP, kind ib.QPType, peer ib.QPN, address ib.Address, rnrRetry uint8) {
	// The first PSN is just short of wrapping.
	attr := ib.QPAttr{
		Port: 1, Access: allAccess, QKey: qkey, Address: address, PathMTU: ib.MTU1024, DestQPN: peer, SendPSN: 0xFFFFFE, RecvPSN: 0xFFFFFE,
		MaxReads: 4, MaxServedReads: 4, MinRNRTimer: 1, Timeout: 8, RetryCount: 2, RNRRetry: rnrRetry,
	}
	init, rtr, rts := ib.AttrPKeyIndex|ib.AttrPort, ib.QPAttrMask(0), ib.AttrSendPSN
	if kind == ib.UD {
		init |= ib.AttrQKey
	} else {
		init, rtr = init|ib.AttrAccess, ib.AttrAddress|ib.AttrPathMTU|ib.AttrDestQPN|ib.AttrRecvPSN
	}
	if kind == ib.RC {
		rtr, rts = rtr|ib.AttrMaxServedReads|ib.AttrMinRNRTimer, rts|ib.AttrTimeout|ib.AttrRetryCount|ib.AttrRNRRetry|ib.AttrMaxReads
	}
	for _, mask := range []ib.QPAttrMask{init, rtr, rts} {
		attr.State++
		must.Do(qp.Modify(attr, mask|ib.AttrState))
	}
}

var rc, uc, ud = rdma.QPConfig{Type: ib.RC}, rdma.QPConfig{Type: ib.UC}, rdma.QPConfig{Type: ib.UD}

func TestUnreliableConnection(t *testing.T) {
	const size = 100_000
	r := newRig(t)
	h := r.handMade(uc, uc, 0)
	from, to := private(h.deviceA, size), private(h.deviceB, size)
	// With no receive posted, this one is lost and its sender is none the wiser.
	must.Get(r.run(h.a, rdma.Work{Op: ib.WRSend, Local: span(from, 0, 10)}))
	for _, op := range []ib.WROpcode{ib.WRSend, ib.WRWriteImm} {
		fill(from.Bytes(), uint64(op))
		must.Do(h.b.PostRecv(0, to.Span(0, size)))
		must.Get(r.run(h.a, rdma.Work{Op: op, Local: span(from, 0, size), Remote: to.Remote(0)}))
		wantBytes(t, op.String(), to.Bytes()[:must.Get(h.b.RecvCQ().Next(r.ctx)).Bytes], from.Bytes())
	}
	wantError(t, "READ", must.ErrorOf(r.run(h.a, rdma.Work{Op: ib.WRRead, Local: span(from, 0, 8), Remote: to.Remote(0)})), ib.WCLocalQPError)
}

func TestDatagrams(t *testing.T) {
	const header = 40
	r := newRig(t)
	h := r.handMade(ud, ud, 0)
	address, to := must.Get(h.deviceA.NewAddress(addressOf(h.deviceB))), shared(h.deviceB, 100)
	send := func(text string, key ib.QKey) rdma.Work {
		return rdma.Work{Op: ib.WRSend, Inline: []byte(text), To: rdma.Destination{Address: address, QP: h.b.Number(), QKey: key}}
	}
	must.Do(h.b.PostRecv(0, to.Span(0, 100)))
	must.Get(r.run(h.a, send("wrong key", qkey+1)))
	must.Get(r.run(h.a, send("datagram", qkey)))
	c := must.Get(h.b.RecvCQ().Next(r.ctx))
	if c.SourceQP != h.a.Number() || c.Flags&ib.WCWithGRH == 0 {
		t.Errorf("received %+v", c)
	}
	wantBytes(t, "payload", to.Bytes()[header:c.Bytes], []byte("datagram"))
	wantBytes(t, "source address", to.Bytes()[header-8:header-4], addr0.AsSlice())

	wantError(t, "another device's address", h.b.Post(send("x", qkey)), syscall.EINVAL)
	must.Do(address.Close())
	wantError(t, "a closed address", h.a.Post(send("x", qkey)), syscall.EINVAL)
	wantError(t, "second Close", address.Close(), rdma.ErrClosed)
	wantError(t, "an address with no GID", must.ErrorOf(h.deviceA.NewAddress(ib.Address{Port: 1})), syscall.EINVAL)
}

func TestRetries(t *testing.T) {
	r := newRig(t)
	send := rdma.Work{Op: ib.WRSend}
	patient := r.handMade(rc, rc, ib.RetryForever)
	must.Do(patient.a.Post(send))
	r.eventually("more RNR NAKs than any count allows", func() bool { return r.counter("vb1/port/1", "tx_rnr_naks") > 8 })
	must.Do(patient.b.PostRecv(0))
	must.Get(patient.a.SendCQ().Next(r.ctx))

	wantError(t, "no receive", must.ErrorOf(r.run(r.handMade(rc, rc, 2).a, send)), ib.WCRNRRetryExceeded)
	must.Do(patient.b.Close())
	wantError(t, "no peer", must.ErrorOf(r.run(patient.a, send)), ib.WCRetryExceeded)
}

func TestBadWorkGetsLinuxStatuses(t *testing.T) {
	r := newRig(t)
	local, remote := shared(r.device("vb0"), 64), shared(r.device("vb1"), 64)
	readOnly, remoteReadOnly := must.Get(r.device("vb0").Alloc(64, 0)), must.Get(r.device("vb1").Alloc(64, ib.AccessRemoteRead))
	gone := shared(r.device("vb1"), 64)
	must.Do(gone.Close())
	eight, wrongKey := span(local, 0, 8), span(local, 0, 8)
	wrongKey[0].Key ^= 1
	for name, c := range map[string]struct {
		work rdma.Work
		want ib.WCStatus
	}{
		"wrong L_Key":          {rdma.Work{Op: ib.WRWrite, Local: wrongKey, Remote: remote.Remote(0)}, ib.WCLocalProtectionError},
		"local bounds":         {rdma.Work{Op: ib.WRWrite, Local: span(local, 60, 8), Remote: remote.Remote(0)}, ib.WCLocalProtectionError},
		"READ into read-only":  {rdma.Work{Op: ib.WRRead, Local: span(readOnly, 0, 8), Remote: remote.Remote(0)}, ib.WCLocalProtectionError},
		"closed region":        {rdma.Work{Op: ib.WRWrite, Local: eight, Remote: gone.Remote(0)}, ib.WCRemoteAccessError},
		"WRITE past the end":   {rdma.Work{Op: ib.WRWrite, Local: eight, Remote: remote.Remote(57)}, ib.WCRemoteAccessError},
		"READ before start":    {rdma.Work{Op: ib.WRRead, Local: eight, Remote: remote.Remote(-1)}, ib.WCRemoteAccessError},
		"WRITE with no right":  {rdma.Work{Op: ib.WRWrite, Local: eight, Remote: remoteReadOnly.Remote(0)}, ib.WCRemoteAccessError},
		"atomic with no right": {rdma.Work{Op: ib.WRFetchAdd, Local: eight, Remote: remoteReadOnly.Remote(0)}, ib.WCRemoteAccessError},
		"misaligned atomic":    {rdma.Work{Op: ib.WRFetchAdd, Local: eight, Remote: remote.Remote(4)}, ib.WCRemoteInvalidRequest},
	} {
		h := r.handMade(rc, rc, 0)
		fill(local.Bytes(), 1)
		c.work.Unsignaled = true
		wantError(t, name, must.ErrorOf(r.run(h.a, c.work)), c.want)
		wantError(t, name+", then a send", must.ErrorOf(r.run(h.a, rdma.Work{Op: ib.WRSend})), ib.WCFlushed)
		must.Do(h.a.PostRecv(0))
		wantError(t, name+", then a receive", must.ErrorOf(h.a.RecvCQ().Next(r.ctx)), ib.WCFlushed)
		wantBytes(t, name, remote.Bytes(), make([]byte, 64))
	}
}

func TestAsyncEvents(t *testing.T) {
	r := newRig(t)
	wantEvent := func(d *rdma.Device, want rdma.Event) {
		t.Helper()
		if got := must.Get(d.NextEvent(r.ctx)); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	small := must.Get(r.device("vb0").NewCQ(1))
	h := r.handMade(rdma.QPConfig{Type: ib.RC, SendCQ: small}, rc, 0)
	must.Do(h.a.Post(rdma.Work{ID: 1, Op: ib.WRWrite}))
	must.Do(h.a.Post(rdma.Work{ID: 2, Op: ib.WRWrite}))
	wantEvent(h.deviceA, rdma.Event{Type: ib.EventCQError, CQ: small})
	out := make([]rdma.Completion, 4)
	if n := must.Get(small.Poll(out)); n != 1 || out[0].ID != 1 {
		t.Errorf("the overrun queue holds %+v", out[:n])
	}

	must.Do(h.a.Post(rdma.Work{Op: ib.WRWrite, Inline: []byte{1}}))
	wantEvent(h.deviceB, rdma.Event{Type: ib.EventQPAccessError, QP: h.b})
	if state := must.Get(h.b.Query()).State; state != ib.QPError {
		t.Errorf("the responder is in %v", state)
	}
}

func TestMistakesAreRefusedAtOnce(t *testing.T) {
	r := newRig(t)
	d := r.device("vb0")
	fresh, h := must.Get(d.NewQP(rc)), r.handMade(rc, rc, 0)
	for what, err := range map[string]error{
		"send in RESET":       fresh.Post(rdma.Work{Op: ib.WRSend}),
		"receive in RESET":    fresh.PostRecv(0),
		"RESET to RTS":        fresh.Modify(ib.QPAttr{State: ib.QPReadyToSend}, ib.AttrState),
		"long list":           h.a.Post(rdma.Work{Local: make([]ib.SGE, h.a.Cap().SendSGEs+1)}),
		"long receive list":   h.a.PostRecv(0, make([]ib.SGE, h.a.Cap().RecvSGEs+1)...),
		"long inline":         h.a.Post(rdma.Work{Inline: make([]byte, h.a.Cap().InlineBytes+1)}),
		"list and inline":     h.a.Post(rdma.Work{Inline: []byte{1}, Local: make([]ib.SGE, 1)}),
		"empty Alloc":         must.ErrorOf(d.Alloc(0, 0)),
		"empty Register":      must.ErrorOf(d.Register(nil, 0)),
		"remote write only":   must.ErrorOf(d.Alloc(8, ib.AccessRemoteWrite)),
		"empty CQ":            must.ErrorOf(d.NewCQ(0)),
		"huge QP":             must.ErrorOf(d.NewQP(rdma.QPConfig{Cap: ib.QPCap{SendWRs: 1 << 31}})),
		"another device's CQ": must.ErrorOf(d.NewQP(rdma.QPConfig{SendCQ: h.b.SendCQ()})),
	} {
		wantError(t, what, err, syscall.EINVAL)
	}
	wantError(t, "closing a CQ in use", h.a.SendCQ().Close(), syscall.EBUSY)

	closed := must.Get(d.NewCQ(1))
	must.Do(closed.Close())
	must.Get(d.NewCQ(1))
	wantError(t, "a closed CQ whose handle is reused", must.ErrorOf(d.NewQP(rdma.QPConfig{SendCQ: closed})), rdma.ErrClosed)

	for range h.a.Cap().RecvWRs {
		must.Do(h.a.PostRecv(0))
	}
	wantError(t, "one receive too many", h.a.PostRecv(0), rdma.ErrQueueFull)
}
