/*
 * Completions are taken as polled just before the provider hands them over. So no
 * lock of ours is held around the provider's, and no thread learns of one early.
 */
#include "shadow.h"

enum { WC_STATUS = 8, WC_OPCODE = 12, WC_BYTES = 20, WC_QP = 28, WC_SOURCE_QP = 32, WC_SIZE = 48 };
enum { WC_RECEIVE = 128 };

/* A success belongs to the oldest signalled request, unless it is left over from before a reset. */
static void send_completed(struct shadow *s, struct qp *qp, uint64_t id)
{
	read_sends(s, qp, 0);
	if (qp->forgotten) {
		qp->forgotten--;
		return;
	}
	for (uint64_t i = qp->send.first; i < qp->send.end; i++) {
		const struct request *r = request_at(&qp->send, i);
		if (r->signaled && r->id == id) {
			release_buffers(s, qp, qp->send.first = i + 1, true);
			return;
		}
	}
}

static void receive_completed(struct shadow *s, struct queue *q, uint32_t qp_number, uint64_t id)
{
	read_receives(s, q, qp_number, 0);
	for (uint64_t i = q->first; i < q->end; i++) {
		struct request *r = request_at(q, i);
		if (!r->done && r->id == id) {
			r->done = true;
			break;
		}
	}
	while (q->first < q->end && request_at(q, q->first)->done)
		q->first++;
}

/* Any message may be the reply to what was posted before it came, on whichever queue pair. */
static void release_answered(struct shadow *s, uint32_t handle, uint64_t position)
{
	for (struct qp *qp = s->owners, *next; qp; qp = next) {
		uint64_t end = qp->owning;
		next = qp->next_owner;
		if (qp->posting)
			read_sends(s, qp, 0);
		while (end < qp->send.end && (qp->recv_cq != handle || request_at(&qp->send, end)->arrived <= position))
			end++;
		release_buffers(s, qp, end, true);
	}
}

/* Of a failure, only the ID, the status, the vendor's error and the queue pair mean anything. */
static void fill_undefined(char *entry)
{
	memset(entry + WC_OPCODE, SANITIZER_PATTERN, sizeof(uint32_t));
	memset(entry + WC_BYTES, SANITIZER_PATTERN, WC_QP - WC_BYTES);
	memset(entry + WC_SOURCE_QP, SANITIZER_PATTERN, WC_SIZE - WC_SOURCE_QP);
}

static void completed(struct shadow *s, uint32_t handle, uint64_t position, char *entry)
{
	const uint32_t *qp_handle = RECORD(s->qp_by_number, uint32_t, u32_at(entry, WC_QP), false);
	struct qp *qp = qp_handle ? qp_of(s, *qp_handle) : NULL;
	bool failed = u32_at(entry, WC_STATUS), is_receive = u32_at(entry, WC_OPCODE) & WC_RECEIVE;
	struct queue *srq = qp ? srq_of(s, qp->srq) : NULL;

	if (is_receive && srq)
		receive_completed(s, srq, 0, u64_at(entry, 0));
	if (failed) {
		fill_undefined(entry);
		if (qp) {
			qp->failed = true;
			forget_requests(s, qp);
		}
		return;
	}
	if (qp && !is_receive)
		send_completed(s, qp, u64_at(entry, 0));
	if (qp && is_receive && qp->recv.requests && !qp->failed)
		receive_completed(s, &qp->recv, qp->number, u64_at(entry, 0));
	if (is_receive)
		release_answered(s, handle, position);
}

static void check_size(struct shadow *s, const struct cq *cq, uint32_t gathered)
{
	if (gathered > cq->granted)
		report(s, &(struct sanitizer_message){ .what = MISUSE_CQ_TOO_SMALL, .count = gathered, .limit = cq->granted }, cq->created, 0, cq->created);
}

/* The flushes of a teardown do not count, since nobody waits for them. */
void check_unpolled(struct shadow *s, struct cq *cq)
{
	uint32_t successes = 0;
	for (uint32_t i = 0, gathered = gathered_in(cq); i < gathered; i++)
		successes += !u32_at(ring_slot(&cq->ring, cq->claimed + i), WC_STATUS);
	check_size(s, cq, successes);
}

int sanitize_poll(struct shadow *s, uint32_t handle, int room)
{
	lock();
	struct cq *cq = cq_of(s, handle);
	uint32_t gathered = cq ? gathered_in(cq) : 0;
	/* An empty poll is no use, but must still notice another process's. */
	bool is_trusted = gathered ? note_use(s) : !s->abandoned && *shared_word(s, CONTROL_USES) == s->uses;
	if (cq && is_trusted && room > 0) {
		check_size(s, cq, gathered);
		room = gathered < (uint32_t)room ? (int)gathered : room;
		for (int i = 0; i < room; i++, cq->claimed = (cq->claimed + 1) & cq->ring.mask)
			completed(s, handle, cq->polled++, ring_slot(&cq->ring, cq->claimed));
	}
	unlock();
	return room;
}
