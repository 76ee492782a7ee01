package adapter_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/drivers/roce"
	"github.com/verbena-rdma/verbena/plugins"
)

// exchange moves fresh bytes by SEND, WRITE and READ, and checks them.
func exchange(one, two *program, near, far buffer) {
	one.t.Helper()
	for _, op := range []ib.WROpcode{ib.WRSend, ib.WRWrite, ib.WRRead} {
		fill(near.bytes)
		if op == ib.WRSend {
			two.postRecv(far)
		}
		one.post(op, near, far)
		if one.complete(ib.WCSuccess); op == ib.WRSend {
			two.complete(ib.WCSuccess)
		}
		if !bytes.Equal(near.bytes, far.bytes) {
			one.t.Fatalf("%v of %d bytes is wrong", op, len(near.bytes))
		}
	}
}

func TestTheDataPathAllocatesNothing(t *testing.T) {
	for _, mapped := range []bool{true, false} {
		for _, size := range []int{8, 600_000} {
			t.Run(fmt.Sprintf("mapped=%v,size=%d", mapped, size), func(t *testing.T) {
				one, two := newBench(t, roce.New()).pair()
				near, far := one.register(size, mapped), two.register(size, mapped)
				result, word := one.register(8, mapped), two.register(8, mapped)
				round := func() {
					two.arm()
					two.postRecv(far)
					one.post(ib.WRSend, near, far)
					one.post(ib.WRWrite, near, far)
					one.post(ib.WRRead, near, far)
					one.post(ib.WRFetchAdd, result, word)
					two.notice()
					two.complete(ib.WCSuccess)
					for range 4 {
						one.complete(ib.WCSuccess)
					}
				}
				// The count is the whole process's, and the runtime allocates when it
				// starts a thread. A cost per message would be in every batch.
				const batches, rounds = 20, 70
				var before, after runtime.MemStats
				for range batches {
					runtime.ReadMemStats(&before)
					for range rounds {
						round()
					}
					if runtime.ReadMemStats(&after); after.Mallocs == before.Mallocs {
						return
					}
				}
				t.Errorf("%d allocations in %d rounds", after.Mallocs-before.Mallocs, rounds)
			})
		}
	}
}

func descriptors() int { return len(must.Get(os.ReadDir("/proc/self/fd"))) }

func TestEveryCommandCanBeRepeated(t *testing.T) {
	b := newBench(t, roce.New())
	b.twice = true
	one, two := b.pair()
	id, near, far := one.open.Context, one.register(5000, true), two.register(5000, false)
	one.arm()
	exchange(one, two, near, far)

	before := descriptors()
	b.do(one.open)
	b.do(one.createQP)
	b.do(plugins.Resume{})
	exchange(one, two, near, far)
	if state := b.do(plugins.QueryQP{Context: id, QP: queuePair}).Attr.State; state != ib.QPReadyToSend || descriptors() != before {
		t.Errorf("the QP is in %v, and %d descriptors were gained", state, descriptors()-before)
	}

	b.do(plugins.CreateAH{Context: id, PD: 1, AH: 1, Address: ib.Address{DGID: ib.GIDOf(addressOf(2)), Global: true, Port: 1}})
	b.do(plugins.DestroyAH{Context: id, AH: 1})
	b.do(plugins.DeregisterMR{Context: id, Key: near.sge.Key})
	b.do(plugins.DestroyQP{Context: id, QP: queuePair})
	if sent := b.do(plugins.DestroyCQ{Context: id, CQ: completions}).EventsSent; sent != 1 {
		t.Errorf("%d events were sent, want 1", sent)
	}
	b.do(plugins.CloseChannel{Context: id, Channel: channel})
	b.do(plugins.CloseContext{Context: id})
	must.Do(errors.Join(b.driver.RemoveDevice(1), b.driver.RemoveDevice(1)))
}

func TestBadCommandsFailAndKeepNoFiles(t *testing.T) {
	b := newBench(t, roce.New())
	one, two := b.pair()
	id := one.open.Context
	noDevice, unreachable, unsealed := one.open, one.open, one.open
	noDevice.Context, noDevice.Device = 9, 9
	unreachable.Context, unreachable.Guard = 9, 0
	unsealed.Context, unsealed.Queues = 9, one.notices
	takenQPN, noCQ, outside := one.createQP, one.createQP, one.createQP
	takenQPN.QP = 2
	noCQ.QP, noCQ.QPN, noCQ.RecvCQ = 2, 99, 9
	outside.QP, outside.QPN, outside.SendRing.Offset = 2, 99, queue.ContextBytes
	before := descriptors()
	for _, c := range []struct {
		command plugins.Command
		want    syscall.Errno
	}{
		{noDevice, syscall.ENODEV},
		{unreachable, syscall.EPERM},
		{unsealed, syscall.EINVAL},
		{takenQPN, syscall.EINVAL},
		{noCQ, syscall.EINVAL},
		{outside, syscall.EINVAL},
		{plugins.OpenChannel{Context: 9, Events: one.notices}, syscall.EIO},
		{plugins.RegisterMR{Context: 9, Backing: one.open.Queues}, syscall.EIO},
		{plugins.RegisterMR{Context: id, Addr: 1<<64 - 1, Length: 2}, syscall.EINVAL},
		{plugins.RegisterMR{Context: id, Length: queue.ContextBytes + 1, Backing: one.open.Queues}, syscall.EINVAL},
		{plugins.CreateCQ{Context: id, CQ: 2, Channel: 9}, syscall.EINVAL},
		{plugins.CreateCQ{Context: id, CQ: queue.MaxSlots}, syscall.EINVAL},
		{plugins.ModifyQP{Context: id, QP: 9}, syscall.EINVAL},
		{plugins.QueryQP{Context: id, QP: 9}, syscall.EINVAL},
		{nil, syscall.EOPNOTSUPP},
	} {
		if _, err := b.try(c.command); !errors.Is(err, c.want) {
			t.Errorf("%T%+v: got %v, want %v", c.command, c.command, err, c.want)
		}
	}
	if gained := descriptors() - before; gained != 0 {
		t.Errorf("%d descriptors were gained", gained)
	}
	exchange(one, two, one.register(8, false), two.register(8, false))
}

func TestTheMemoryFileServesWhenThePIDDoesNot(t *testing.T) {
	b := newBench(t, roce.New())
	one, two := b.pair(func(open *plugins.OpenContext) {
		// This is how a program in another PID namespace appears.
		open.PID, open.Memory = 0, b.keep(must.Get(os.OpenFile("/proc/self/mem", os.O_RDWR, 0)))
	})
	exchange(one, two, one.register(300_000, false), two.register(300_000, false))
}

func TestNothingIsCopiedWithoutTheGuard(t *testing.T) {
	one, two := newBench(t, roce.New()).pair()
	near, far := one.register(64, false), two.register(64, false)
	fill(near.bytes)
	must.Do(unix.Mprotect(two.guard, unix.PROT_NONE))
	one.post(ib.WRWrite, near, far)
	one.complete(ib.WCRetryExceeded) // The process that opened the context is taken to have ended.
	if !bytes.Equal(far.bytes, make([]byte, 64)) {
		t.Error("the WRITE reached a process that lacks the guard")
	}
}

func TestAFullChannelLosesNoEvent(t *testing.T) {
	const events = 100
	b := newBench(t, roce.New())
	one, _ := b.pair()
	raise := func() {
		for range events {
			one.arm()
			one.post(ib.WRWrite, buffer{}, buffer{})
			one.complete(ib.WCSuccess)
			b.counter(1, "tx_packets") // The engine disarms after it has shown the completion.
		}
	}
	raise()
	for range events {
		one.notice()
	}

	raise()
	b.do(plugins.DestroyQP{Context: one.open.Context, QP: queuePair})
	sent := b.do(plugins.DestroyCQ{Context: one.open.Context, CQ: completions}).EventsSent
	queued := must.Get(unix.IoctlGetInt(int(one.notices.Fd()), unix.SIOCINQ)) / 8
	if queued >= events || int(sent) != events+queued {
		t.Errorf("%d events are said to be sent, of which %d were read and %d are queued", sent, events, queued)
	}
}

func TestNoProgramIsLeftWaiting(t *testing.T) {
	for name, end := range map[string]func(*bench) error{
		"RemoveDevice": func(b *bench) error { return b.driver.RemoveDevice(1) },
		"CloseContext": func(b *bench) error { _, err := b.try(plugins.CloseContext{Context: 1}); return err },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, roce.New())
			one, _ := b.pair()
			one.postRecv(buffer{})
			one.post(ib.WRSend, buffer{}, buffer{})
			one.arm()
			must.Do(end(b))
			one.complete(ib.WCFlushed)
			one.complete(ib.WCFlushed)
			one.notice()
			if word := one.control.QP(queue.Slot(queuePair)); word != 0 {
				t.Errorf("the QP still allows %#x", word)
			}
		})
	}
}

func TestAScribbledRingFailsOnlyItsQueuePair(t *testing.T) {
	b := newBench(t, roce.New())
	one, two := b.pair()
	one.sends.SetProducer(1 << 30)
	one.ring()
	if e := <-b.events; e != (plugins.Event{Type: ib.EventQPFatal, Device: 1, Context: 1, Handle: queuePair, Serial: 1}) {
		t.Errorf("got %+v", e)
	}
	if state := b.do(plugins.QueryQP{Context: two.open.Context, QP: queuePair}).Attr.State; state != ib.QPReadyToSend {
		t.Errorf("the other queue pair is in %v", state)
	}
}
