package rdma

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/rdma/internal/shadow"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
)

// waitSpins is how often Wait polls before it sleeps: about as long as a
// round trip takes, and much less than being woken costs.
const waitSpins = 64

// Completion reports the end of a work request.
type Completion struct {
	// ID is the request's own.
	ID     uint64
	Status ib.WCStatus
	// The rest, apart from QP, is meant only on success.
	Opcode ib.WCOpcode
	// Bytes is the length of the message. A datagram's includes the 40-byte
	// routing header that comes before it.
	Bytes uint32
	// Immediate is meant if Flags has ib.WCWithImm.
	Immediate ib.Immediate
	// Invalidated is meant if Flags has ib.WCWithInvalidate.
	Invalidated ib.Key
	Flags       ib.WCFlags
	// QP is the local queue pair, and SourceQP the sender of a datagram.
	QP, SourceQP ib.QPN
	// SLID and SL are the sender's, for a receive on an InfiniBand port.
	SLID ib.LID
	SL   uint8
}

// Err returns nil on success, and otherwise an error that matches the status:
//
//	errors.Is(c.Err(), ib.WCRemoteAccessError)
func (c *Completion) Err() error {
	if c.Status == ib.WCSuccess {
		return nil
	}
	return fmt.Errorf("work request %d on QP %d: %w", c.ID, c.QP, c.Status)
}

// CQ is a completion queue.
type CQ struct {
	device     *Device
	handle     abi.Handle
	userHandle uint64
	wake       chan struct{}
	shadow     *shadow.CQ

	mu     sync.Mutex
	closed bool
	ring   queue.CompletionRing
	next   queue.Index
}

// NewCQ makes a completion queue with room for at least so many entries. One
// that overflows loses entries, and raises ib.EventCQError.
func (d *Device) NewCQ(entries int) (*CQ, error) {
	if entries < 1 || entries > int(d.Attr().Limits.CQEntries) {
		return nil, fmt.Errorf("%s: a completion queue has 1 to %d entries, not %d: %w", d.Name(), d.Attr().Limits.CQEntries, entries, syscall.EINVAL)
	}
	cq := &CQ{device: d, userHandle: d.userHandles.Add(1), wake: make(chan struct{}, 1)}
	var made abi.CQResponse
	if _, err := d.exchange(&abi.CreateCQ{UserHandle: cq.userHandle, Entries: uint32(entries)}, d.channel, &made); err != nil {
		return nil, err
	}
	cq.handle = made.CQ
	if err := d.track(func() (err error) {
		d.cqs[cq.userHandle] = cq
		cq.ring, err = queue.OpenCompletion(d.memory, queue.CompletionShape(made.Entries).At(made.Ring.Offset, made.Ring.Size))
		if d.shadow != nil {
			cq.shadow = d.shadow.NewCQ(cq.ring, made.Entries)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return cq, nil
}

// Poll moves completions into out, and returns how many. It does not wait. If
// the stack and the driver have both died, so that none will come, the error is [ErrLost].
func (cq *CQ) Poll(out []Completion) (int, error) {
	n, err := cq.poll(out, false)
	if n == 0 && err == nil && cq.device.abandoned.Load() {
		err = ErrLost
	}
	return n, err
}

func (cq *CQ) poll(out []Completion, arm bool) (n int, err error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.closed {
		return 0, ErrClosed
	}
	if arm {
		if err := cq.device.askRules(abi.ReqNotifyCQ, 0); err != nil {
			return 0, err
		}
		cq.device.control.Arm(queue.Slot(cq.handle), queue.ArmAll)
	}
	if cq.shadow != nil {
		out = out[:cq.shadow.Polling(len(out))]
	}
	for end, _ := cq.ring.Producer(); n < len(out) && cq.next != end; n++ {
		c := cq.ring.Read(cq.next)
		out[n] = Completion{
			ID: c.ID, Status: c.Status, Opcode: c.Opcode, Bytes: c.Bytes, Immediate: c.Immediate, Flags: c.Flags, QP: c.QP, SourceQP: c.SourceQP,
			SLID: c.SLID, SL: c.SL, Invalidated: c.Invalidated,
		}
		cq.next = cq.ring.Next(cq.next)
	}
	if n > 0 {
		cq.ring.SetConsumer(cq.next)
	}
	return n, nil
}

// Wait is Poll, but waits until there is at least one completion.
func (cq *CQ) Wait(ctx context.Context, out []Completion) (int, error) {
	for spin := range waitSpins {
		if n, err := cq.poll(out, false); n > 0 || err != nil || len(out) == 0 {
			return n, err
		}
		// The driver may need this very processor, or a goroutine this thread.
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		if spin%8 == 7 {
			runtime.Gosched()
		}
	}
	defer cq.poke() // The event that woke this goroutine may concern another too.
	for {
		lost := cq.device.isLost()
		if n, err := cq.poll(out, !lost); n > 0 || err != nil {
			return n, err
		}
		if lost {
			return 0, cq.device.lostError()
		}
		select {
		case <-cq.wake:
		case <-cq.device.lost:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// Next waits for one completion. The error is also the completion's own.
func (cq *CQ) Next(ctx context.Context) (Completion, error) {
	var one [1]Completion
	if _, err := cq.Wait(ctx, one[:]); err != nil {
		return Completion{}, err
	}
	return one[0], one[0].Err()
}

func (cq *CQ) poke() {
	select {
	case cq.wake <- struct{}{}:
	default:
	}
}

// Close destroys the queue. It fails with EBUSY while a queue pair uses it.
func (cq *CQ) Close() error {
	// The ring may become another's the moment that it is destroyed.
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.closed {
		return ErrClosed
	}
	d := cq.device
	if cq.shadow != nil {
		cq.shadow.Closing()
	}
	if err := d.do(&abi.DestroyCQ{CQ: cq.handle}, nil); err != nil {
		return err
	}
	cq.closed = true
	cq.poke()
	return d.track(func() error { delete(d.cqs, cq.userHandle); return nil })
}

// seal ends all use of the queue's memory.
func (cq *CQ) seal() {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if cq.shadow != nil && !cq.closed {
		cq.shadow.Closing()
	}
	cq.closed = true
}
