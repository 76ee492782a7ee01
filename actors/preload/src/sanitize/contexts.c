/* The start and the end of a context's shadow. */
#include "shadow.h"

static void check_all_unpolled(struct shadow *s)
{
	for (uint32_t handle = 0; handle < s->cq_limit && !s->abandoned && *shared_word(s, CONTROL_USES) == s->uses; handle++)
		if (cq_of(s, handle))
			check_unpolled(s, cq_of(s, handle));
}

/* A forked child that only exits has done nothing wrong. */
static pid_t first_process;

__attribute__((destructor)) static void check_at_exit(void)
{
	if (!first_process || first_process != SYS(getpid) || holds_lock())
		return;
	lock();
	for (struct shadow *s = shadows; s; s = s->next)
		check_all_unpolled(s);
	unlock();
}

static void forked(void)
{
	this_process = (pid_t)SYS(getpid);
	for (struct shadow *s = shadows; s; s = s->next)
		s->commanding = UNLOCKED;
	unlock();
}

struct shadow *sanitize_open(char *control, struct link *link, uint32_t device)
{
	static uint32_t serials;
	struct shadow *s = u32_at(control, CONTROL_SANITIZED) ? map_zeroes(sizeof(*s)) : NULL;
	if (!s)
		return NULL;
	traces_prepare();
	lock();
	if (!first_process) {
		first_process = this_process = (pid_t)SYS(getpid);
		on_fork(lock, unlock, forked);
	}
	s->control = control;
	s->link = link;
	s->device = device;
	s->serial = ++serials;
	s->next = shadows;
	shadows = s;
	unlock();
	return s;
}

void sanitize_close(struct shadow *s)
{
	lock();
	struct shadow **link = &shadows;
	while (*link != s)
		link = &(*link)->next;
	*link = s->next;
	if (s->attached == this_process) {
		check_all_unpolled(s);
		tell(s, &(struct sanitizer_message){ .what = SANITIZER_DETACH }, -1);
	}
	for (uint32_t handle = 0; handle < s->qp_limit; handle++)
		forget_qp(s, qp_of(s, handle));
	for (uint32_t handle = 0; handle < s->cq_limit; handle++)
		if (cq_of(s, handle))
			ring_unmap(&cq_of(s, handle)->ring);
	for (uint32_t handle = 0; handle < s->srq_limit; handle++)
		if (srq_of(s, handle))
			queue_close(srq_of(s, handle));
	table_free(&s->cqs, sizeof(struct cq));
	table_free(&s->qps, sizeof(struct qp));
	table_free(&s->srqs, sizeof(struct queue));
	table_free(&s->qp_by_number, sizeof(uint32_t));
	table_free(&s->regions, sizeof(struct region));
	table_free(&s->key_by_handle, sizeof(uint32_t));
	SYS(munmap, s, sizeof(*s));
	unlock();
}

void sanitize_shmdt(const void *address)
{
	if (!first_process)
		return;
	lock();
	if (shadows)
		tell(shadows, &(struct sanitizer_message){ .what = SANITIZER_UNMAP, .address = (uintptr_t)address }, -1);
	unlock();
}
