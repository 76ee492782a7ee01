/* An open uverbs device. The program's descriptor is the memory that holds its queues. */
#ifndef VERBENA_CONTEXT_H
#define VERBENA_CONTEXT_H

#include "../sanitize/sanitize.h"

enum { CQ_PAGE = 4096 };

struct context {
	struct file file;
	/* number is the N of uverbsN. */
	uint32_t number;
	/* A forked child has its parent's link, and is silent on it, until it has joined by the secret. */
	struct link link;
	bool has_own_link;
	unsigned char secret[CONTEXT_SECRET_BYTES];
	void *guard;
	/* join makes sure that this process has a link of its own. */
	int (*join)(struct context *c);

	char *control;
	struct hidden *doorbell;
	/* mappings is this process's list of them, from its first registration on. */
	struct hidden *_Atomic mappings;
	/* shadow is NULL unless the stack sanitizes. */
	struct shadow *shadow;
	/* fenced is set for good once the program may have posted a fence. */
	atomic_bool fenced;

	/* The provider's functions are replaced once, when the first queue is made. */
	bool hooked;
	struct cq_state *_Atomic cqs[CONTROL_SLOTS / CQ_PAGE];

	/* abandoned says that no process is left to complete the work. The times are in nanoseconds. */
	atomic_bool abandoned;
	_Atomic uint64_t next_check, down_since;
};

static inline _Atomic uint32_t *control_word(const struct context *c, size_t table, uint32_t slot)
{
	return (_Atomic uint32_t *)(c->control + table) + slot;
}

/* post.c */

/* doorbell_write handles a doorbell or an arming, and returns 0 for any other command. */
ssize_t doorbell_write(struct context *c, const void *command, size_t size);

/* hooks.c. The caller makes these calls one at a time, with a command's cookie. */

void hook_new_cq(struct context *c, int fd, uint64_t cookie, uint32_t handle);
void hook_new_srq(struct context *c, int fd, uint64_t cookie);
void hook_new_qp(struct context *c, int fd, uint64_t cookie, uint32_t send_cq, uint32_t recv_cq);

/* poll.c */

void cq_states_release(struct context *c);

/* regions.c */

void region_add(const struct context *c, uint32_t pd, uint32_t handle, uint32_t key, uint64_t start, uint64_t length);
/* region_remove forgets one of a context's regions or, with handle 0, all. */
void region_remove(const struct context *c, uint32_t handle);

#endif
