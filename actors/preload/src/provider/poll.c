/* Polling. It costs a system call only to let the driver run, and now and then to see that it still can. */
#include "provider.h"

#include <sys/mman.h>

enum { MILLISECOND = 1000000, CHECK_INTERVAL_MS = 100 };
/* A driver that has lost its stack flushes all work within two seconds. */
enum { FLUSH_PATIENCE_MS = 3000 };

/* The provider's own functions. Every device has the same provider. */
static poll_function *provider_poll_cq;
static start_poll_function *provider_start_poll;
static next_poll_function *provider_next_poll;
static end_poll_function *provider_end_poll;

struct cq_state *cq_state_of(struct context *c, uint32_t handle, bool make)
{
	if (!c || handle >= CONTROL_SLOTS)
		return NULL;
	struct cq_state *page = c->cqs[handle / CQ_PAGE];
	if (!page && make)
		c->cqs[handle / CQ_PAGE] = page = map_zeroes(CQ_PAGE * sizeof(*page));
	return page ? &page[handle % CQ_PAGE] : NULL;
}

void cq_states_release(struct context *c)
{
	for (size_t i = 0; i < COUNT(c->cqs); i++)
		if (c->cqs[i])
			SYS(munmap, c->cqs[i], CQ_PAGE * sizeof(struct cq_state));
}

/* Whoever flushes a queue pair also takes away its right to post. */
static bool has_unflushed_qp(const struct context *c)
{
	for (uint32_t qp = 0; qp < CONTROL_SLOTS; qp++)
		if (*control_word(c, CONTROL_QP, qp) & (QP_MAY_SEND | QP_MAY_RECEIVE))
			return true;
	return false;
}

/* If the stack and its driver die together, nothing else would tell a program that only polls. */
static bool is_abandoned(struct context *c, uint64_t now)
{
	uint64_t due = c->next_check;
	if (now < due || !atomic_compare_exchange_strong(&c->next_check, &due, now + CHECK_INTERVAL_MS * MILLISECOND))
		return c->abandoned;
	if (!link_is_down(&c->link)) {
		c->down_since = 0;
	} else if (!c->down_since) {
		c->down_since = now;
	} else if (now - c->down_since >= (uint64_t)FLUSH_PATIENCE_MS * MILLISECOND) {
		c->next_check = UINT64_MAX;
		c->abandoned = has_unflushed_qp(c);
		if (c->abandoned)
			COMPLAIN("the stack and its driver have both died, so polling and posting fail; start the stack and then the program again");
	}
	return c->abandoned;
}

/* found_nothing returns the errno, if any, that an empty poll is to give. */
static int found_nothing(const struct ibv_context *verbs)
{
	struct context *c = context_behind(verbs);
	uint64_t now = pace_found_nothing(c);
	return c && is_abandoned(c, now) ? errno = EIO : 0;
}

static int poll_cq(struct ibv_cq *cq, int room, void *completions)
{
	return provider_poll_cq(cq, room, completions) ?: -found_nothing(cq->context);
}

static int sanitized_poll_cq(struct ibv_cq *cq, int room, void *completions)
{
	struct context *c = context_behind(cq->context);
	return poll_cq(cq, c && c->shadow ? sanitize_poll(c->shadow, cq->handle, room) : room, completions);
}

void poll_hook_context(struct ibv_context *verbs, bool sanitized)
{
	provider_poll_cq = verbs->poll_cq;
	atomic_thread_fence(memory_order_release);
	verbs->poll_cq = sanitized ? sanitized_poll_cq : poll_cq;
}

/*
 * When the provider's next_poll finds nothing, it skips an entry before
 * rdma-core 55, and releases its lock too early before 59. So each entry gets
 * a start_poll and an end_poll of its own, and our lock covers the batch.
 */
static struct cq_state *state_of(const struct ibv_cq_ex *cq)
{
	return cq_state_of(context_behind(cq->context), cq->handle, false);
}

static int start_entry(struct ibv_cq_ex *cq, void *attr)
{
	struct context *c = context_behind(cq->context);
	return c && c->shadow && !sanitize_poll(c->shadow, cq->handle, 1) ? ENOENT : provider_start_poll(cq, attr);
}

static int start_poll(struct ibv_cq_ex *cq, void *attr)
{
	struct cq_state *state = state_of(cq);
	if (!state)
		return provider_start_poll(cq, attr);
	while (atomic_exchange_explicit(&state->locked, true, memory_order_acquire))
		SYS(sched_yield);
	int error = start_entry(cq, attr);
	if ((state->has_entry = !error))
		return 0;
	atomic_store_explicit(&state->locked, false, memory_order_release);
	return error == ENOENT ? found_nothing(cq->context) ?: ENOENT : error;
}

static int next_poll(struct ibv_cq_ex *cq)
{
	struct cq_state *state = state_of(cq);
	uint32_t no_attributes = 0;
	if (!state)
		return provider_next_poll(cq);
	if (state->has_entry)
		provider_end_poll(cq);
	int error = start_entry(cq, &no_attributes);
	state->has_entry = !error;
	return error;
}

static void end_poll(struct ibv_cq_ex *cq)
{
	struct cq_state *state = state_of(cq);
	if (!state || state->has_entry)
		provider_end_poll(cq);
	if (state) {
		state->has_entry = false;
		atomic_store_explicit(&state->locked, false, memory_order_release);
	}
}

/* The queue is still empty, so no thread is between a start and an end. */
void poll_hook_cq(struct ibv_cq_ex *cq)
{
	provider_start_poll = cq->start_poll;
	provider_next_poll = cq->next_poll;
	provider_end_poll = cq->end_poll;
	atomic_thread_fence(memory_order_release);
	cq->end_poll = end_poll;
	cq->next_poll = next_poll;
	cq->start_poll = start_poll;
}
