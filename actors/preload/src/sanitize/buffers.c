/* Whether a request's buffers are still the pages that were registered, and still hold what was posted. */
#include "shadow.h"

#include <sys/mman.h>

typedef uint64_t pair __attribute__((vector_size(16), aligned(1), may_alias));

/* Sums, and sums of the sums, show a change to any word or to their order, and run at the speed of memory. */
static uint64_t digest_of(const struct span *span)
{
	const unsigned char *at = (const unsigned char *)(uintptr_t)span->address, *end = at + span->length;
	pair low = { 0 }, high = { 0 }, low_sums = { 0 }, high_sums = { 0 };
	uint64_t digest = 0;
	for (; end - at >= 2 * (ptrdiff_t)sizeof(pair); at += 2 * sizeof(pair)) {
		low_sums += low += ((const pair *)at)[0];
		high_sums += high += ((const pair *)at)[1];
	}
	const uint64_t sums[] = { low[0], low[1], high[0], high[1], low_sums[0], low_sums[1], high_sums[0], high_sums[1] };
	for (size_t i = 0; i < COUNT(sums); i++)
		digest = ((digest << 23 | digest >> 41) ^ sums[i]) * 0x9E3779B97F4A7C15;
	while (at < end)
		digest = (digest ^ *at++) * 0x100000001B3;
	return digest;
}

static bool is_mapped(const struct span *span)
{
	uint64_t start = span->address & -(uint64_t)getpagesize();
	return SYS(msync, start, span->address + span->length - start, MS_ASYNC) == 0;
}

/* Only the stack sees pages being replaced. It is asked once for each region, after each time that some were. */
static void check_pages(struct shadow *s, uint32_t qp_number, const struct request *r, const struct span *span, bool is_gone)
{
	struct region *region = region_of(s, span->key);
	uint32_t unmappings = *shared_word(s, CONTROL_UNMAPPINGS);
	if (region->whole_at == unmappings && !is_gone)
		return;
	struct sanitizer_message m = about(SANITIZER_USE, qp_number, r, span);
	m.flags = is_gone ? SANITIZER_GONE : 0;
	trace_copy(m.call, r->posted);
	if (tell(s, &m, -1) & SANITIZER_WHOLE)
		region->whole_at = unmappings;
}

void buffers_posted(struct shadow *s, uint32_t qp_number, struct request *r, bool is_payload)
{
	r->has_digests = is_payload;
	for (struct span *span = r->span; span < r->span + r->spans; span++) {
		if (!span->length)
			continue;
		bool is_unreadable = is_payload && !bytes_readable(span->address, span->length);
		check_pages(s, qp_number, r, span, is_unreadable && !is_mapped(span));
		r->has_digests &= !is_unreadable;
		if (r->has_digests)
			span->digest = digest_of(span);
	}
}

/*
 * finds_access looks in the adapter's log, from a count on, for a store that overlaps span
 * or, with NULL, one that a peer asked for. What the log has lost may have been one.
 */
static bool finds_access(const struct shadow *s, uint64_t from, const struct span *span)
{
	const struct logged_access *log = (const struct logged_access *)(s->control + CONTROL_ACCESSES);
	uint64_t end = *shared_count(s, CONTROL_LOGGED);
	if (!*shared_word(s, CONTROL_LOGGING) || end - from >= LOGGED_ACCESSES)
		return true;
	for (uint64_t i = from; i != end; i++) {
		const struct logged_access *a = &log[i % LOGGED_ACCESSES];
		uint64_t kind = a->address >> ACCESS_KIND_SHIFT, address = a->address & ((1ULL << ACCESS_KIND_SHIFT) - 1);
		if (span ? kind != ACCESS_READ && overlaps(span, address, a->length) : kind == ACCESS_PEERS_WRITE)
			return true;
	}
	return *shared_count(s, CONTROL_LOGGED) - from >= LOGGED_ACCESSES;
}

bool may_have_reply(const struct shadow *s, const struct request *r)
{
	return finds_access(s, r->landed, NULL);
}

/* Another context can reach the same memory, if it has a region there. */
static bool was_placed(const struct shadow *s, const struct request *r, const struct span *span)
{
	for (const struct shadow *other = shadows; other; other = other->next) {
		uint64_t end = *shared_count(other, CONTROL_LOGGED);
		if (finds_access(other, other == s ? r->landed : end < LOGGED_ACCESSES / 2 ? 0 : end - LOGGED_ACCESSES / 2, span))
			return true;
	}
	return false;
}

void buffers_released(struct shadow *s, uint32_t qp_number, struct request *r)
{
	for (struct span *span = r->span; r->has_digests && span < r->span + r->spans; span++) {
		if (!span->length)
			continue;
		bool is_readable = bytes_readable(span->address, span->length);
		if (is_readable ? digest_of(span) == span->digest || was_placed(s, r, span) : is_mapped(span))
			continue;
		struct sanitizer_message m = about(MISUSE_SEND_BUFFER_CHANGED, qp_number, r, span);
		m.flags = (may_have_reply(s, r) ? SANITIZER_DOUBTFUL : 0) | (is_readable ? 0 : SANITIZER_GONE);
		report(s, &m, r->posted, 0, r->posted);
	}
}
