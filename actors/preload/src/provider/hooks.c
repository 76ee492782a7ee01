/* Finds libibverbs' structures, whose function pointers the inline verbs call through. */
#include "provider.h"

/*
 * The cookie in a command that makes a queue is libibverbs' own structure for
 * it. A program that writes commands itself may give any, so none is followed
 * unchecked. The result is NULL unless it leads to fd's context.
 */
static struct ibv_context *context_of(int fd, uint64_t cookie, size_t size)
{
	if (cookie % sizeof(void *) || !pages_usable(cookie, size, true))
		return NULL;
	uint64_t address = u64_at((void *)(uintptr_t)cookie, 0);
	struct ibv_context *verbs = (struct ibv_context *)(uintptr_t)address;
	return address % sizeof(void *) || !pages_usable(address, sizeof(*verbs), true) || verbs->fd != fd ? NULL : verbs;
}

static void hook_context(struct context *c, struct ibv_context *verbs)
{
	if (verbs && !c->hooked) {
		c->hooked = true;
		poll_hook_context(verbs, c->shadow);
		post_hook_context(verbs, c->shadow);
	}
}

void hook_new_srq(struct context *c, int fd, uint64_t cookie)
{
	hook_context(c, context_of(fd, cookie, sizeof(struct ibv_srq)));
}

void hook_new_cq(struct context *c, int fd, uint64_t cookie, uint32_t handle)
{
	struct ibv_context *verbs = context_of(fd, cookie, sizeof(struct ibv_cq));
	struct cq_state *state = verbs ? cq_state_of(c, handle, true) : NULL;
	if (state)
		*state = (struct cq_state){ .unhooked = cookie };
	hook_context(c, verbs);
}

/*
 * The provider sets a completion queue's functions only after its command has
 * returned, so they are replaced when a queue pair first uses it. Its structure
 * for a plain queue is the same, with null in their place.
 */
static void hook_used_cq(struct context *c, int fd, uint32_t handle)
{
	struct cq_state *state = cq_state_of(c, handle, false);
	struct ibv_cq_ex *cq = state ? (struct ibv_cq_ex *)(uintptr_t)state->unhooked : NULL;
	if (!cq || !context_of(fd, state->unhooked, sizeof(*cq)))
		return;
	state->unhooked = 0;
	if (cq->start_poll)
		poll_hook_cq(cq);
}

void hook_new_qp(struct context *c, int fd, uint64_t cookie, uint32_t send_cq, uint32_t recv_cq)
{
	struct ibv_qp_ex *qp = (struct ibv_qp_ex *)(uintptr_t)cookie;

	hook_used_cq(c, fd, send_cq);
	hook_used_cq(c, fd, recv_cq);
	if (context_of(fd, cookie, sizeof(*qp)) && qp->wr_complete) {
		/* A fence that is posted this way is never seen. */
		c->fenced = true;
		post_hook_qp(qp);
	}
}
