#include "mappings.h"

#include <sys/sysmacros.h>

/* PROCMAP_QUERY, which Debian 12's headers lack. */
#define QUERY_MAPPING 0xC0686611
enum { QUERY_SHARED = 8, QUERY_OR_NEXT = 16 };

struct query {
	uint64_t size, flags, address, start, end, rights, page_size, offset, inode;
	uint32_t major, minor, name_size, unused_size;
	uint64_t name, unused;
};

int mappings_open(void)
{
	return (int)SYS(openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
}

bool walk_begin(struct walk *w)
{
	w->current = w->previous = (struct mapping){ 0 };
	w->reads_text = false;
	w->taken = w->filled = 0;
	w->fd = mappings_open();
	return w->fd >= 0;
}

void walk_end(struct walk *w)
{
	close_quietly(w->fd);
}

/* The kernel's bits for reading, writing and executing are those of mmap. */
static bool ask_kernel(int fd, uint64_t address, char *name, struct mapping *m)
{
	struct query q = { .size = sizeof(q), .flags = QUERY_OR_NEXT, .address = address, .name = (uintptr_t)name, .name_size = name ? PATH_MAX : 0 };
	if (SYS(ioctl, fd, QUERY_MAPPING, &q) < 0)
		return false;
	*m = (struct mapping){
		q.start, q.end, q.offset, q.inode, makedev(q.major, q.minor), (int)(q.rights % QUERY_SHARED), q.rights & QUERY_SHARED, q.name_size ? name : "",
	};
	return true;
}

bool is_private(int mappings, uint64_t address)
{
	struct mapping m;
	return ask_kernel(mappings, address, NULL, &m) && !m.shared;
}

static char *next_line(struct walk *w)
{
	for (size_t at = w->taken;; at++) {
		if (at == w->filled) {
			at = w->filled -= w->taken;
			memmove(w->text, w->text + w->taken, w->filled);
			w->taken = 0;
			long got = SYS(read, w->fd, w->text + at, sizeof(w->text) - at);
			if (got <= 0)
				return NULL;
			w->filled += (size_t)got;
		}
		if (w->text[at] == '\n') {
			char *line = w->text + w->taken;
			w->text[at] = 0;
			w->taken = at + 1;
			return line;
		}
	}
}

/* field reads a number, and passes the character after it. */
static uint64_t field(char **text, unsigned base)
{
	uint64_t number = 0;
	for (char c; (c = **text) && (++*text, (c >= '0' && c <= '9') || (c >= 'a' && c <= 'f'));)
		number = number * base + (unsigned)(c <= '9' ? c - '0' : c - 'a' + 10);
	return number;
}

static bool read_next(struct walk *w)
{
	char *line = next_line(w);
	if (!line)
		return false;
	struct mapping *m = &w->current;
	w->previous = *m;
	m->start = field(&line, 16);
	m->end = field(&line, 16);
	m->protection = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) | (line[2] == 'x' ? PROT_EXEC : 0);
	m->shared = line[3] == 's';
	line += sizeof("rwxp");
	m->offset = field(&line, 16);
	unsigned major = (unsigned)field(&line, 16), minor = (unsigned)field(&line, 16);
	m->device = makedev(major, minor);
	m->inode = field(&line, 10);
	while (*line == ' ')
		line++;
	m->name = line;
	return true;
}

const struct mapping *walk_to(struct walk *w, uint64_t address)
{
	if (!w->reads_text) {
		if (ask_kernel(w->fd, address, w->text, &w->current))
			return &w->current;
		if (errno == ENOENT)
			return NULL;
		w->reads_text = true;
	}
	while (w->current.end <= address)
		if (!read_next(w))
			return NULL;
	return &w->current;
}

/* The C library puts a small guard below each thread's. */
bool walk_is_at_stack(struct walk *w)
{
	enum { LARGEST_GUARD = 64 << 10 };
	const struct mapping *m = &w->current, *below = &w->previous;
	uint64_t own = (uintptr_t)__builtin_frame_address(0);
	if (after(m->name, "[stack") || (own >= m->start && own < m->end))
		return true;
	return (w->reads_text || ask_kernel(w->fd, m->start - 1, NULL, &w->previous)) && below->end == m->start && !below->protection && !below->inode &&
	       below->end - below->start <= LARGEST_GUARD;
}
