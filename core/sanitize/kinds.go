package sanitize

import (
	"fmt"

	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
)

// kind is the words of one kind of report.
type kind struct {
	name string
	// isWarning is set if correct programs can cause it.
	isWarning bool
	summary   func(m *Message) string
	// call and earlier head the two backtraces.
	call, earlier string
	onACard, fix  string
}

const (
	posted     = "The request was posted"
	pollFirst  = "Poll the request's completion, or a later one of the same send queue, first."
	readsAgain = "A card reads a buffer when it likes, and again to retransmit, so the peer may get the new bytes."
)

var kinds = map[Topic]kind{
	SendBufferChanged: {
		name: "send-buffer-changed", call: "That was noticed", earlier: posted, onACard: readsAgain,
		fix: "Leave the buffer alone until the request's completion, or a later one, has been polled; or send it inline.",
		summary: func(m *Message) string {
			if m.Flags&Gone != 0 {
				return fmt.Sprintf("%s were unmapped while %s still owned them.", m.buffer(), m.request())
			}
			return fmt.Sprintf("%s were changed while %s still owned them.", m.buffer(), m.request())
		},
	},
	SendQueueOverflow: {
		name: "send-queue-overflow", call: posted, earlier: "The oldest outstanding request was posted",
		onACard: "A card frees a slot only when its own or a later completion is polled, so this post would fail with ENOMEM.",
		fix:     "Signal at least one request in every queueful, and poll its completion before posting more.",
		summary: func(m *Message) string {
			return fmt.Sprintf("The send queue was granted %s, and all were taken when %s was posted.", human.Count(int(m.Limit), "slot"), m.request())
		},
	},
	CQTooSmall: {
		name: "cq-too-small", call: "That was noticed", earlier: "The queue was made",
		onACard: "A card that does not round the size up would overrun the queue, raise CQ_ERR, and fail its queue pairs.",
		fix:     "Ask for as many entries as all its work queues can have outstanding.",
		summary: func(m *Message) string {
			return fmt.Sprintf("%d completions gathered in a queue that was granted %d.", m.Count, m.Limit)
		},
	},
	RegionInUse: {
		name: "region-in-use", call: "The region was deregistered", earlier: posted, fix: pollFirst,
		onACard: "A card that has yet to finish the request would fail it with LOC_PROT_ERR, and the queue pair with it.",
		summary: func(m *Message) string {
			return fmt.Sprintf("A region was deregistered while %s was unfinished, and named %s in it.", m.request(), m.buffer())
		},
	},
	RegionUnmapped: {
		name: "region-unmapped", call: posted,
		onACard: "A card goes on using the pages that were registered, so the program and its peer would silently see different bytes.",
		fix:     "Deregister memory before it is freed or unmapped, and have any registration cache forget it.",
		summary: func(m *Message) string {
			user := m.request()
			if m.Call[0] == 0 {
				user = "a peer, or a request that was posted before,"
			}
			return fmt.Sprintf("%s were unmapped or replaced after they were registered, and %s then used them.", m.buffer(), user)
		},
	},
	MissingFence: {
		name: "missing-fence", call: posted, earlier: "The request that fills the buffer was posted",
		onACard: "A card starts a request without waiting for an earlier READ or atomic, so it may send the old bytes.",
		fix:     "Set IBV_SEND_FENCE on the later request, or poll the earlier one's completion first.",
		summary: func(m *Message) string {
			return fmt.Sprintf("%s are sent by %s with no fence, while %s still fills them.", m.buffer(), m.request(), named(m.OtherOpcode, m.OtherID))
		},
	},
	ReceiveQueueOverflow: {
		name: "receive-queue-overflow", isWarning: true, call: posted, earlier: "The oldest outstanding receive was posted",
		onACard: "The post has failed with ENOMEM, as it would on a card that does not round the size up.",
		fix:     "Ask for a larger queue, unless the program posts until it is refused.",
		summary: func(m *Message) string {
			return fmt.Sprintf("The receive queue was granted %s, and all were taken when %s was posted.", human.Count(int(m.Limit), "slot"), m.request())
		},
	},
	ReceivePostedTwice: {
		name: "receive-posted-twice", isWarning: true, call: posted, earlier: "The earlier receive was posted",
		onACard: "The second message can overwrite the first before the program has read it.",
		fix:     "Give each outstanding receive a buffer of its own, unless the bytes do not matter.",
		summary: func(m *Message) string {
			return fmt.Sprintf("%s are the place of %s, and also of %s.", m.buffer(), m.request(), named(Receive, m.OtherID))
		},
	},
	AddressInUse: {
		name: "address-in-use", isWarning: true, call: "The handle was destroyed", earlier: posted, fix: pollFirst,
		onACard: "Some cards copy the address as a request is posted, and the others would send the datagram astray.",
		summary: func(m *Message) string {
			return fmt.Sprintf("An address handle was destroyed while %s was unfinished, and named it.", m.request())
		},
	},
	UnacknowledgedEvents: {
		name: "unacknowledged-events", isWarning: true, call: "It was destroyed",
		onACard: "The call waits, here as on a card, until another thread acknowledges them.",
		fix:     "Acknowledge each event that is read, with ibv_ack_cq_events or ibv_ack_async_event.",
		summary: func(m *Message) string {
			return fmt.Sprintf("A queue was destroyed with %s read and not acknowledged.", human.Count(int(m.Count), "event"))
		},
	},
}

func named(opcode ib.WROpcode, id uint64) string {
	if opcode == Receive {
		return fmt.Sprintf("a receive (wr_id %#x)", id)
	}
	return fmt.Sprintf("a request (%v, wr_id %#x)", opcode, id)
}

func (m *Message) request() string {
	if m.QP == 0 {
		return named(m.Opcode, m.ID) + " of a shared queue"
	}
	return fmt.Sprintf("%s of QP %d", named(m.Opcode, m.ID), m.QP)
}

func (m *Message) buffer() string { return fmt.Sprintf("%d bytes at %#x", m.Length, m.Addr) }
