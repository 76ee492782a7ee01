/* Follows the commands that make and destroy objects. Fields are counted from the start of a command's own structure. */
#include "shadow.h"

enum { DESTROY_AH = 8, REG_MR = 9, DEREG_MR = 13, CREATE_CQ = 18, RESIZE_CQ = 19, DESTROY_CQ = 20, CREATE_QP = 24, QUERY_QP = 25 };
enum { MODIFY_QP = 26, DESTROY_QP = 27, CREATE_SRQ = 32, MODIFY_SRQ = 33, DESTROY_SRQ = 35, CREATE_TYPED_SRQ = 39 };
enum { HEADER = 8, HEADER_AND_POINTER = 16, EXTENDED_HEADER = 24 };
#define EXTENDED 0x80000000U

enum { MR_ADDRESS = 0, MR_LENGTH = 8, MR_IOVA = 16, MR_ACCESS = 28, MR_KEY = 4, ACCESS_ZERO_BASED = 32, ACCESS_ON_DEMAND = 64 };
enum { CQ_ENTRIES = 4, CQ_RING = 8, CQ_EXTENDED_RING = 16, CQ_EVENTS = 0, CQ_ASYNC_EVENTS = 4 };
enum { QP_RECV_CQ = 16, QP_SRQ = 20, QP_SIGNALS_ALL = 44, QP_TYPE = 45, QP_HAS_SRQ = 46, TYPE_UD = 4 };
enum { QP_NUMBER = 4, QP_SENDS = 8, QP_RECEIVES = 12, QP_SEND_SPANS = 16, QP_RECV_SPANS = 20, QP_RINGS = 32, QP_EXTENDED_RINGS = 40, PLACE_SIZE = 16 };
enum { MODIFIED_QP = 64, MODIFIED_MASK = 68, MODIFIED_STATE = 96, QUERIED_STATE = 108, QUERIED_SIZE = 128 };
enum { MASK_STATE = 1, STATE_RESET = 0, STATE_ERROR = 6 };
enum { SRQ_RECEIVES = 4, SRQ_SPANS = 8, SRQ_RING = 16, MODIFIED_SRQ_MASK = 4, MODIFIED_SRQ_RECEIVES = 8, MASK_SIZE = 1 };

/* These are how libibverbs' structures end. */
struct acknowledgements {
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	uint32_t events, async_events;
};
enum { CQ_ACKNOWLEDGEMENTS = 32, QP_ACKNOWLEDGEMENTS = 64 };

static void raise_limit(uint32_t *limit, uint32_t handle)
{
	*limit = handle < *limit ? *limit : handle + 1;
}

/* Asking the stack is the only way to know of a failure that has not been polled. */
static bool is_live(struct shadow *s, struct qp *qp)
{
	unsigned char response[QUERIED_SIZE];
	struct {
		uint32_t verb;
		uint16_t in_words, out_words;
		uint64_t response;
		uint32_t qp, mask;
	} query = { QUERY_QP, sizeof(query) / 4, sizeof(response) / 4, (uintptr_t)response, qp->handle, MASK_STATE };
	struct exchange x = { .request = { .op = OP_WRITE }, .body = { { &query, sizeof(query) } } };
	return s->attached == this_process && link_exchange(s->link, &x) == 0 && response[QUERIED_STATE] != STATE_ERROR;
}

/* check_in_use reports the first request of each queue pair that names a region, or else an address handle. */
static void check_in_use(struct shadow *s, uint32_t key, uint32_t address_handle)
{
	for (struct qp *qp = s->owners; qp; qp = qp->next_owner) {
		bool is_settled = false;
		for (uint64_t i = qp->owning; i < qp->send.end; i++) {
			struct request *r = request_at(&qp->send, i);
			const struct span *named = NULL;
			struct span copy;
			/* The memory may go next, and one report is enough. */
			for (struct span *span = r->span; key && span < r->span + r->spans; span++) {
				if (span->key == key && span->length) {
					copy = *span;
					named = &copy;
					span->length = 0;
				}
			}
			if (is_settled || (key ? !named : r->address_handle != address_handle))
				continue;
			is_settled = true;
			struct sanitizer_message m = about(key ? MISUSE_REGION_IN_USE : MISUSE_ADDRESS_IN_USE, qp->number, r, named);
			m.flags = key && may_have_reply(s, r) ? SANITIZER_DOUBTFUL : 0;
			if (is_live(s, qp))
				report(s, &m, r->posted, 0, r->posted);
		}
	}
}

static void registered(struct shadow *s, int fd, const char *command, const char *response)
{
	uint32_t key = u32_at(response, MR_KEY), *key_by_handle = RECORD(s->key_by_handle, uint32_t, u32_at(response, 0), true);
	struct region *region = RECORD(s->regions, struct region, key >> 8, true);
	if (!region || !key_by_handle)
		return;
	if (s->attached != this_process) {
		s->attached = this_process;
		tell(s, &(struct sanitizer_message){ .what = SANITIZER_ATTACH }, (int)SYS(fcntl, fd, F_DUPFD_CLOEXEC, 0));
	}
	*key_by_handle = key;
	uint64_t iova = u32_at(command, MR_ACCESS) & ACCESS_ZERO_BASED ? 0 : u64_at(command, MR_IOVA);
	*region = (struct region){
		key, this_process, u64_at(command, MR_ADDRESS), u64_at(command, MR_LENGTH), iova, *shared_word(s, CONTROL_UNMAPPINGS),
	};
	/* Such a region has no pages of its own to lose. */
	if (u32_at(command, MR_ACCESS) & ACCESS_ON_DEMAND)
		return;
	struct sanitizer_message m = { .what = SANITIZER_REGISTER, .key = key, .address = region->address, .length = region->length };
	trace_copy(m.call, trace_here(NULL));
	tell(s, &m, -1);
}

static struct region *region_by_handle(struct shadow *s, uint32_t handle)
{
	const uint32_t *key = RECORD(s->key_by_handle, uint32_t, handle, false);
	return key ? region_of(s, *key) : NULL;
}

static void deregistered(struct shadow *s, struct region *region)
{
	if (!region)
		return;
	check_in_use(s, region->key, 0);
	tell(s, &(struct sanitizer_message){ .what = SANITIZER_DEREGISTER, .key = region->key }, -1);
	region->key = 0;
}

static void check_acknowledged(struct shadow *s, uint32_t qp_number, uint64_t address, uint32_t events, uint32_t async_events)
{
	const struct acknowledgements *acknowledged = (const struct acknowledgements *)(uintptr_t)address;
	if (!bytes_readable(address, sizeof(*acknowledged)))
		return;
	uint32_t missing = events - acknowledged->events + (qp_number ? 0 : async_events - acknowledged->async_events);
	if ((int32_t)missing > 0) {
		trace_id here = trace_here(NULL);
		report(s, &(struct sanitizer_message){ .what = MISUSE_UNACKNOWLEDGED_EVENTS, .qp = qp_number, .count = missing }, here, here, 0);
	}
}

static void created_cq(struct shadow *s, int fd, const char *command, const char *response, bool extended)
{
	struct cq *cq = RECORD(s->cqs, struct cq, u32_at(response, 0), true);
	if (!cq)
		return;
	*cq = (struct cq){ .granted = u32_at(response, CQ_ENTRIES), .created = trace_here(NULL), .cookie = u64_at(command, 0) };
	ring_map(&cq->ring, fd, response + (extended ? CQ_EXTENDED_RING : CQ_RING));
	raise_limit(&s->cq_limit, u32_at(response, 0));
}

/* The new ring starts with what the provider has not yet taken. */
static void resized_cq(struct cq *cq, int fd, const char *response)
{
	cq->resizing = false;
	if (!response)
		return;
	ring_unmap(&cq->ring);
	ring_map(&cq->ring, fd, response + CQ_RING);
	cq->claimed = cq->unconsumed;
	cq->granted = u32_at(response, 0);
	cq->created = trace_here(NULL);
}

static void created_qp(struct shadow *s, int fd, const char *command, const char *response, bool extended)
{
	const char *rings = response + (extended ? QP_EXTENDED_RINGS : QP_RINGS);
	uint32_t handle = u32_at(response, 0), number = u32_at(response, QP_NUMBER), *by_number = RECORD(s->qp_by_number, uint32_t, number, true);
	struct qp *qp = RECORD(s->qps, struct qp, handle, true);
	if (!qp || !by_number)
		return;
	*qp = (struct qp){
		.number = number, .recv_cq = u32_at(command, QP_RECV_CQ), .srq = command[QP_HAS_SRQ] ? u32_at(command, QP_SRQ) : 0,
		.is_datagram = command[QP_TYPE] == TYPE_UD, .signals_all = command[QP_SIGNALS_ALL], .cookie = u64_at(command, 0),
	};
	if (!queue_open(&qp->send, fd, rings + PLACE_SIZE, u32_at(response, QP_SENDS), u32_at(response, QP_SEND_SPANS)))
		return;
	if (!qp->srq)
		queue_open(&qp->recv, fd, rings, u32_at(response, QP_RECEIVES), u32_at(response, QP_RECV_SPANS));
	qp->handle = *by_number = handle;
	raise_limit(&s->qp_limit, handle);
}

static bool stops(const char *modify)
{
	return u32_at(modify, MODIFIED_MASK) & MASK_STATE && (modify[MODIFIED_STATE] == STATE_RESET || modify[MODIFIED_STATE] == STATE_ERROR);
}

static void modified_qp(struct shadow *s, struct qp *qp, const char *command)
{
	if (qp && stops(command) && command[MODIFIED_STATE] == STATE_RESET) {
		qp->failed = false;
		forget_requests(s, qp);
	}
}

void forget_qp(struct shadow *s, struct qp *qp)
{
	if (!qp)
		return;
	/* Which of the shared receives it has taken with it is not known. */
	struct queue *srq = srq_of(s, qp->srq);
	if (srq)
		srq->first = srq->end;
	qp->posting = 0;
	release_buffers(s, qp, qp->send.end, false);
	queue_close(&qp->send);
	queue_close(&qp->recv);
	*RECORD(s->qp_by_number, uint32_t, qp->number, false) = qp->handle = 0;
}

static void opened_srq(struct shadow *s, int fd, uint32_t handle, const char *place, uint32_t granted, uint32_t max_spans)
{
	struct queue *srq = RECORD(s->srqs, struct queue, handle, true);
	if (!srq)
		return;
	queue_close(srq);
	queue_open(srq, fd, place, granted, max_spans);
	raise_limit(&s->srq_limit, handle);
}

/* A ring that is destroyed, reset or replaced must not be read while that happens. */
static void foresee(struct shadow *s, const char *whole, size_t size)
{
	uint32_t verb = u32_at(whole, 0), handle = u32_at(whole, HEADER_AND_POINTER);
	struct cq *cq = verb == RESIZE_CQ || verb == DESTROY_CQ ? cq_of(s, handle) : NULL;
	struct qp *qp = verb == DESTROY_QP ? qp_of(s, handle) : NULL;
	if (cq) {
		check_unpolled(s, cq);
		cq->resizing = verb == RESIZE_CQ;
		cq->unconsumed = (cq->claimed - ring_consumer(&cq->ring)) & cq->ring.mask;
	}
	if (verb == MODIFY_QP && size > HEADER + MODIFIED_STATE && stops(whole + HEADER))
		qp = qp_of(s, u32_at(whole + HEADER, MODIFIED_QP));
	if (qp) {
		qp->failed = true;
		forget_requests(s, qp);
	}
}

void sanitize_command(struct shadow *s, const void *command, size_t size)
{
	pthread_mutex_lock(&s->commanding);
	lock();
	if (size >= HEADER_AND_POINTER + sizeof(uint32_t) && note_use(s))
		foresee(s, command, size);
	unlock();
}

/* The stack has taken the command, so it is as long as its verb needs. */
static void follow(struct shadow *s, int fd, const char *whole, const char *response)
{
	bool extended = u32_at(whole, 0) & EXTENDED;
	const char *command = whole + (extended ? EXTENDED_HEADER : HEADER_AND_POINTER), *plain = whole + HEADER;
	struct cq *cq;
	struct qp *qp;
	struct queue *srq;

	switch (u32_at(whole, 0) & ~EXTENDED) {
	case REG_MR:
		registered(s, fd, command, response);
		break;
	case DEREG_MR:
		deregistered(s, region_by_handle(s, u32_at(plain, 0)));
		break;
	case DESTROY_AH:
		check_in_use(s, 0, u32_at(plain, 0));
		break;
	case CREATE_CQ:
		created_cq(s, fd, command, response, extended);
		break;
	case DESTROY_CQ:
		if ((cq = cq_of(s, u32_at(command, 0)))) {
			ring_unmap(&cq->ring);
			check_acknowledged(s, 0, cq->cookie + CQ_ACKNOWLEDGEMENTS, u32_at(response, CQ_EVENTS), u32_at(response, CQ_ASYNC_EVENTS));
		}
		break;
	case CREATE_QP:
		created_qp(s, fd, command, response, extended);
		break;
	case MODIFY_QP:
		modified_qp(s, qp_of(s, u32_at(plain, MODIFIED_QP)), plain);
		break;
	case DESTROY_QP:
		if ((qp = qp_of(s, u32_at(command, 0)))) {
			forget_qp(s, qp);
			check_acknowledged(s, qp->number, qp->cookie + QP_ACKNOWLEDGEMENTS, u32_at(response, 0), 0);
		}
		break;
	case CREATE_SRQ:
	case CREATE_TYPED_SRQ:
		opened_srq(s, fd, u32_at(response, 0), response + SRQ_RING, u32_at(response, SRQ_RECEIVES), u32_at(response, SRQ_SPANS));
		break;
	case MODIFY_SRQ:
		if ((srq = srq_of(s, u32_at(plain, 0))) && u32_at(plain, MODIFIED_SRQ_MASK) & MASK_SIZE)
			opened_srq(s, fd, u32_at(plain, 0), response, u32_at(plain, MODIFIED_SRQ_RECEIVES), srq->max_spans);
		break;
	case DESTROY_SRQ:
		if ((srq = srq_of(s, u32_at(command, 0))))
			queue_close(srq);
		break;
	}
}

void sanitize_response(struct shadow *s, int fd, const void *command, size_t size, const void *response, bool succeeded)
{
	lock();
	bool resizes = size >= HEADER_AND_POINTER + sizeof(uint32_t) && u32_at(command, 0) == RESIZE_CQ;
	struct cq *cq = resizes ? cq_of(s, u32_at(command, HEADER_AND_POINTER)) : NULL;
	if (cq)
		resized_cq(cq, fd, succeeded ? response : NULL);
	if (succeeded && note_use(s))
		follow(s, fd, command, response);
	unlock();
	pthread_mutex_unlock(&s->commanding);
}
