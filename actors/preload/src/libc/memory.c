/* madvise and mremap, by which a program could otherwise tell that --pin has moved its pages. */
#include "libc.h"

#include "../pin/pin.h"

#include <sys/mman.h>

enum { FIXED_NOREPLACE = 0x100000 };

INTERPOSE(int, madvise, void *start, size_t length, int advice)
{
	pages_advised((uintptr_t)start, length, advice);
	return NEXT(madvise)(start, length, advice);
}

/*
 * was_split says whether a range, which on Linux would be one private mapping,
 * has been or still is pinned. The kernel would refuse to resize it, or grow it into the file.
 */
static bool was_split(uint64_t start, uint64_t end, int *protection)
{
	struct walk w;
	bool is_split = false;
	uint64_t at = start;
	if (!walk_begin(&w))
		return false;
	for (const struct mapping *m; at < end && (m = walk_to(&w, at)) && m->start <= at; at = m->end) {
		if ((m->inode && !is_pinned(m)) || (at > start && m->protection != *protection))
			break;
		is_split |= at > start || is_pinned(m);
		*protection = m->protection;
	}
	walk_end(&w);
	return is_split && at >= end;
}

typedef void *remap_function(void *, size_t, size_t, int, ...);

static void *grow_in_parts(remap_function *remap, char *old, size_t old_size, size_t size, int flags, void *target, int protection)
{
	const int kind = MAP_PRIVATE | MAP_ANONYMOUS;
	if (!(flags & MREMAP_FIXED) && SYS(mmap, old + old_size, size - old_size, protection, kind | FIXED_NOREPLACE, -1, 0) != -1)
		return old;
	if (!(flags & MREMAP_MAYMOVE))
		return (void *)(long)fail(ENOMEM);
	struct walk w;
	if (!walk_begin(&w))
		return (void *)(long)fail(ENOMEM);
	char *new = (char *)SYS(mmap, target, size, protection, kind | (target ? MAP_FIXED : 0), -1, 0);
	const struct mapping *m;
	for (size_t done = 0, part; new != MAP_FAILED && done < old_size && (m = walk_to(&w, (uintptr_t)old + done)); done += part) {
		part = lesser(m->end - (uintptr_t)old, old_size) - done;
		if (remap(old + done, part, part, MREMAP_MAYMOVE | MREMAP_FIXED, new + done) == MAP_FAILED)
			new = MAP_FAILED;
	}
	walk_end(&w);
	return new;
}

INTERPOSE(void *, mremap, void *old, size_t old_size, size_t size, int flags, ...)
{
	va_list rest;
	va_start(rest, flags);
	char *target = flags & ~MREMAP_MAYMOVE ? va_arg(rest, void *) : NULL;
	va_end(rest);

	int protection = 0;
	uint64_t start = (uintptr_t)old, from = page_ceiling(old_size), to = page_ceiling(size);
	bool moves = flags == (MREMAP_MAYMOVE | MREMAP_FIXED) && target && to >= from && (target + to <= (char *)old || target >= (char *)old + from);
	bool grows = !(flags & ~MREMAP_MAYMOVE) && to > from;
	if (pin_file_inode() && (moves || grows) && start == page_floor(start) && was_split(start, start + from, &protection))
		return grow_in_parts(NEXT(mremap), old, from, to, flags, target, protection);
	return NEXT(mremap)(old, old_size, size, flags, target);
}
