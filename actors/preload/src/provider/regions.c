/*
 * A cache of registered regions, from which a small send may be copied as it
 * is posted. A miss only means the slower way.
 */
#include "provider.h"

#include "../base/valgrind.h"

#define REGIONS 64

/* The rest is meant only while key is not zero, and unchanged after reading it. */
struct region {
	_Atomic uint32_t key, pd, handle;
	const struct context *_Atomic context;
	_Atomic uint64_t start, length;
};

static struct region regions[REGIONS];
static atomic_flag adding = ATOMIC_FLAG_INIT;

static struct region *place_of(const struct context *c, uint32_t key)
{
	return &regions[((key >> 8) + c->number * (REGIONS / 4 + 1)) % REGIONS];
}

void region_add(const struct context *c, uint32_t pd, uint32_t handle, uint32_t key, uint64_t start, uint64_t length)
{
	struct region *r = place_of(c, key);
	/* Valgrind would report the call by which bytes_readable looks. */
	if (under_valgrind() || atomic_flag_test_and_set(&adding))
		return;
	r->key = 0;
	r->context = c;
	r->pd = pd;
	r->handle = handle;
	r->start = start;
	r->length = length;
	r->key = key;
	atomic_flag_clear(&adding);
}

void region_remove(const struct context *c, uint32_t handle)
{
	for (struct region *r = regions; r < regions + REGIONS; r++)
		if (r->context == c && (!handle || r->handle == handle))
			r->key = 0;
}

/* Sending from memory that has gone must give an error completion, not a crash. */
bool region_covers(const struct context *c, uint32_t pd, uint32_t key, uint64_t start, uint64_t length)
{
	const struct region *r = place_of(c, key);
	if (!key || r->key != key)
		return false;
	uint64_t offset = start - r->start, room = r->length;
	if (r->context != c || r->pd != pd || offset > room || length > room - offset || r->key != key)
		return false;
	return bytes_readable(start, length);
}
