/*
 * Backtraces. Unwinding takes many times as long as a post, so the places on the
 * stack where a backtrace's addresses were found are remembered. If they hold the
 * same addresses at another call, it has the same backtrace.
 */
#include "shadow.h"

#include "../base/symbols.h"

enum { TRACES = 8192, PROBES = 64, SITES = 128, WAYS = 8, LARGEST_FRAME = 1 << 20, SMALLEST_PAGE = 4096 };

IMPORT(int, backtrace, void **, int);

struct trace {
	uint64_t frames[SANITIZER_FRAMES];
	uint32_t reported;
};

struct sighting {
	const uint64_t *base, *places[SANITIZER_FRAMES];
	trace_id id;
};

static struct {
	struct trace traces[TRACES];
	struct sighting sightings[SITES][WAYS];
	unsigned evictions;
} *known;

/* The first call of backtrace loads the unwinder, which must not happen under the lock. */
void traces_prepare(void)
{
	void *frame;
	NEXT(backtrace)(&frame, 1);
	lock();
	known = known ?: map_zeroes(sizeof(*known));
	unlock();
}

static uint64_t scatter(uint64_t value)
{
	return value * 0x9E3779B97F4A7C15 >> 32;
}

/* intern returns zero if the table is too full. */
static trace_id intern(const uint64_t *frames)
{
	uint64_t hash = 0;
	for (size_t i = 0; i < SANITIZER_FRAMES; i++)
		hash = scatter(hash ^ frames[i]) + hash;
	for (size_t probe = 0; probe < PROBES; probe++) {
		trace_id id = 1 + (hash + probe) % (TRACES - 1);
		uint64_t *kept = known->traces[id].frames;
		if (!kept[0])
			memcpy(kept, frames, sizeof(known->traces[id].frames));
		if (memcmp(kept, frames, sizeof(known->traces[id].frames)) == 0)
			return id;
	}
	return 0;
}

/* find_above looks for a return address. A signed one is not there, so the search may reach the stack's end. */
static const uint64_t *find_above(const uint64_t *from, uint64_t address)
{
	for (const uint64_t *at = from + 1; at < from + LARGEST_FRAME / sizeof(*at); at++) {
		if ((uintptr_t)at % SMALLEST_PAGE == 0 && !bytes_readable((uintptr_t)at, 1))
			break;
		if (*at == address)
			return at;
	}
	return NULL;
}

static bool is_seen_again(const struct sighting *s, const uint64_t *base)
{
	const uint64_t *frames = known->traces[s->id].frames;
	if (s->base != base)
		return false;
	for (size_t i = 0; i < SANITIZER_FRAMES && frames[i]; i++)
		if (*s->places[i] != frames[i])
			return false;
	return true;
}

/* unwind leaves out what lies within caller. musl has no unwinder, so there that is all. */
static trace_id unwind(const void *caller)
{
	enum { OWN_FRAMES = 8 };
	void *all[OWN_FRAMES + SANITIZER_FRAMES];
	uint64_t frames[SANITIZER_FRAMES] = { (uintptr_t)caller };
	int count = NEXT(backtrace)(all, COUNT(all)), first = 0;
	while (caller && first < count && all[first] != caller)
		first++;
	for (int i = first; i < count && i - first < SANITIZER_FRAMES; i++)
		frames[i - first] = (uintptr_t)all[i];
	return frames[0] ? intern(frames) : 0;
}

__attribute__((noinline)) trace_id trace_here(const void *caller)
{
	const uint64_t *base = __builtin_frame_address(0), *at = base;
	if (!known || !caller)
		return known ? unwind(NULL) : 0;
	struct sighting *ways = known->sightings[scatter((uintptr_t)base ^ (uintptr_t)caller) % SITES];
	for (size_t way = 0; way < WAYS; way++)
		if (is_seen_again(&ways[way], base))
			return ways[way].id;

	struct sighting fresh = { .base = base, .id = unwind(caller) };
	const uint64_t *frames = known->traces[fresh.id].frames;
	for (size_t i = 0; at && i < SANITIZER_FRAMES && frames[i]; i++)
		at = fresh.places[i] = find_above(at, frames[i]);
	if (at && fresh.id)
		ways[known->evictions++ % WAYS] = fresh;
	return fresh.id;
}

void trace_copy(uint64_t *to, trace_id id)
{
	if (known)
		memcpy(to, known->traces[id].frames, sizeof(known->traces[id].frames));
}

bool trace_first_report(trace_id site, uint32_t kind, bool doubtful)
{
	uint32_t bit = 1U << (2 * (kind - SANITIZER_FIRST_MISUSE) + doubtful);
	if (!known || known->traces[site].reported & bit)
		return false;
	known->traces[site].reported |= bit;
	return true;
}
