package adapter

import (
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/saved"
)

// noticeRetry is how often a full completion channel is tried again.
const noticeRetry = 2 * time.Millisecond

// notifier sends completion events to their channels.
type notifier struct {
	state *saved.State
	// owing are the completion queues whose channel had no room for an event.
	owing   []*completionQueue
	retryAt qp.Time
	data    unix.Iovec
}

// notify sends the events that a queue owes its channel.
func (n *notifier) notify(cq *completionQueue) {
	if !n.send(cq) && !cq.owes {
		cq.owes, n.owing = true, append(n.owing, cq)
	}
}

func (n *notifier) retry(now qp.Time) {
	if len(n.owing) > 0 && now >= n.retryAt {
		n.retryAt = now.Add(noticeRetry)
		n.owing = slices.DeleteFunc(n.owing, func(cq *completionQueue) bool {
			cq.owes = cq.owes && !n.send(cq)
			return !cq.owes
		})
	}
}

// forget gives up the events that a queue's channel has had no room for.
func (*notifier) forget(cq *completionQueue) { cq.owes = false }

// send reports false if the channel is full.
func (n *notifier) send(cq *completionQueue) bool {
	record := cq.record
	notice, channel := &n.state.Notice, cq.context.channels[record.Spec.Channel]
	for channel != nil && record.Sent.Load() != record.Raised.Load() {
		// The kernel follows these addresses; the engine keeps them alive.
		n.data.Base = (*byte)(unsafe.Pointer(&record.Spec.Cookie))
		n.data.SetLen(int(unsafe.Sizeof(record.Spec.Cookie)))
		header := unix.Msghdr{Iov: &n.data, Iovlen: 1}
		notice.Message.Header = *(*[unsafe.Sizeof(header)]byte)(unsafe.Pointer(&header))
		notice.Message.Length.Store(0)
		notice.SentBefore = record.Sent.Load()
		notice.CQ.Store(uint32(cq.index) + 1)

		_, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, channel.Fd(), uintptr(unsafe.Pointer(&notice.Message)), 1,
			unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
		n.state.SettleNotice()
		if errno != 0 {
			// After any other error, the program has shut its end for good.
			return errno != unix.EAGAIN && errno != unix.ENOBUFS && errno != unix.ENOMEM
		}
	}
	return true
}
