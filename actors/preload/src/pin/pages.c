/* The process's file of pinned pages, and the moving of pages into it and out. */
#include "pin.h"

#include "../table/hidden.h"

#include <sys/resource.h>
#include <sys/stat.h>

/*
 * The file is sparse, and no place in it is used twice. The gap after each keeps a
 * mapping that has grown behind our back off its neighbour's pages.
 */
#define FILE_SIZE (1ULL << 61)
#define GAP (1ULL << 32)
/* A step bounds how long other threads wait, and how much memory exists twice. */
enum { STEP = 16 << 20 };
enum { CLOSES_ON_EXEC = 1, ALLOWS_SEALS = 2, ADD_SEALS = 1033, FIXED_SIZE = 7, PUNCH_HOLE = 3 };

static struct hidden *file;
static _Atomic uint64_t inode;
static dev_t device;
static uint64_t last_used;

/* Going over a limit on files' sizes would raise SIGXFSZ. */
static bool may_be_large(void)
{
	struct rlimit limit;
	return SYS(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit) == 0 && limit.rlim_cur >= FILE_SIZE;
}

int pin_file_open(void)
{
	if (file || !may_be_large())
		return hidden_fd(file);
	struct stat status;
	int fd = (int)SYS(memfd_create, "verbena-pinned", CLOSES_ON_EXEC | ALLOWS_SEALS);
	if (SYS(ftruncate, fd, FILE_SIZE) < 0 || SYS(fcntl, fd, ADD_SEALS, FIXED_SIZE) < 0 || SYS(fstat, fd, &status) < 0) {
		close_quietly(fd);
	} else if ((file = hidden_adopt(fd))) {
		device = status.st_dev;
		inode = status.st_ino;
	}
	return hidden_fd(file);
}

uint64_t pin_file_inode(void)
{
	return inode;
}

void pin_file_forget(void)
{
	hidden_close(file);
	file = NULL;
	inode = last_used = 0;
}

bool is_pinned(const struct mapping *m)
{
	return m->shared && m->inode == inode && m->device == device;
}

static bool transfer(long call, int fd, uint64_t address, uint64_t length, uint64_t offset)
{
	for (long done; length > 0; address += (uint64_t)done, offset += (uint64_t)done, length -= (uint64_t)done)
		if ((done = system_call(call, fd, (long)address, (long)length, (long)offset, 0, 0)) <= 0)
			return false;
	return true;
}

static bool is_zero(uint64_t page, uint64_t size)
{
	for (const uint64_t *word = (const uint64_t *)page; word < (const uint64_t *)(page + size); word += 4)
		if (word[0] | word[1] | word[2] | word[3])
			return false;
	return true;
}

/* Pages of zeroes stay holes. */
static bool store(int fd, uint64_t start, uint64_t length, uint64_t offset)
{
	const uint64_t page = (uint64_t)getpagesize();
	for (uint64_t from = 0, to; from < length; from = to + page) {
		for (to = from; to < length && !is_zero(start + to, page);)
			to += page;
		if (!transfer(SYS_pwrite64, fd, start + from, to - from, offset + from))
			return false;
	}
	return true;
}

static bool load(int fd, char *into, uint64_t length, uint64_t offset)
{
	const long end = (long)(offset + length);
	for (long from = (long)offset, to; from < end; from = to) {
		if ((from = SYS(lseek, fd, from, SEEK_DATA)) < 0 || from >= end)
			return from >= 0 || errno == ENXIO;
		to = (long)lesser((uint64_t)SYS(lseek, fd, from, SEEK_HOLE), (uint64_t)end);
		if (!transfer(SYS_pread64, fd, (uintptr_t)into + ((uint64_t)from - offset), (uint64_t)(to - from), (uint64_t)from))
			return false;
	}
	return true;
}

uint64_t pages_move(uint64_t start, uint64_t length, int protection, uint64_t *offset)
{
	struct pause pause;
	int fd = pin_file_open();
	uint64_t moved = 0;
	*offset = last_used + GAP;
	if (fd < 0 || *offset + length + GAP > FILE_SIZE || !may_be_large() || !pause_begin(&pause))
		return 0;
	last_used = *offset + length;
	for (bool goes_on = true; goes_on && moved < length;) {
		uint64_t at = start + moved, step = lesser(STEP, length - moved), place = *offset + moved;
		goes_on = pause_writes(&pause, at, step) && store(fd, at, step, place) && SYS(mmap, at, step, protection, MAP_SHARED | MAP_FIXED, fd, place) != -1;
		resume_writes(&pause, at, step);
		if (goes_on)
			moved += step;
		else
			SYS(fallocate, fd, PUNCH_HOLE, place, step);
	}
	pause_end(&pause);
	return moved;
}

char *pages_copy(uint64_t offset, uint64_t length)
{
	char *copy = map_zeroes(length);
	if (!copy || load(hidden_fd(file), copy, length, offset))
		return copy;
	SYS(munmap, copy, length);
	return NULL;
}

/* The steps come from one mapping, so that the kernel joins them again. */
static bool make_private(int fd, uint64_t start, uint64_t length, int protection, uint64_t offset)
{
	struct pause pause;
	char *copy = map_zeroes(length);
	uint64_t moved = 0;
	if (copy && pause_begin(&pause)) {
		for (bool goes_on = true; goes_on && moved < length;) {
			uint64_t at = start + moved, step = lesser(STEP, length - moved), place = offset + moved;
			goes_on = pause_writes(&pause, at, step) && load(fd, copy + moved, step, place) && SYS(mprotect, copy + moved, step, protection) == 0 &&
				  SYS(mremap, copy + moved, step, step, MREMAP_MAYMOVE | MREMAP_FIXED, at) != -1;
			resume_writes(&pause, at, step);
			if (goes_on) {
				SYS(fallocate, fd, PUNCH_HOLE, place, step);
				moved += step;
			}
		}
		pause_end(&pause);
	}
	if (copy && moved < length)
		SYS(munmap, copy + moved, length - moved);
	return moved == length;
}

/* give_back_from searches some addresses, and returns how many bytes it found, or -1 if one stays pinned. */
static long give_back_from(int fd, uint64_t offset, uint64_t length, uint64_t at, uint64_t end)
{
	struct walk w;
	long found = walk_begin(&w) ? 0 : -1;
	for (const struct mapping *m; found >= 0 && at < end && (m = walk_to(&w, at)); at = m->end) {
		uint64_t from = greater(offset, m->offset), to = lesser(offset + length, offset_in(m, m->end));
		if (is_pinned(m) && from < to)
			found = make_private(fd, m->start + (from - m->offset), to - from, m->protection, from) ? found + (long)(to - from) : -1;
	}
	walk_end(&w);
	return found;
}

bool pages_give_back(uint64_t offset, uint64_t length, uint64_t address)
{
	int fd = hidden_fd(file);
	long found = give_back_from(fd, offset, length, address, address + length);
	/* The rest has been unmapped, or moved with mremap. */
	if (found >= 0 && (uint64_t)found < length)
		found = give_back_from(fd, offset, length, 0, UINT64_MAX);
	return found >= 0 && SYS(fallocate, fd, PUNCH_HOLE, offset, length) == 0;
}

/* It takes no lock, since allocators call it with theirs held. */
static __attribute__((noinline)) void discard(uint64_t start, uint64_t length)
{
	KEEP_ERRNO;
	struct walk w;
	if (!walk_begin(&w))
		return;
	const struct mapping *m;
	for (uint64_t at = start, end = page_ceiling(start + length); at < end && (m = walk_to(&w, at)) && m->start < end; at = m->end) {
		at = greater(at, m->start);
		if (is_pinned(m))
			SYS(mmap, at, lesser(m->end, end) - at, m->protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	}
	walk_end(&w);
}

void pages_advised(uint64_t start, uint64_t length, int advice)
{
	enum { FREE = 8, DONTNEED_LOCKED = 24 };
	if (inode && start == page_floor(start) && (advice == MADV_DONTNEED || advice == FREE || advice == DONTNEED_LOCKED))
		discard(start, length);
}
