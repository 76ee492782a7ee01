/* The lock, the tables and the rings. */
#include "shadow.h"

#include "../base/valgrind.h"

#include <sys/mman.h>

enum { RING_SLOT_LOG2 = 0, RING_MASK = 4, RING_PRODUCER = 128, RING_CONSUMER = 256, RING_HEADER = 384 };
enum { PLACE_OFFSET = 0, PLACE_SIZE = 8 };

struct shadow *shadows;
pid_t this_process;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int errno_of_holder;
static _Thread_local __attribute__((tls_model("initial-exec"))) bool is_holder;

/* A payload may well have bytes that were never set. */
void lock(void)
{
	int error = errno;
	is_holder = true;
	pthread_mutex_lock(&mutex);
	errno_of_holder = error;
	valgrind_silence(true);
}

bool holds_lock(void)
{
	return is_holder;
}

void unlock(void)
{
	int error = errno_of_holder;
	valgrind_silence(false);
	pthread_mutex_unlock(&mutex);
	is_holder = false;
	errno = error;
}

bool note_use(struct shadow *s)
{
	s->abandoned |= (*shared_word(s, CONTROL_USES))++ != s->uses++;
	return !s->abandoned;
}

void *table_at(struct table *t, uint32_t index, size_t size, bool make)
{
	if (index >= TABLE_FANOUT * TABLE_FANOUT)
		return NULL;
	char **page = &t->pages[index / TABLE_FANOUT];
	if (!*page && make)
		*page = map_zeroes(TABLE_FANOUT * size);
	return *page ? *page + index % TABLE_FANOUT * size : NULL;
}

void table_free(struct table *t, size_t size)
{
	for (size_t i = 0; i < TABLE_FANOUT; i++)
		if (t->pages[i])
			SYS(munmap, t->pages[i], TABLE_FANOUT * size);
}

struct cq *cq_of(struct shadow *s, uint32_t handle)
{
	struct cq *cq = RECORD(s->cqs, struct cq, handle, false);
	return cq && cq->ring.memory ? cq : NULL;
}

struct qp *qp_of(struct shadow *s, uint32_t handle)
{
	struct qp *qp = RECORD(s->qps, struct qp, handle, false);
	return qp && qp->handle ? qp : NULL;
}

struct queue *srq_of(struct shadow *s, uint32_t handle)
{
	struct queue *srq = RECORD(s->srqs, struct queue, handle, false);
	return srq && srq->requests ? srq : NULL;
}

struct region *region_of(struct shadow *s, uint32_t key)
{
	struct region *r = RECORD(s->regions, struct region, key >> 8, false);
	return r && key && r->key == key ? r : NULL;
}

bool ring_map(struct ring *r, int fd, const void *place)
{
	uint32_t size = u32_at(place, PLACE_SIZE);
	long memory = SYS(mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, u64_at(place, PLACE_OFFSET));
	if (memory == -1)
		return false;
	*r = (struct ring){ (char *)memory, size, u32_at((char *)memory, RING_MASK), u32_at((char *)memory, RING_SLOT_LOG2) };
	if (r->slot_log2 > 16 || RING_HEADER + (((uint64_t)r->mask + 1) << r->slot_log2) != size)
		ring_unmap(r);
	return r->memory;
}

void ring_unmap(struct ring *r)
{
	if (r->memory)
		SYS(munmap, r->memory, r->size);
	r->memory = NULL;
}

uint32_t ring_producer(const struct ring *r)
{
	return *(_Atomic uint32_t *)(r->memory + RING_PRODUCER) & r->mask;
}

uint32_t ring_consumer(const struct ring *r)
{
	return *(_Atomic uint32_t *)(r->memory + RING_CONSUMER) & r->mask;
}

char *ring_slot(const struct ring *r, uint32_t index)
{
	return r->memory + RING_HEADER + ((size_t)(index & r->mask) << r->slot_log2);
}

uint32_t gathered_in(const struct cq *cq)
{
	return cq->resizing ? 0 : (ring_producer(&cq->ring) - cq->claimed) & cq->ring.mask;
}
