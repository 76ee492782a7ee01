/* Requests, from their post until a completion has been polled. */
#include "shadow.h"

#include <sys/mman.h>

enum { SEND_OPCODE = 12, SEND_FLAGS = 16, SEND_ADDRESS_HANDLE = 36, SEND_SPANS = 196, SEND_LIST = 208 };
enum { RECV_SPANS = 28, RECV_LIST = 40 };
enum { SGE_LENGTH = 8, SGE_KEY = 12, SGE_SIZE = 16 };
enum { FLAG_FENCE = 1, FLAG_SIGNALED = 2, FLAG_INLINE = 8 };
enum { WR_SEND_WITH_IMMEDIATE = 3, WR_READ = 4, WR_FETCH_ADD = 6, WR_SEND_WITH_INVALIDATE = 9 };
/* A new receive is compared with this many before it. */
enum { COMPARED_RECEIVES = 64 };

static bool has_payload(uint32_t opcode)
{
	return opcode <= WR_SEND_WITH_IMMEDIATE || opcode == WR_SEND_WITH_INVALIDATE;
}

static bool fills(uint32_t opcode)
{
	return opcode >= WR_READ && opcode <= WR_FETCH_ADD;
}

/* There is room for one request more than was granted, which is the one that overflows. */
static size_t bytes_of(const struct queue *q)
{
	return ((size_t)q->granted + 1) * q->request_size;
}

bool queue_open(struct queue *q, int fd, const void *place, uint32_t granted, uint32_t max_spans)
{
	*q = (struct queue){ .granted = granted, .max_spans = max_spans, .request_size = sizeof(struct request) + max_spans * sizeof(struct span) };
	if (ring_map(&q->ring, fd, place) && !(q->requests = map_zeroes(bytes_of(q))))
		ring_unmap(&q->ring);
	q->seen = q->requests ? ring_producer(&q->ring) : 0;
	return q->requests;
}

void queue_close(struct queue *q)
{
	ring_unmap(&q->ring);
	if (q->requests)
		SYS(munmap, q->requests, bytes_of(q));
	*q = (struct queue){ 0 };
}

struct request *request_at(const struct queue *q, uint64_t index)
{
	return (struct request *)(q->requests + index % (q->granted + 1) * q->request_size);
}

/* The adapter finds a span that is not within its region, so here it is only left out. */
static void read_spans(struct shadow *s, const struct queue *q, struct request *r, const char *slot, size_t list, uint32_t count)
{
	r->spans = count <= q->max_spans && list + count * SGE_SIZE <= 1U << q->ring.slot_log2 ? count : 0;
	for (uint32_t i = 0; i < r->spans; i++, list += SGE_SIZE) {
		uint32_t length = u32_at(slot, list + SGE_LENGTH), key = u32_at(slot, list + SGE_KEY);
		const struct region *region = region_of(s, key);
		uint64_t offset = region ? u64_at(slot, list) - region->iova : 0;
		r->span[i] = (struct span){ 0 };
		if (region && region->owner == this_process && offset <= region->length && length <= region->length - offset)
			r->span[i] = (struct span){ .address = region->address + offset, .length = length, .key = key };
	}
}

static const struct span *common_span(const struct request *r, const struct request *other)
{
	for (const struct span *span = r->span; span < r->span + r->spans; span++)
		for (uint32_t i = 0; i < other->spans; i++)
			if (overlaps(span, other->span[i].address, other->span[i].length))
				return span;
	return NULL;
}

static void report_pair(struct shadow *s, uint32_t kind, uint32_t qp_number, const struct request *r, const struct span *span, const struct request *other)
{
	struct sanitizer_message m = about(kind, qp_number, r, span);
	m.other_id = other->id;
	m.other_opcode = other->opcode;
	report(s, &m, r->posted, r->posted, other->posted);
}

static void report_overflow(struct shadow *s, uint32_t kind, uint32_t qp_number, const struct queue *q, const struct request *r)
{
	const struct request *oldest = q->first < q->end ? request_at(q, q->first) : r;
	struct sanitizer_message m = about(kind, qp_number, r, NULL);
	m.other_id = oldest->id;
	m.other_opcode = oldest->opcode;
	m.limit = q->granted;
	report(s, &m, r->posted, r->posted, oldest->posted);
}

static void check_fence(struct shadow *s, const struct qp *qp, const struct request *r)
{
	for (uint64_t i = qp->unfenced > qp->send.first ? qp->unfenced : qp->send.first; i < qp->last_fill; i++) {
		const struct request *earlier = request_at(&qp->send, i);
		const struct span *span = fills(earlier->opcode) ? common_span(r, earlier) : NULL;
		if (span)
			report_pair(s, MISUSE_MISSING_FENCE, qp->number, r, span, earlier);
	}
}

void release_buffers(struct shadow *s, struct qp *qp, uint64_t end, bool check)
{
	for (; qp->owning < end; qp->owning++)
		if (check)
			buffers_released(s, qp->number, request_at(&qp->send, qp->owning));
	if (qp->owning == qp->send.end && !qp->posting && qp->owner_link) {
		if ((*qp->owner_link = qp->next_owner))
			qp->next_owner->owner_link = qp->owner_link;
		qp->owner_link = NULL;
	}
}

static void become_owner(struct shadow *s, struct qp *qp)
{
	if (qp->owner_link)
		return;
	if ((qp->next_owner = s->owners))
		s->owners->owner_link = &qp->next_owner;
	qp->owner_link = &s->owners;
	s->owners = qp;
}

static void read_send(struct shadow *s, struct qp *qp, const char *slot, trace_id posted)
{
	struct queue *q = &qp->send;
	if (q->end - q->first > q->granted) {
		qp->forgotten += request_at(q, q->first)->signaled;
		release_buffers(s, qp, ++q->first, false);
	}
	uint32_t opcode = u32_at(slot, SEND_OPCODE), flags = u32_at(slot, SEND_FLAGS);
	struct request *r = request_at(q, q->end);
	*r = (struct request){
		.id = u64_at(slot, 0), .posted = posted, .opcode = (uint8_t)opcode, .signaled = qp->signals_all || flags & FLAG_SIGNALED,
		.address_handle = qp->is_datagram ? u32_at(slot, SEND_ADDRESS_HANDLE) : 0,
		.landed = qp->landed, .arrived = qp->arrived,
	};
	if (fills(opcode) || (has_payload(opcode) && !(flags & FLAG_INLINE)))
		read_spans(s, q, r, slot, SEND_LIST, u32_at(slot, SEND_SPANS));
	if (flags & FLAG_FENCE)
		qp->unfenced = q->end;
	q->end++;
	become_owner(s, qp);

	if (q->end - q->first > q->granted)
		report_overflow(s, MISUSE_SEND_QUEUE_OVERFLOW, qp->number, q, r);
	buffers_posted(s, qp->number, r, has_payload(opcode));
	if (fills(opcode))
		qp->last_fill = q->end;
	else
		check_fence(s, qp, r);
}

void read_sends(struct shadow *s, struct qp *qp, trace_id posted)
{
	struct queue *q = &qp->send;
	for (uint32_t end = ring_producer(&q->ring); q->seen != end; q->seen = (q->seen + 1) & q->ring.mask)
		if (!qp->failed)
			read_send(s, qp, ring_slot(&q->ring, q->seen), posted);
}

static void check_posted_twice(struct shadow *s, const struct queue *q, uint32_t qp_number, const struct request *r)
{
	for (uint64_t i = q->end - 1; i > q->first && q->end - i <= COMPARED_RECEIVES; i--) {
		const struct request *earlier = request_at(q, i - 1);
		const struct span *span = earlier->done ? NULL : common_span(r, earlier);
		if (span) {
			report_pair(s, MISUSE_RECEIVE_POSTED_TWICE, qp_number, r, span, earlier);
			return;
		}
	}
}

void read_receives(struct shadow *s, struct queue *q, uint32_t qp_number, trace_id posted)
{
	for (uint32_t end = ring_producer(&q->ring); q->seen != end; q->seen = (q->seen + 1) & q->ring.mask) {
		const char *slot = ring_slot(&q->ring, q->seen);
		q->first += q->end - q->first > q->granted;
		struct request *r = request_at(q, q->end++);
		*r = (struct request){ .id = u64_at(slot, 0), .posted = posted, .opcode = SANITIZER_RECEIVE };
		read_spans(s, q, r, slot, RECV_LIST, u32_at(slot, RECV_SPANS));
		buffers_posted(s, qp_number, r, false);
		check_posted_twice(s, q, qp_number, r);
	}
}

void forget_requests(struct shadow *s, struct qp *qp)
{
	release_buffers(s, qp, qp->send.end, false);
	qp->forgotten = 0;
	qp->send.first = qp->send.end;
	qp->recv.first = qp->recv.end;
	qp->send.seen = ring_producer(&qp->send.ring);
	qp->recv.seen = qp->recv.requests ? ring_producer(&qp->recv.ring) : 0;
}

void sanitize_before_sends(struct shadow *s, uint32_t handle)
{
	lock();
	struct qp *qp = qp_of(s, handle);
	if (qp && !qp->posting++) {
		const struct cq *replies = cq_of(s, qp->recv_cq);
		qp->landed = *shared_count(s, CONTROL_LANDED);
		qp->arrived = replies ? replies->polled + gathered_in(replies) : 0;
		become_owner(s, qp);
	}
	unlock();
}

void sanitize_sends(struct shadow *s, uint32_t handle, const void *caller)
{
	lock();
	struct qp *qp = qp_of(s, handle);
	if (note_use(s) && qp)
		read_sends(s, qp, trace_here(caller));
	if (qp && qp->posting)
		qp->posting--;
	unlock();
}

uint32_t sanitize_receive_room(struct shadow *s, uint32_t handle)
{
	lock();
	struct qp *qp = qp_of(s, handle);
	uint64_t room = UINT32_MAX;
	if (note_use(s) && qp && qp->recv.requests && !qp->failed && cq_of(s, qp->recv_cq))
		room = qp->recv.end - qp->recv.first < qp->recv.granted ? qp->recv.granted - (qp->recv.end - qp->recv.first) : 0;
	unlock();
	return (uint32_t)room;
}

void sanitize_receive_refused(struct shadow *s, uint32_t handle, uint64_t id, const void *caller)
{
	lock();
	struct qp *qp = qp_of(s, handle);
	if (qp)
		report_overflow(s, MISUSE_RECEIVE_QUEUE_OVERFLOW, qp->number, &qp->recv, &(struct request){ .id = id, .opcode = SANITIZER_RECEIVE, .posted = trace_here(caller) });
	unlock();
}

void sanitize_receives(struct shadow *s, uint32_t handle, const void *caller)
{
	lock();
	struct qp *qp = qp_of(s, handle);
	if (note_use(s) && qp && qp->recv.requests && !qp->failed)
		read_receives(s, &qp->recv, qp->number, trace_here(caller));
	unlock();
}

void sanitize_shared_receives(struct shadow *s, uint32_t handle, const void *caller)
{
	lock();
	struct queue *srq = srq_of(s, handle);
	if (note_use(s) && srq)
		read_receives(s, srq, 0, trace_here(caller));
	unlock();
}
