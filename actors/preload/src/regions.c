/*
 * A cache of registered regions that are still mapped, from which a small send
 * may be copied as it is posted. A miss only means the slower way.
 */
#include "preload.h"

#include <stdarg.h>
#include <sys/mman.h>

#define REGIONS 64

/* The rest is meant only while key is not zero, and unchanged after reading it. */
struct region {
	_Atomic uint32_t key, pd, handle;
	const struct file *_Atomic context;
	_Atomic uint64_t start, length;
};

static struct region regions[REGIONS];
static atomic_flag adding = ATOMIC_FLAG_INIT;

static struct region *place_of(const struct file *context, uint32_t key)
{
	return &regions[((key >> 8) + context->handle * (REGIONS / 4 + 1)) % REGIONS];
}

void region_add(const struct file *context, uint32_t pd, uint32_t handle, uint32_t key, uint64_t start, uint64_t length)
{
	struct region *r = place_of(context, key);
	if (atomic_flag_test_and_set(&adding))
		return;
	r->key = 0;
	r->context = context;
	r->pd = pd;
	r->handle = handle;
	r->start = start;
	r->length = length;
	r->key = key;
	atomic_flag_clear(&adding);
}

void region_remove(const struct file *context, uint32_t handle)
{
	for (struct region *r = regions; r < regions + REGIONS; r++)
		if (r->context == context && (!handle || r->handle == handle))
			r->key = 0;
}

bool region_covers(const struct file *context, uint32_t pd, uint32_t key, uint64_t start, uint64_t length)
{
	const struct region *r = place_of(context, key);
	if (!key || r->key != key)
		return false;
	uint64_t offset = start - r->start, room = r->length;
	return r->context == context && r->pd == pd && offset <= room && length <= room - offset && r->key == key;
}

/* Sending from memory that has gone must give an error completion, not a crash. */
static void forget_range(const void *address, size_t length)
{
	uint64_t start = (uintptr_t)address, end = start + length + (uint64_t)getpagesize() - 1;
	end &= ~((uint64_t)getpagesize() - 1);
	for (struct region *r = regions; r < regions + REGIONS; r++)
		if (r->key && start < r->start + r->length && r->start < end)
			r->key = 0;
}

EXPORT int munmap(void *address, size_t length)
{
	forget_range(address, length);
	return NEXT(munmap)(address, length);
}

EXPORT int mprotect(void *address, size_t length, int rights)
{
	if (!(rights & PROT_READ))
		forget_range(address, length);
	return NEXT(mprotect)(address, length, rights);
}

EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
	va_list rest;
	va_start(rest, flags);
	void *destination = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
	va_end(rest);
	forget_range(address, length);
	return NEXT(mremap)(address, length, new_length, flags, destination);
}
