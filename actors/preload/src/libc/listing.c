/*
 * Reading a directory. The real ones that the view hangs from list its entries,
 * so that a pattern such as /sys/class/infiniband* finds them.
 */
#include "libc.h"

static struct parent {
	const char *path, *const entries[4];
	/* These are 0 until they have been looked up. */
	_Atomic dev_t file_system;
	_Atomic ino_t inode;
} parents[] = {
	{ .path = "/sys/class", .entries = { "infiniband", "infiniband_mad", "infiniband_verbs" } },
	{ .path = "/sys/class/misc", .entries = { "rdma_cm" } },
	{ .path = "/sys/devices/virtual", .entries = { "infiniband" } },
	{ .path = "/dev", .entries = { "infiniband" } },
};

struct listing {
	struct file file;
	const struct parent *parent;
	/* added counts the view's entries that have been returned, each in entry. */
	size_t added;
	struct dirent entry;
};

static const struct file_ops listing_ops = { .kind = FILE_LISTING };

static bool is_parent(struct parent *parent, const struct stat *dir)
{
	struct stat status;
	if (!parent->inode && SYS(newfstatat, AT_FDCWD, parent->path, &status) == 0) {
		parent->file_system = status.st_dev;
		parent->inode = status.st_ino;
	}
	return dir->st_ino == parent->inode && dir->st_dev == parent->file_system;
}

static DIR *opened(DIR *dir)
{
	KEEP_ERRNO;
	struct stat status;
	if (!dir || !*environment()->root || SYS(fstat, dirfd(dir), &status) < 0)
		return dir;
	struct listing *listing = NULL;
	for (struct parent *parent = parents; !listing && parent < parents + COUNT(parents); parent++)
		if (is_parent(parent, &status) && !table_is_borrowed() && (listing = FILE_NEW(struct listing, &listing_ops)))
			listing->parent = parent;
	file_bind(dirfd(dir), (struct file *)listing);
	file_put((struct file *)listing);
	return dir;
}

INTERPOSE(DIR *, opendir, const char *path)
{
	return opened(NEXT(opendir)(VIEW(path)));
}

INTERPOSE(DIR *, fdopendir, int fd)
{
	return opened(NEXT(fdopendir)(fd));
}

static struct listing *listing_of(DIR *dir)
{
	return dir && table_is_in_use() ? file_peek(dirfd(dir), FILE_LISTING) : NULL;
}

INTERPOSE(int, closedir, DIR *dir)
{
	if (listing_of(dir))
		file_bind(dirfd(dir), NULL);
	return NEXT(closedir)(dir);
}

INTERPOSE(void, rewinddir, DIR *dir)
{
	struct listing *listing = listing_of(dir);
	if (listing)
		listing->added = 0;
	NEXT(rewinddir)(dir);
}

/* The view's entries come last, and the host's own that it hides are left out. */
static struct dirent *next_entry(struct dirent *(*next)(DIR *), DIR *dir)
{
	struct listing *listing = listing_of(dir);
	struct dirent *entry = next(dir);
	if (!listing)
		return entry;
	while (entry && after(entry->d_name, listing->parent->entries[0]))
		entry = next(dir);
	const char *name = listing->parent->entries[listing->added];
	if (entry || !name)
		return entry;
	listing->entry = (struct dirent){ .d_ino = ++listing->added, .d_reclen = sizeof(struct dirent), .d_type = DT_DIR };
	strcpy(listing->entry.d_name, name);
	return &listing->entry;
}

#define READING(suffix)                                                                                                    \
	INTERPOSE(struct dirent *, readdir##suffix, DIR *dir)                                                              \
	{                                                                                                                  \
		return next_entry(NEXT(readdir##suffix), dir);                                                             \
	}                                                                                                                  \
	FORWARD(int, scandir##suffix, (const char *path, void *list, void *keep, void *order), VIEW(path), list, keep, order) \
	FORWARD(int, scandirat##suffix, (int dir, const char *path, void *list, void *keep, void *order), dir, VIEW_AT(dir, path), list, keep, order)
READING()
READING(64)
