/* ibv_start_poll and the ibv_wr_ calls, whose functions lie in each queue. */
#include "ibverbs.h"

#include <stdlib.h>

static start_poll_function *provider_start_poll;
static complete_function *provider_wr_complete;

static int start_poll(struct ibv_cq_ex *cq, void *attr)
{
	int error = provider_start_poll(cq, attr);
	if (error == ENOENT)
		pace_found_nothing(file_peek(cq->context->fd));
	return error;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	int error = send_refusal(&qp->base);
	if (!error)
		return provider_wr_complete(qp);
	qp->wr_abort(qp);
	return error;
}

/* Before version 64 the provider's own function loses the length. */
static void wr_set_inline_data_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *list)
{
	char joined[MAX_INLINE];
	size_t length = 0;
	for (; count > 0 && list->length <= sizeof(joined) - length; count--, length += list++->length)
		memcpy(joined + length, list->address, list->length);
	/* The provider refuses a length over the limit before it copies. */
	qp->wr_set_inline_data(qp, joined, count ? sizeof(joined) + 1 : length);
}

void extended_note_cq(struct file *file, uint32_t handle, uint64_t cookie)
{
	if (handle >= file->cq_room && handle < CONTROL_SLOTS) {
		uint64_t *grown = realloc(file->cq_cookies, (2 * handle + 1) * sizeof(*grown));
		if (grown) {
			memset(grown + file->cq_room, 0, (2 * handle + 1 - file->cq_room) * sizeof(*grown));
			file->cq_cookies = grown;
			file->cq_room = 2 * handle + 1;
		}
	}
	if (handle < file->cq_room)
		file->cq_cookies[handle] = cookie;
}

/*
 * The provider sets a completion queue's functions only after its command has
 * returned, so they are replaced when a queue pair first uses it. Its structure
 * for a plain queue is the same, with null in their place.
 */
static void hook_cq(int fd, struct file *file, uint32_t handle)
{
	uint64_t cookie = handle < file->cq_room ? file->cq_cookies[handle] : 0;
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)(uintptr_t)cookie;
	if (!cookie || !context_of(fd, cookie, sizeof(*cq)))
		return;
	file->cq_cookies[handle] = 0;
	provider_start_poll = provider_start_poll ?: cq->start_poll;
	atomic_thread_fence(memory_order_release);
	if (cq->start_poll && cq->start_poll == provider_start_poll)
		cq->start_poll = start_poll;
}

void extended_hook_qp(int fd, struct file *file, uint64_t cookie, uint32_t send_cq, uint32_t recv_cq)
{
	struct ibv_qp_ex *qp = (struct ibv_qp_ex *)(uintptr_t)cookie;

	hook_cq(fd, file, send_cq);
	hook_cq(fd, file, recv_cq);
	if (context_of(fd, cookie, sizeof(*qp)) && qp->wr_complete) {
		/* A fence that is posted this way is never seen. */
		file->fenced = true;
		provider_wr_complete = provider_wr_complete ?: qp->wr_complete;
		if (qp->wr_complete == provider_wr_complete) {
			qp->wr_complete = wr_complete;
			qp->wr_set_inline_data_list = wr_set_inline_data_list;
		}
	}
}
