/*
 * A child would share the pinned pages with its parent. So they are copied just
 * before the fork, as Linux copies pinned pages, and the child takes the copies.
 */
#include "pin.h"

struct copy {
	uint64_t start, length, offset;
	char *pages;
	struct copy *next;
};

/* They are in the order of their addresses. */
static struct copy *copies;

void copies_take(void)
{
	struct walk w;
	struct copy **end = &copies;
	if (!pin_file_inode() || !walk_begin(&w))
		return;
	for (const struct mapping *m = walk_to(&w, 0); m; m = walk_to(&w, m->end)) {
		if (is_pinned(m) && (*end = map_zeroes(sizeof(**end)))) {
			**end = (struct copy){ m->start, m->end - m->start, m->offset, pages_copy(m->offset, m->end - m->start), NULL };
			end = &(*end)->next;
		}
	}
	walk_end(&w);
}

static void drop_first(void)
{
	struct copy *first = copies;
	copies = first->next;
	if (first->pages)
		SYS(munmap, first->pages, first->length);
	SYS(munmap, first, sizeof(*first));
}

void copies_drop(void)
{
	while (copies)
		drop_first();
}

/* Another thread may have changed a mapping since it was copied. */
static char *copy_for(const struct mapping *m)
{
	while (copies && copies->start < m->start)
		drop_first();
	char *pages = copies && copies->start == m->start && copies->length == m->end - m->start && copies->offset == m->offset ? copies->pages : NULL;
	if (!pages)
		return pages_copy(m->offset, m->end - m->start);
	copies->pages = NULL;
	return pages;
}

static bool install(const struct mapping *m)
{
	char *pages = copy_for(m);
	uint64_t length = m->end - m->start;
	return pages && SYS(mprotect, pages, length, m->protection) == 0 && SYS(mremap, pages, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, m->start) != -1;
}

void copies_install(void)
{
	enum { FAILED = 127 };
	struct walk w;
	if (!pin_file_inode())
		return;
	bool has_own = walk_begin(&w) || !copies;
	for (const struct mapping *m = walk_to(&w, 0); has_own && m; m = walk_to(&w, m->end))
		has_own = !is_pinned(m) || install(m);
	walk_end(&w);
	copies_drop();
	if (!has_own) {
		COMPLAIN("a forked child ends, since it cannot have its own copy of the pinned memory: ", strerror(errno));
		SYS(exit_group, FAILED);
	}
}
