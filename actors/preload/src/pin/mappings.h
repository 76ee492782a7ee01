/* What this process has mapped where. */
#ifndef VERBENA_MAPPINGS_H
#define VERBENA_MAPPINGS_H

#include "../base/base.h"

#include <limits.h>
#include <sys/mman.h>

struct mapping {
	uint64_t start, end, offset, inode;
	dev_t device;
	int protection;
	bool shared;
	/* name lasts until the next call. */
	const char *name;
};

/* A walk goes up through the addresses, and never back. */
struct walk {
	int fd;
	/* Before Linux 6.11 the list can only be read as text, from its start. */
	bool reads_text;
	struct mapping current, previous;
	size_t taken, filled;
	char text[PATH_MAX + 256];
};

/* mappings_open returns the list's descriptor. is_private uses one, and says false if it cannot tell at once. */
int mappings_open(void);
bool is_private(int mappings, uint64_t address);

bool walk_begin(struct walk *w);
void walk_end(struct walk *w);
/* walk_to returns the first mapping that ends above an address, or NULL. */
const struct mapping *walk_to(struct walk *w, uint64_t address);
/* walk_is_at_stack says whether the mapping that was returned last looks like some thread's stack. */
bool walk_is_at_stack(struct walk *w);

static inline uint64_t lesser(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t greater(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t page_floor(uint64_t address)
{
	return address & -(uint64_t)getpagesize();
}

static inline uint64_t page_ceiling(uint64_t address)
{
	return page_floor(address + (uint64_t)getpagesize() - 1);
}

/* offset_in returns where in its file a mapping has an address. */
static inline uint64_t offset_in(const struct mapping *m, uint64_t address)
{
	return m->offset + (address - m->start);
}

#endif
