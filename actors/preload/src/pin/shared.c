/* Finds the file behind memory that the program has shared itself. */
#include "pin.h"

#include <sys/stat.h>

enum { GET_SEALS = 1034 };

struct directory_entry {
	uint64_t inode, next;
	uint16_t size;
	char type, name[];
};

/* Only files in memory have seals, and the status of another may be slow to come. */
static bool is_file_of(int fd, const struct mapping *m)
{
	struct stat status;
	return SYS(fcntl, fd, GET_SEALS) >= 0 && SYS(fstat, fd, &status) == 0 && status.st_ino == m->inode && status.st_dev == m->device;
}

static bool is_writable(int fd)
{
	return (SYS(fcntl, fd, F_GETFL) & O_ACCMODE) == O_RDWR;
}

static int find_descriptor(const struct mapping *m)
{
	static _Atomic int last;
	int found = last;
	if (is_file_of(found, m) && is_writable(found))
		return found;

	_Alignas(struct directory_entry) char entries[1024];
	int listing = (int)SYS(openat, AT_FDCWD, "/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	found = -1;
	for (long size; !is_writable(found) && (size = SYS(getdents64, listing, entries, sizeof(entries))) > 0;) {
		for (const char *at = entries; at < entries + size; at += ((const struct directory_entry *)at)->size) {
			uint32_t fd;
			if (read_decimal(((const struct directory_entry *)at)->name, &fd) && is_file_of((int)fd, m) && !is_writable(found))
				found = (int)fd;
		}
	}
	close_quietly(listing);
	last = found;
	return found;
}

/* Closing a descriptor drops the process's locks on the file, but with none open it has none. */
static int open_by_name(const struct mapping *m)
{
	struct stat status;
	if (SYS(newfstatat, AT_FDCWD, m->name, &status, 0) < 0 || !S_ISREG(status.st_mode) || status.st_ino != m->inode || status.st_dev != m->device)
		return -1;
	struct statfs_words {
		uint64_t type, rest[31];
	} system;
	enum { TMPFS = 0x01021994, HUGETLBFS = 0x958458F6 };
	if (SYS(statfs, m->name, &system) < 0 || (system.type != TMPFS && system.type != HUGETLBFS))
		return -1;
	return (int)SYS(openat, AT_FDCWD, m->name, (m->protection & PROT_WRITE ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK);
}

/* These never had a descriptor. */
static bool is_anonymous(const char *name)
{
	return after(name, "/dev/zero") || after(name, "/SYSV") || after(name, "/anon_hugepage") || *name != '/';
}

void offer_shared(struct offer *o, struct walk *w, uint64_t address, uint64_t length)
{
	const struct mapping *m = walk_to(w, address);
	if (!m || !m->shared || is_pinned(m) || is_anonymous(m->name))
		return;
	if ((o->fd = find_descriptor(m)) < 0)
		o->is_ours = (o->fd = open_by_name(m)) >= 0;
	if (o->fd < 0)
		return;
	const dev_t device = m->device;
	o->backing.inode = m->inode;
	for (uint64_t at = address, end = address + length; at < end && (m = walk_to(w, at)) && m->start <= at; at = m->end)
		if (m->shared && m->inode == o->backing.inode && m->device == device)
			offer_add(o, address, at, lesser(m->end, end), offset_in(m, at));
}
