/*
 * Offers the driver a file for the memory that a program registers, so that it
 * can map the pages and need not copy through the kernel. Under --pin, private
 * pages are first moved into a file of the library's. docs/pinning.md has the hazards.
 */
#ifndef VERBENA_PIN_H
#define VERBENA_PIN_H

#include "../base/protocol.h"
#include "mappings.h"

/* An offer is what goes along with one registration. */
struct offer {
	/* It has no file if count is 0. The descriptor is the program's unless is_ours. */
	int fd;
	bool is_ours;
	size_t count;
	struct backing backing;
};

/* offer_add adds the bytes from start to end of the region at address, if there is room. */
static inline void offer_add(struct offer *o, uint64_t address, uint64_t start, uint64_t end, uint64_t offset)
{
	struct extent *last = o->count ? &o->backing.extents[o->count - 1] : NULL;
	if (last && address + last->start + last->length == start && last->offset + last->length == offset)
		last->length += end - start;
	else if (o->count < MAX_EXTENTS)
		o->backing.extents[o->count++] = (struct extent){ start - address, end - start, offset };
}

/* shared.c */

/* offer_shared offers the file that a region starts in, if it is one in memory that can be found. */
void offer_shared(struct offer *o, struct walk *w, uint64_t address, uint64_t length);

/* holds.c. An owner is a region's handle, or a ticket while the region is being made or ended. */

typedef uint64_t pin_owner;
pin_owner pin_ticket(void);

/*
 * pin_hold notes a region, and with a walk it pins what it can and offers that.
 * It fails only for want of memory.
 */
int pin_hold(const void *context, pin_owner owner, struct offer *o, struct walk *w, uint64_t address, uint64_t length);
void pin_rename(const void *context, pin_owner from, pin_owner to);
/* pin_release gives back the pages of one region of a context or, with owner 0, of all. */
void pin_release(const void *context, pin_owner owner);

/* pages.c */

/* pin_file_open makes the file if there is none, and returns its descriptor or -1. */
int pin_file_open(void);
/* pin_file_inode is 0 while there is none. */
uint64_t pin_file_inode(void);
void pin_file_forget(void);
bool is_pinned(const struct mapping *m);

/* pages_move moves private pages into the file, at *offset. It returns how many bytes, from the start. */
uint64_t pages_move(uint64_t start, uint64_t length, int protection, uint64_t *offset);
/* pages_give_back frees a range of the file, and makes its mappings private. It was last seen at address. */
bool pages_give_back(uint64_t offset, uint64_t length, uint64_t address);
/* pages_copy returns a range of the file as new private memory, or NULL. */
char *pages_copy(uint64_t offset, uint64_t length);
/* pages_advised comes before madvise. Where that would discard private pages, it puts zeroes in place of the pinned ones. */
void pages_advised(uint64_t start, uint64_t length, int advice);

/* writers.c */

/* A pause keeps this process from writing to pages while they are copied. */
struct pause {
	int faults;
	uint64_t signals;
};

/* pause_begin fails if there are other threads, and no way to stop them. */
bool pause_begin(struct pause *p);
bool pause_writes(struct pause *p, uint64_t start, uint64_t length);
void resume_writes(struct pause *p, uint64_t start, uint64_t length);
void pause_end(struct pause *p);

/* fork.c gives a child its own copy of the pinned pages. */

void copies_take(void);
void copies_drop(void);
void copies_install(void);

#endif
