/*
 * Posting, polling and arming. They go through the control page, and cost a
 * system call only to wake a driver that sleeps, to let it run, or to check a
 * small payload before it is copied.
 */
#include "ibverbs.h"

#include <sys/syscall.h>

enum { VERB_ARM = 23, ARM_SIZE = 16, ARM_CQ = 8, ARM_SOLICITED_ONLY = 12 };
enum { VERB_DOORBELL = 28, DOORBELL_SIZE = 32, DOORBELL_QP = 16, DOORBELL_COUNT = 20 };

/* The provider's own functions. Every device has the same provider. */
static poll_function *provider_poll_cq;
static post_function *provider_post_send, *provider_post_recv;
static post_shared_function *provider_post_srq_recv;

static _Atomic uint64_t *double_word(const struct file *file, size_t table, uint32_t slot)
{
	return (_Atomic uint64_t *)(file->control + table) + slot;
}

static bool qp_has(const struct file *file, uint32_t qp, uint32_t bit)
{
	return qp < CONTROL_SLOTS && *control_word(file, CONTROL_QP, qp) & bit;
}

static void ring(const struct file *file, uint32_t qp)
{
	_Atomic uint32_t *sleeping = control_word(file, CONTROL_SLEEPING, 0);
	const uint64_t one = 1;

	*double_word(file, CONTROL_READY, qp / 64) |= one << qp % 64;
	*double_word(file, CONTROL_SUMMARY, 0) |= one << qp / 64 % 64;
	/* A raw call is no cancellation point, and the provider holds a lock. */
	if (*sleeping && atomic_exchange(sleeping, 0))
		syscall(SYS_write, file->doorbell, &one, sizeof(one));
}

ssize_t datapath_write(struct file *file, const void *command, size_t size)
{
	if (size == DOORBELL_SIZE && u32_at(command, 0) == VERB_DOORBELL && u32_at(command, DOORBELL_COUNT) == 0) {
		uint32_t qp = u32_at(command, DOORBELL_QP);
		if (!qp_has(file, qp, QP_MAY_SEND))
			return fail(EINVAL);
		ring(file, qp);
		pace_posted();
		return (ssize_t)size;
	}
	if (size == ARM_SIZE && u32_at(command, 0) == VERB_ARM) {
		uint32_t cq = u32_at(command, ARM_CQ);
		if (cq >= CONTROL_SLOTS)
			return fail(EINVAL);
		*control_word(file, CONTROL_ARM, cq) |= u32_at(command, ARM_SOLICITED_ONLY) ? ARM_SOLICITED : ARM_ALL;
		return (ssize_t)size;
	}
	return 0;
}

static int poll_cq(struct ibv_cq *cq, int room, void *completions)
{
	int found = provider_poll_cq(cq, room, completions);
	if (found == 0)
		pace_found_nothing(file_peek(cq->context->fd));
	return found;
}

/* The provider queues first and asks afterwards, which would leave refused work queued. */
static int refusal(const struct file *file, const struct ibv_qp *qp, uint32_t right, void *list, void **refused)
{
	int error = !file ? EBADF : file->inherited ? EACCES : !qp_has(file, qp->handle, right) ? EINVAL : 0;
	if (error && refused)
		*refused = list;
	return error;
}

int send_refusal(const struct ibv_qp *qp)
{
	return refusal(file_peek(qp->context->fd), qp, QP_MAY_SEND, NULL, NULL);
}

/*
 * Reaching into this process costs the driver far more than a few bytes do, so
 * a small payload travels in the queue. Anything doubtful goes the usual way,
 * where the driver finds the fault. After a fence a payload may depend on a
 * READ that has yet to finish, so it must not be taken early.
 */
static bool may_inline(struct file *file, const struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
	for (const struct ibv_send_wr *each = wr; each; each = each->next)
		if (each->flags & SEND_FENCE)
			file->fenced = true;
	return wr && !wr->next && wr->opcode <= WR_LAST_WITH_PAYLOAD && wr->count == 1 && !(wr->flags & SEND_INLINE) &&
	       wr->list->length <= MIN_INLINE && !file->fenced &&
	       region_covers(file, qp->pd->handle, wr->list->key, wr->list->address, wr->list->length);
}

static int post_send(struct ibv_qp *qp, void *list, void **refused)
{
	struct file *file = file_peek(qp->context->fd);
	int error = refusal(file, qp, QP_MAY_SEND, list, refused);
	if (error || !may_inline(file, qp, list))
		return error ?: provider_post_send(qp, list, refused);

	struct ibv_send_wr inlined = *(struct ibv_send_wr *)list;
	inlined.flags |= SEND_INLINE;
	error = provider_post_send(qp, &inlined, refused);
	if (refused && *refused == &inlined)
		*refused = list;
	return error;
}

static void announce_receive(const struct file *file, uint32_t slot)
{
	/* Either we see that the driver waits, or it sees the receive. */
	atomic_thread_fence(memory_order_seq_cst);
	if (qp_has(file, slot, QP_AWAITS_RECEIVE))
		ring(file, slot);
}

static int post_recv(struct ibv_qp *qp, void *list, void **refused)
{
	const struct file *file = file_peek(qp->context->fd);
	int error = refusal(file, qp, QP_MAY_RECEIVE, list, refused);
	if (error)
		return error;
	error = provider_post_recv(qp, list, refused);
	announce_receive(file, qp->handle);
	return error;
}

static int post_srq_recv(struct ibv_srq *srq, void *list, void **refused)
{
	const struct file *file = file_peek(srq->context->fd);
	if (!file || file->inherited) {
		*refused = list;
		return file ? EACCES : EBADF;
	}
	int error = provider_post_srq_recv(srq, list, refused);
	announce_receive(file, SHARED_SLOT);
	return error;
}

struct ibv_context *context_of(int fd, uint64_t cookie, size_t size)
{
	if (cookie % sizeof(void *) || !pages_usable(cookie, size, true))
		return NULL;
	uint64_t address = u64_at((void *)(uintptr_t)cookie, 0);
	struct ibv_context *context = (struct ibv_context *)(uintptr_t)address;
	return address % sizeof(void *) || !pages_usable(address, sizeof(*context), true) || context->fd != fd ? NULL : context;
}

/* The context has the table that the inline verbs call through. */
void datapath_hook(int fd, uint64_t ibv_cq)
{
	struct ibv_context *context = context_of(fd, ibv_cq, sizeof(struct ibv_cq));
	if (!context)
		return;

	if (context->poll_cq != poll_cq) {
		/* Taken once: in a later context they may be another tool's wrappers of ours. */
		provider_poll_cq = provider_poll_cq ?: context->poll_cq;
		provider_post_send = provider_post_send ?: context->post_send;
		provider_post_recv = provider_post_recv ?: context->post_recv;
		provider_post_srq_recv = provider_post_srq_recv ?: context->post_srq_recv;
		atomic_thread_fence(memory_order_release);
		if (context->poll_cq == provider_poll_cq)
			context->poll_cq = poll_cq;
		if (context->post_send == provider_post_send)
			context->post_send = post_send;
		if (context->post_recv == provider_post_recv)
			context->post_recv = post_recv;
		if (context->post_srq_recv == provider_post_srq_recv)
			context->post_srq_recv = post_srq_recv;
	}
}
