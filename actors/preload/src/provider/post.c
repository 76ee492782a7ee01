/*
 * Posting and arming. They go through the control page, and cost a system call
 * only to wake a driver that sleeps, or to check a small payload before it is copied.
 */
#include "provider.h"

enum { VERB_ARM = 23, ARM_SIZE = 16, ARM_CQ = 8, ARM_SOLICITED_ONLY = 12 };
enum { VERB_DOORBELL = 28, DOORBELL_SIZE = 32, DOORBELL_QP = 16, DOORBELL_COUNT = 20 };

/* The provider's own functions. Every device has the same provider. */
static post_function *provider_post_send, *provider_post_recv;
static post_shared_function *provider_post_srq_recv;
static complete_function *provider_wr_complete;

static _Atomic uint64_t *double_word(const struct context *c, size_t table, uint32_t slot)
{
	return (_Atomic uint64_t *)(c->control + table) + slot;
}

static bool qp_has(const struct context *c, uint32_t qp, uint32_t bit)
{
	return qp < CONTROL_SLOTS && *control_word(c, CONTROL_QP, qp) & bit;
}

static void ring(const struct context *c, uint32_t qp)
{
	_Atomic uint32_t *sleeping = control_word(c, CONTROL_SLEEPING, 0);
	const uint64_t one = 1;

	*double_word(c, CONTROL_READY, qp / 64) |= one << qp % 64;
	*double_word(c, CONTROL_SUMMARY, 0) |= one << qp / 64 % 64;
	if (*sleeping && atomic_exchange(sleeping, 0))
		SYS(write, hidden_fd(c->doorbell), &one, sizeof(one));
}

static __attribute__((noinline, cold)) int ask_stack(struct context *c, uint32_t verb, uint32_t qp)
{
	KEEP_ERRNO;
	struct exchange x = { .request = { .op = OP_DATA_VERB, .file = qp, .arg = verb } };
	if (c->join(c) < 0 || link_exchange(&c->link, &x) == 0)
		return 0;
	return link_is_down(&c->link) ? 0 : errno;
}

/* ask_rules returns the errno that a fault rule gives a call, after any delay. */
static int ask_rules(struct context *c, uint32_t verb, uint32_t qp)
{
	return atomic_load_explicit(control_word(c, CONTROL_RULED, 0), memory_order_relaxed) & 1U << verb ? ask_stack(c, verb, qp) : 0;
}

ssize_t doorbell_write(struct context *c, const void *command, size_t size)
{
	if (size == DOORBELL_SIZE && u32_at(command, 0) == VERB_DOORBELL && u32_at(command, DOORBELL_COUNT) == 0) {
		uint32_t qp = u32_at(command, DOORBELL_QP);
		if (!qp_has(c, qp, QP_MAY_SEND))
			return fail(EINVAL);
		ring(c, qp);
		pace_posted();
		return (ssize_t)size;
	}
	if (size == ARM_SIZE && u32_at(command, 0) == VERB_ARM) {
		uint32_t cq = u32_at(command, ARM_CQ);
		int error = cq < CONTROL_SLOTS ? ask_rules(c, DATA_REQ_NOTIFY_CQ, 0) : EINVAL;
		if (error)
			return fail(error);
		*control_word(c, CONTROL_ARM, cq) |= u32_at(command, ARM_SOLICITED_ONLY) ? ARM_SOLICITED : ARM_ALL;
		return (ssize_t)size;
	}
	return 0;
}

static int context_refusal(const struct context *c)
{
	return !c ? EBADF : c->abandoned ? EIO : 0;
}

/* The provider queues first and asks afterwards, which would leave refused work queued. */
static int refusal(struct context *c, const struct ibv_qp *qp, uint32_t verb)
{
	uint32_t right = verb == DATA_POST_SEND ? QP_MAY_SEND : QP_MAY_RECEIVE;
	return context_refusal(c) ?: ask_rules(c, verb, qp->handle) ?: qp_has(c, qp->handle, right) ? 0 : EINVAL;
}

static int refuse(int error, void *list, void **refused)
{
	if (refused)
		*refused = list;
	return error;
}

/*
 * Reaching into this process costs the driver far more than a few bytes do, so
 * a small payload travels in the queue. Anything doubtful goes the usual way,
 * where the driver finds the fault. After a fence a payload may depend on a
 * READ that has yet to finish, so it must not be taken early.
 */
static bool may_inline(const struct context *c, const struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
	return wr && !wr->next && wr->opcode <= WR_LAST_WITH_PAYLOAD && wr->count == 1 && !(wr->flags & SEND_INLINE) &&
	       wr->list->length <= MIN_INLINE && !c->fenced &&
	       region_covers(c, qp->pd->handle, wr->list->key, wr->list->address, wr->list->length);
}

/* Before rdma-core 64 the provider adds these lengths in 32 bits, and then copies over the end of its queue. */
static bool overflows_inline(const struct ibv_send_wr *wr)
{
	uint64_t length = 0;
	for (int i = 0; wr->flags & SEND_INLINE && i < wr->count; i++)
		length += wr->list[i].length;
	return length > UINT32_MAX;
}

/* post_before posts the requests up to last, and refuses the one after it. */
static int post_before(struct ibv_qp *qp, void *list, struct ibv_send_wr *last, void **refused)
{
	if (!last)
		return refuse(EINVAL, list, refused);
	struct ibv_send_wr *bad = last->next;
	last->next = NULL;
	int error = provider_post_send(qp, list, refused);
	last->next = bad;
	return error ?: refuse(EINVAL, bad, refused);
}

static int post_send(struct ibv_qp *qp, void *list, void **refused)
{
	struct context *c = context_behind(qp->context);
	int error = refusal(c, qp, DATA_POST_SEND);
	if (error)
		return refuse(error, list, refused);
	for (struct ibv_send_wr *wr = list, *last = NULL; wr; last = wr, wr = wr->next) {
		if (wr->flags & SEND_FENCE)
			c->fenced = true;
		if (overflows_inline(wr))
			return post_before(qp, list, last, refused);
	}
	if (!may_inline(c, qp, list))
		return provider_post_send(qp, list, refused);

	struct ibv_send_wr inlined = *(struct ibv_send_wr *)list;
	inlined.flags |= SEND_INLINE;
	error = provider_post_send(qp, &inlined, refused);
	if (refused && *refused == &inlined)
		*refused = list;
	return error;
}

static void announce_receive(const struct context *c, uint32_t slot)
{
	/* Either we see that the driver waits, or it sees the receive. */
	atomic_thread_fence(memory_order_seq_cst);
	if (qp_has(c, slot, QP_AWAITS_RECEIVE))
		ring(c, slot);
}

static int post_recv(struct ibv_qp *qp, void *list, void **refused)
{
	struct context *c = context_behind(qp->context);
	int error = refusal(c, qp, DATA_POST_RECV);
	if (error)
		return refuse(error, list, refused);
	error = provider_post_recv(qp, list, refused);
	announce_receive(c, qp->handle);
	return error;
}

static int post_srq_recv(struct ibv_srq *srq, void *list, void **refused)
{
	struct context *c = context_behind(srq->context);
	int error = context_refusal(c) ?: ask_rules(c, DATA_POST_SRQ_RECV, 0);
	if (error)
		return refuse(error, list, refused);
	error = provider_post_srq_recv(srq, list, refused);
	announce_receive(c, SHARED_SLOT);
	return error;
}

/* Under the sanitizer these stand in front of the three above, so that those cost no more without it. */

static int sanitized_post_send(struct ibv_qp *qp, void *list, void **refused)
{
	struct context *c = context_behind(qp->context);
	if (!c || !c->shadow)
		return post_send(qp, list, refused);
	sanitize_before_sends(c->shadow, qp->handle);
	int error = post_send(qp, list, refused);
	sanitize_sends(c->shadow, qp->handle, __builtin_return_address(0));
	return error;
}

static int sanitized_post_recv(struct ibv_qp *qp, void *list, void **refused)
{
	struct context *c = context_behind(qp->context);
	if (!c || !c->shadow)
		return post_recv(qp, list, refused);
	struct ibv_recv_wr *fitting = list, **end = &fitting;
	for (uint32_t room = sanitize_receive_room(c->shadow, qp->handle); *end && room > 0; room--)
		end = &(*end)->next;
	struct ibv_recv_wr *excess = *end;
	if (excess)
		*end = NULL;
	int error = fitting || !excess ? post_recv(qp, fitting, refused) : refusal(c, qp, DATA_POST_RECV);
	if (excess)
		*end = excess;
	sanitize_receives(c->shadow, qp->handle, __builtin_return_address(0));
	if (!excess || (error && fitting != excess))
		return error;
	if (!error)
		sanitize_receive_refused(c->shadow, qp->handle, excess->id, __builtin_return_address(0));
	return refuse(error ?: ENOMEM, excess, refused);
}

static int sanitized_post_srq_recv(struct ibv_srq *srq, void *list, void **refused)
{
	struct context *c = context_behind(srq->context);
	int error = post_srq_recv(srq, list, refused);
	if (c && c->shadow)
		sanitize_shared_receives(c->shadow, srq->handle, __builtin_return_address(0));
	return error;
}

void post_hook_context(struct ibv_context *verbs, bool sanitized)
{
	provider_post_send = verbs->post_send;
	provider_post_recv = verbs->post_recv;
	provider_post_srq_recv = verbs->post_srq_recv;
	atomic_thread_fence(memory_order_release);
	verbs->post_send = sanitized ? sanitized_post_send : post_send;
	verbs->post_recv = sanitized ? sanitized_post_recv : post_recv;
	verbs->post_srq_recv = sanitized ? sanitized_post_srq_recv : post_srq_recv;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	struct context *c = context_behind(qp->base.context);
	int error = refusal(c, &qp->base, DATA_POST_SEND);
	if (error) {
		qp->wr_abort(qp);
		return error;
	}
	if (!c->shadow)
		return provider_wr_complete(qp);
	sanitize_before_sends(c->shadow, qp->base.handle);
	error = provider_wr_complete(qp);
	sanitize_sends(c->shadow, qp->base.handle, __builtin_return_address(0));
	return error;
}

/* Before rdma-core 64 the provider's own function loses the length. */
static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *list)
{
	char joined[MAX_INLINE];
	size_t length = 0;
	for (; count > 0 && list->length <= sizeof(joined) - length; count--, length += list++->length)
		memcpy(joined + length, list->address, list->length);
	/* The provider refuses a length over the limit before it copies. */
	qp->wr_set_inline_data(qp, joined, count ? sizeof(joined) + 1 : length);
}

void post_hook_qp(struct ibv_qp_ex *qp)
{
	if (qp->wr_complete != wr_complete)
		provider_wr_complete = qp->wr_complete;
	qp->wr_complete = wr_complete;
	qp->wr_set_inline_data_list = wr_set_inline_data_list;
}
