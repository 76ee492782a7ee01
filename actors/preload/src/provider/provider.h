/* What the files of this directory share. */
#ifndef VERBENA_PROVIDER_H
#define VERBENA_PROVIDER_H

#include "context.h"
#include "ibverbs.h"

struct cq_state {
	/* unhooked is the program's structure, until its functions have been replaced. */
	uint64_t unhooked;
	/* locked lasts from ibv_start_poll to ibv_end_poll, and has_entry while the provider is between the two. */
	atomic_bool locked;
	bool has_entry;
};

static inline struct context *context_behind(const struct ibv_context *verbs)
{
	return file_peek(verbs->fd, FILE_VERBS);
}

/* post.c */

void post_hook_context(struct ibv_context *verbs, bool sanitized);
void post_hook_qp(struct ibv_qp_ex *qp);

/* poll.c */

void poll_hook_context(struct ibv_context *verbs, bool sanitized);
void poll_hook_cq(struct ibv_cq_ex *cq);
/* cq_state_of returns NULL for a queue that has none, unless it may make one. */
struct cq_state *cq_state_of(struct context *c, uint32_t handle, bool make);

/* pace.c */

void pace_posted(void);
/* pace_found_nothing returns the time, in nanoseconds. */
uint64_t pace_found_nothing(const struct context *c);

/* regions.c */

/* region_covers says whether a range of up to a page is registered and can be read. */
bool region_covers(const struct context *c, uint32_t pd, uint32_t key, uint64_t start, uint64_t length);

#endif
