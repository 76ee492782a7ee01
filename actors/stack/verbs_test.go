package stack_test

import (
	"io"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

var guard [1]byte

// verbs is an open context on vb0.
type verbs struct {
	wire
	memory          []byte
	doorbell, async *os.File
	pd              abi.Handle
}

var openVB0 = abi.RequestHeader{Op: abi.OpOpenVerbs, Arg: uint64(uintptr(unsafe.Pointer(&guard)))}

func openVerbs(t *testing.T, s *stack.Stack) *verbs {
	v := &verbs{wire: dial(t, s)}
	self := must.Get(os.OpenFile("/proc/self/mem", os.O_RDWR, 0))
	defer self.Close()
	files := must.Get(v.frame(openVB0, nil, self)).files
	v.memory, v.doorbell = must.Get(fdpass.Map(files[0], queue.ContextBytes)), files[1]
	t.Cleanup(func() { must.Do(unix.Munmap(v.memory)) })
	wantError(t, "a command before GetContext", must.ErrorOf(v.do(&abi.AllocPD{})), syscall.EINVAL)
	v.async = must.Get(v.do(&abi.GetContext{})).files[0]
	v.pd = decode[abi.HandleResponse](v.do(&abi.AllocPD{})).Handle
	return v
}

func (v *verbs) do(c abi.Command) (reply, error) { return v.doWith(c, 0) }

func (v *verbs) doWith(c abi.Command, arg abi.Handle) (reply, error) {
	return v.frame(abi.RequestHeader{Op: abi.OpWrite, Arg: uint64(arg)}, abi.EncodeVerb(c))
}

func (v *verbs) createCQ(userHandle uint64, entries uint32, channel abi.Handle) abi.Handle {
	return decode[abi.CQResponse](v.doWith(&abi.CreateCQ{UserHandle: userHandle, Entries: entries}, channel)).CQ
}

type queuePair struct {
	*verbs
	handle   abi.Handle
	sends    queue.SendRing
	receives queue.RecvRing
}

// createQP returns a datagram queue pair in RTS.
func (v *verbs) createQP(userHandle uint64, cq abi.Handle) *queuePair {
	capacity := ib.QPCap{SendWRs: 15, RecvWRs: 15}
	made := decode[abi.CreateQPResponse](v.do(&abi.CreateQP{UserHandle: userHandle, PD: v.pd, SendCQ: cq, RecvCQ: cq, Cap: capacity, Type: ib.UD}))
	send, recv := queue.SendShape(capacity), queue.RecvShape(capacity)
	send.Offset, recv.Offset = made.SendRing.Offset, made.RecvRing.Offset
	qp := &queuePair{v, made.QP, must.Get(queue.OpenSend(v.memory, send)), must.Get(queue.OpenRecv(v.memory, recv))}
	qp.restart()
	return qp
}

func (qp *queuePair) modify(state ib.QPState, mask ib.QPAttrMask) {
	must.Get(qp.do(abi.ModifyQPOf(qp.handle, &ib.QPAttr{State: state, Port: 1, NotifyDrained: true}, mask|ib.AttrState)))
}

func (qp *queuePair) restart() {
	qp.modify(ib.QPReset, 0)
	qp.modify(ib.QPInit, ib.AttrPKeyIndex|ib.AttrPort|ib.AttrQKey)
	qp.modify(ib.QPReadyToReceive, 0)
	qp.modify(ib.QPReadyToSend, ib.AttrSendPSN)
}

// complete causes one completion, and any event that is due, before it returns.
func (qp *queuePair) complete() {
	at, _ := qp.receives.Producer()
	qp.receives.Write(at, &queue.RecvWR{})
	qp.receives.SetProducer(qp.receives.Next(at))
	qp.modify(ib.QPError, 0)
	qp.restart()
}

func (qp *queuePair) raiseDrained() {
	qp.modify(ib.QPSendDrain, ib.AttrNotifyDrained)
	qp.modify(ib.QPReadyToSend, 0)
}

// userHandles reads the first eight bytes of up to limit queued records.
func userHandles(f *os.File, limit int) (all []uint64) {
	for record := make([]byte, 16); len(all) < limit && readable(f, 0); {
		must.Get(f.Read(record))
		all = append(all, abi.UserHandleOf(record[:8]))
	}
	return all
}

func TestMalformedFramesFailOnlyThemselves(t *testing.T) {
	s := start(t, nil)
	v := openVerbs(t, s)
	write, query := abi.RequestHeader{Op: abi.OpWrite}, abi.EncodeVerb(&abi.QueryDevice{})
	unknown := slices.Concat([]byte{200}, query[1:])
	for what, c := range map[string]struct {
		err  error
		want syscall.Errno
	}{
		"short header":   {must.ErrorOf(v.raw([]byte{1})), syscall.EINVAL},
		"wrong version":  {must.ErrorOf(v.raw(abi.Append(nil, abi.RequestHeader{Version: abi.Version + 1}))), syscall.EPROTO},
		"too long":       {must.ErrorOf(v.frame(write, make([]byte, abi.MaxFrame))), syscall.EINVAL},
		"unknown op":     {must.ErrorOf(v.frame(abi.RequestHeader{Op: 99}, nil)), syscall.EINVAL},
		"second open":    {must.ErrorOf(v.frame(openVB0, nil)), syscall.EINVAL},
		"no command":     {must.ErrorOf(v.frame(write, nil)), syscall.EINVAL},
		"cut command":    {must.ErrorOf(v.frame(write, query[:12])), syscall.EINVAL},
		"unknown verb":   {must.ErrorOf(v.frame(write, unknown)), syscall.EOPNOTSUPP},
		"two files":      {must.ErrorOf(v.frame(write, query, v.async, v.async)), syscall.EINVAL},
		"no such device": {must.ErrorOf(dial(t, s).frame(abi.RequestHeader{Op: abi.OpOpenVerbs, File: 9}, nil)), syscall.ENODEV},
		"no guard":       {must.ErrorOf(dial(t, s).frame(abi.RequestHeader{Op: abi.OpOpenVerbs}, nil)), syscall.EPERM},
		"bad query":      {must.ErrorOf(dial(t, s).frame(abi.RequestHeader{Op: abi.OpControl}, []byte("{"))), syscall.EINVAL},
		"first frame":    {must.ErrorOf(dial(t, s).raw(make([]byte, abi.HeaderLen))), syscall.EPROTO},
	} {
		wantError(t, what, c.err, c.want)
	}
	must.Get(v.do(&abi.QueryDevice{}))
}

func TestVerbsFailWithLinuxErrnos(t *testing.T) {
	s := start(t, nil)
	v := openVerbs(t, s)
	channel := must.Get(v.do(&abi.CreateChannel{})).File
	cq := v.createCQ(1, 1, channel)
	qp := v.createQP(2, cq)
	limits := decode[abi.DeviceResponse](v.do(&abi.QueryDevice{}))
	qpWith := func(kind ib.QPType, c ib.QPCap) abi.Command {
		return &abi.CreateQP{PD: v.pd, SendCQ: cq, RecvCQ: cq, Type: kind, Cap: c}
	}
	for want, commands := range map[syscall.Errno][]abi.Command{
		syscall.ENOENT: {&abi.DeallocPD{PD: 9}, &abi.DeregMR{MR: 9}, &abi.DestroyAH{}, &abi.DestroyCQ{CQ: 9}, &abi.DestroyQP{QP: 1 << 31}},
		syscall.EBUSY:  {&abi.DeallocPD{PD: v.pd}, &abi.DestroyCQ{CQ: cq}},
		syscall.EBADF:  {&abi.CreateCQ{Entries: 1}},
		syscall.EINVAL: {
			&abi.GetContext{}, &abi.QueryPort{Port: 2}, &abi.QueryQP{QP: 9}, &abi.ModifyQP{QP: 9}, &abi.CreateAH{PD: 9},
			&abi.RegMR{PD: 9, Length: 1}, &abi.RegMR{PD: v.pd}, &abi.RegMR{PD: v.pd, Length: 1, IOVA: 1}, &abi.RegMR{PD: v.pd, Length: 1, Access: 1 << 15},
			&abi.CreateCQ{ChannelFD: -1}, &abi.CreateCQ{ChannelFD: -1, Entries: limits.MaxCQEntries + 1}, &abi.CreateCQ{ChannelFD: -1, Entries: 1, Vector: uint32(max(runtime.NumCPU(), 2))},
			&abi.CreateQP{PD: v.pd, SendCQ: cq, RecvCQ: 9, Type: ib.RC}, qpWith(ib.RC, ib.QPCap{RecvWRs: limits.MaxWRs + 1}),
			qpWith(ib.RC, ib.QPCap{SendSGEs: limits.MaxSGEs + 1}), qpWith(ib.RC, ib.QPCap{InlineBytes: 1 << 30}),
			abi.ModifyQPOf(qp.handle, &ib.QPAttr{State: ib.QPInit}, ib.AttrState),
		},
		syscall.EOPNOTSUPP: {qpWith(9, ib.QPCap{})},
	} {
		for i, command := range commands {
			if _, err := v.do(command); err == nil {
				t.Errorf("%s (%d of %v) succeeded", abi.Name(command), i, want)
			} else {
				wantError(t, abi.Name(command), err, want)
			}
		}
	}
	closeChannel := abi.RequestHeader{Op: abi.OpCloseChannel, File: channel}
	wantError(t, "a channel in use", must.ErrorOf(v.frame(closeChannel, nil)), syscall.EBUSY)
	wantError(t, "unusable pages", must.ErrorOf(v.doWith(&abi.RegMR{PD: v.pd, Length: 1}, 1)), syscall.EFAULT)
	wantError(t, "another context's QP", must.ErrorOf(openVerbs(t, s).do(&abi.DestroyQP{QP: qp.handle})), syscall.ENOENT)

	// No refusal may have left anything in use.
	largest := decode[abi.CreateQPResponse](v.do(qpWith(ib.RC, ib.QPCap{SendWRs: limits.MaxWRs, SendSGEs: limits.MaxSGEs})))
	for _, command := range []abi.Command{&abi.DestroyQP{QP: largest.QP}, &abi.DestroyQP{QP: qp.handle}, &abi.DestroyCQ{CQ: cq}, &abi.DeallocPD{PD: v.pd}} {
		must.Get(v.do(command))
	}
	must.Get(v.frame(closeChannel, nil))
}

func TestAContextsQueueMemoryIsBounded(t *testing.T) {
	v := openVerbs(t, start(t, nil))
	largest := &abi.CreateCQ{ChannelFD: -1, Entries: decode[abi.DeviceResponse](v.do(&abi.QueryDevice{})).MaxCQEntries}
	for range (queue.ContextBytes - queue.ControlBytes) / queue.CompletionShape(largest.Entries).Extent() {
		must.Get(v.do(largest))
	}
	wantError(t, "one more", must.ErrorOf(v.do(largest)), syscall.ENOMEM)
	must.Get(v.do(&abi.DestroyCQ{CQ: 1}))
	must.Get(v.do(largest))
}

func TestDestroyingCountsOnlyEventsThatWereRead(t *testing.T) {
	const cqA, cqB, qpA, qpB = 0xA, 0xB, 0xA0, 0xB0
	v := openVerbs(t, start(t, nil))
	made := must.Get(v.do(&abi.CreateChannel{}))
	channel, control := made.files[0], queue.OpenControl(v.memory)
	cqs := []abi.Handle{v.createCQ(cqA, 3, made.File), v.createCQ(cqB, 3, made.File)}
	qps := []*queuePair{v.createQP(qpA, cqs[0]), v.createQP(qpB, cqs[1])}
	for range 3 {
		for i, qp := range qps {
			control.Arm(queue.Slot(cqs[i]), queue.ArmAll)
			qp.complete()
			qp.raiseDrained()
		}
	}
	qps[0].complete()
	qps[1].complete()
	wantCookies := func(f *os.File, limit int, want ...uint64) {
		t.Helper()
		if got := userHandles(f, limit); !slices.Equal(got, want) {
			t.Errorf("read %x, want %x", got, want)
		}
	}
	wantCookies(channel, 3, cqA, cqB, cqA)
	wantCookies(v.async, 1, qpA)

	destroy := func(i int, wantQP uint32, wantCQ abi.DestroyCQResponse) {
		t.Helper()
		gotQP := decode[abi.EventsResponse](v.do(&abi.DestroyQP{QP: qps[i].handle})).Events
		if gotCQ := decode[abi.DestroyCQResponse](v.do(&abi.DestroyCQ{CQ: cqs[i]})); gotQP != wantQP || gotCQ != wantCQ {
			t.Errorf("counted %d and %+v, want %d and %+v", gotQP, gotCQ, wantQP, wantCQ)
		}
	}
	destroy(0, 1, abi.DestroyCQResponse{CompletionEvents: 2})
	wantCookies(channel, 9, cqB, cqB)
	wantCookies(v.async, 9, qpB, qpB, qpB, cqB)
	destroy(1, 3, abi.DestroyCQResponse{CompletionEvents: 3, AsyncEvents: 1})
}

func TestAScribbledQueueHarmsNoOtherClient(t *testing.T) {
	s := start(t, nil)
	bad, good := openVerbs(t, s), openVerbs(t, s)
	var qps []*queuePair
	for _, v := range []*verbs{bad, good} {
		qps = append(qps, v.createQP(7, v.createCQ(8, 8, must.Get(v.do(&abi.CreateChannel{})).File)))
	}
	copy(bad.memory, slices.Repeat([]byte{0xFF}, queue.ControlBytes+3*queue.Align))
	must.Get(bad.doorbell.Write([]byte{1, 0, 0, 0, 0, 0, 0, 0}))
	awaitReadable(t, bad.async)
	for i, want := range []ib.QPState{ib.QPError, ib.QPReadyToSend} {
		if response := decode[abi.QPResponse](qps[i].do(&abi.QueryQP{QP: qps[i].handle})); response.Attr().State != want {
			t.Errorf("queue pair %d is in %v", i, response.Attr().State)
		}
	}
}

func TestClosingTheStackFlushesWorkAndHangsUp(t *testing.T) {
	s := start(t, nil)
	v := openVerbs(t, s)
	qp := v.createQP(1, v.createCQ(2, 1, must.Get(v.do(&abi.CreateChannel{})).File))
	qp.receives.SetProducer(1)
	must.Do(s.Close())
	<-s.Done()
	if consumed, _ := qp.receives.Consumer(); consumed != 1 {
		t.Error("the receive is still pending")
	}
	wantError(t, "the event descriptor", must.ErrorOf(v.async.Read(make([]byte, 16))), io.EOF)
}
