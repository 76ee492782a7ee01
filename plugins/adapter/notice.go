package adapter

import (
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// noticeRetry is how often a full completion channel is tried again.
const noticeRetry = 2 * time.Millisecond

// noticeRecord is the completion event that is being sent.
//
// Destroying a queue hangs the program unless the count of its events is
// exact, yet the driver can die between sending one and counting it. sendmmsg
// closes that gap: it stores the length sent in its argument before it
// returns, and the argument lies here, where a successor can read it.
type noticeRecord struct {
	// CQ is one more than the record's index while a send is under way.
	CQ         atomic.Uint32
	SentBefore uint32
	Message    struct {
		_      [0]uintptr
		Header [unsafe.Sizeof(unix.Msghdr{})]byte
		Length atomic.Uint32
	}
}

// notify sends the events that the queue owes its channel.
func (cq *completionQueue) notify() {
	e := cq.context.engine
	if !cq.sendNotices() && !slices.Contains(e.owing, cq) {
		e.owing = append(e.owing, cq)
	}
}

func (e *engine) retryNotices() {
	if e.now >= e.nextNotice {
		e.nextNotice = e.now.Add(noticeRetry)
		e.owing = slices.DeleteFunc(e.owing, (*completionQueue).sendNotices)
	}
}

// sendNotices reports false if the channel is full.
func (cq *completionQueue) sendNotices() bool {
	e, record := cq.context.engine, cq.record
	notice, channel := &e.state.Notice, cq.context.channels[record.Spec.Channel]
	for channel != nil && record.Sent.Load() != record.Raised.Load() {
		// The kernel follows these addresses; the engine keeps them alive.
		e.noticeData.Base = (*byte)(unsafe.Pointer(&record.Spec.Cookie))
		e.noticeData.SetLen(int(unsafe.Sizeof(record.Spec.Cookie)))
		header := unix.Msghdr{Iov: &e.noticeData, Iovlen: 1}
		notice.Message.Header = *(*[unsafe.Sizeof(header)]byte)(unsafe.Pointer(&header))
		notice.Message.Length.Store(0)
		notice.SentBefore = record.Sent.Load()
		notice.CQ.Store(uint32(cq.index) + 1)

		_, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, channel.Fd(), uintptr(unsafe.Pointer(&notice.Message)), 1,
			unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
		e.state.settleNotice()
		if errno != 0 {
			// After any other error, the program has shut its end for good.
			return errno != unix.EAGAIN && errno != unix.ENOBUFS && errno != unix.ENOMEM
		}
	}
	return true
}

// settleNotice counts the event that was being sent, if it went.
func (s *state) settleNotice() {
	if cq := s.Notice.CQ.Load(); cq != 0 {
		if s.Notice.Message.Length.Load() != 0 {
			s.cqs.records[cq-1].Sent.Store(s.Notice.SentBefore + 1)
		}
		s.Notice.CQ.Store(0)
	}
}
