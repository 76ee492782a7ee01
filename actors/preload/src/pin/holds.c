/*
 * Which region holds which pages. A pinned page is given back when its last
 * region goes. No page moves, either way, while a region reaches it by its
 * address, since the driver might be writing there.
 */
#include "pin.h"

/* Each pinned hold can cost the process two of its 65,530 mappings. */
enum { MOST_PINNED = 16384 };
enum { BY_ADDRESS = 0, NOBODY = 0 };

/* A hold is a run of one region's pages. It outlives its owner until they have been given back. */
struct hold {
	const void *context;
	pin_owner owner;
	uint64_t start, end;
	/* offset is their place in the file, or BY_ADDRESS. */
	uint64_t offset;
};

static struct hold *holds;
static size_t count, room, pinned;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t process;

static void start_afresh(void)
{
	process = (pid_t)SYS(getpid);
	lock = UNLOCKED;
	count = pinned = 0;
	pin_file_forget();
}

/* A child of clone or _Fork has run no handlers, and gets its copy only now. */
static void take_lock(void)
{
	if (process != SYS(getpid)) {
		copies_install();
		start_afresh();
	}
	pthread_mutex_lock(&lock);
}

static void before_fork(void)
{
	KEEP_ERRNO;
	take_lock();
	copies_take();
}

static void in_parent(void)
{
	KEEP_ERRNO;
	copies_drop();
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	KEEP_ERRNO;
	copies_install();
	start_afresh();
}

pin_owner pin_ticket(void)
{
	static _Atomic pin_owner last = UINT32_MAX;
	pid_t none = 0;
	if (!process && atomic_compare_exchange_strong(&process, &none, (pid_t)SYS(getpid)))
		on_fork(before_fork, in_parent, in_child);
	return ++last;
}

static bool make_room(size_t wanted)
{
	if (count + wanted <= room)
		return true;
	size_t more = 2 * room + 1024;
	long grown = holds ? SYS(mremap, holds, room * sizeof(*holds), more * sizeof(*holds), MREMAP_MAYMOVE) : (long)map_zeroes(more * sizeof(*holds));
	if (grown <= 0)
		return false;
	holds = (struct hold *)grown;
	room = more;
	return true;
}

/*
 * unheld narrows a range to its first part that no hold but except has, and
 * says whether there is one. The range is of the file or, if not in_file, of addresses held as such.
 */
static bool unheld(uint64_t *from, uint64_t *to, bool in_file, const struct hold *except)
{
	const uint64_t limit = *to;
	for (bool passed_one = true; passed_one && *from < limit;) {
		passed_one = false;
		*to = limit;
		for (const struct hold *h = holds; h < holds + count; h++) {
			uint64_t start = in_file ? h->offset : h->start, end = start + (h->end - h->start);
			if (start >= *to || end <= *from || (h->offset != BY_ADDRESS) != in_file || h == except)
				continue;
			if (start <= *from)
				*from = end, passed_one = true;
			else
				*to = start;
		}
	}
	return *from < limit;
}

static bool can_move(struct walk *w, const struct mapping *m)
{
	bool is_plain = !m->shared && !m->inode && (!*m->name || after(m->name, "[heap") || after(m->name, "[anon"));
	return is_plain && (m->protection & ~PROT_WRITE) == PROT_READ && !walk_is_at_stack(w);
}

/* A page that the region has only part of may hold anything, the C library's own state included, so it stays. */
static void pin_pages(struct offer *o, struct walk *w, uint64_t address, uint64_t end)
{
	const struct mapping *m;
	for (uint64_t at = address; at < end && (m = walk_to(w, at)) && m->start <= at; at = m->end) {
		uint64_t stop = lesser(m->end, end), from = page_ceiling(at), to = page_floor(stop), offset;
		if (is_pinned(m)) {
			offer_add(o, address, at, stop, offset_in(m, at));
			continue;
		}
		if (from >= to || !can_move(w, m))
			continue;
		for (; o->count < MAX_EXTENTS && pinned < MOST_PINNED && unheld(&from, &to, false, NULL); from = to, to = page_floor(stop)) {
			uint64_t moved = pages_move(from, to - from, m->protection, &offset);
			if (moved)
				offer_add(o, address, from, from + moved, offset);
		}
	}
	if (o->count) {
		o->fd = pin_file_open();
		o->backing.inode = pin_file_inode();
	}
}

static void add(struct hold h)
{
	if (h.start < h.end) {
		holds[count++] = (struct hold){ h.context, h.owner, page_floor(h.start), page_ceiling(h.end), page_floor(h.offset) };
		pinned += h.offset != BY_ADDRESS;
	}
}

int pin_hold(const void *context, pin_owner owner, struct offer *o, struct walk *w, uint64_t address, uint64_t length)
{
	const uint64_t end = address + lesser(length, page_floor(UINT64_MAX) - address);
	take_lock();
	bool has_room = make_room(2 * MAX_EXTENTS + 1), pins = has_room && w && !o->count;
	if (pins)
		pin_pages(o, w, address, end);
	uint64_t at = address;
	for (const struct extent *e = o->backing.extents; pins && e < o->backing.extents + o->count; e++) {
		add((struct hold){ context, owner, at, address + e->start, BY_ADDRESS });
		at = address + e->start + e->length;
		add((struct hold){ context, owner, address + e->start, at, e->offset });
	}
	if (has_room)
		add((struct hold){ context, owner, at, end, BY_ADDRESS });
	pthread_mutex_unlock(&lock);
	return has_room ? 0 : fail(ENOMEM);
}

void pin_rename(const void *context, pin_owner from, pin_owner to)
{
	take_lock();
	for (struct hold *h = holds; h < holds + count; h++)
		if (h->owner == from && h->context == context)
			h->owner = to;
	pthread_mutex_unlock(&lock);
}

/* What other holds have of it goes with the last of those. */
static bool give_back(const struct hold *h)
{
	uint64_t from = h->start, to = h->end;
	if (!unheld(&from, &to, false, NULL) || from != h->start || to != h->end)
		return false;
	const uint64_t end = h->offset + (h->end - h->start);
	for (from = h->offset, to = end; unheld(&from, &to, true, h); from = to, to = end)
		if (!pages_give_back(from, to - from, h->start + (from - h->offset)))
			return false;
	return true;
}

void pin_release(const void *context, pin_owner owner)
{
	KEEP_ERRNO;
	uint64_t low = UINT64_MAX, high = 0;
	if (!process)
		return;
	take_lock();
	for (size_t i = count; i-- > 0;) {
		struct hold *h = &holds[i];
		if (h->context != context || (owner && h->owner != owner))
			continue;
		low = lesser(low, h->start);
		high = greater(high, h->end);
		h->owner = NOBODY;
		h->context = NULL;
		if (h->offset == BY_ADDRESS)
			*h = holds[--count];
	}
	for (size_t i = count; i-- > 0;) {
		struct hold *h = &holds[i];
		if (!h->context && h->start < high && h->end > low && give_back(h)) {
			*h = holds[--count];
			pinned--;
		}
	}
	pthread_mutex_unlock(&lock);
}
