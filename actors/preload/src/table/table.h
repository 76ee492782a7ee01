/* Which descriptors are ours, and what each stands for. */
#ifndef VERBENA_TABLE_H
#define VERBENA_TABLE_H

#include "../base/base.h"

enum file_kind { FILE_HIDDEN, FILE_VERBS, FILE_EVENTS, FILE_CM_LINK, FILE_CM_CHANNEL, FILE_UMAD, FILE_NETLINK, FILE_LISTING };

struct file;

/*
 * What a kind of file does. Where a function is missing, the call goes to the
 * descriptor itself. One that waits, or uses a link, takes a reference first.
 */
struct file_ops {
	enum file_kind kind;
	ssize_t (*write)(int fd, const void *data, size_t size);
	ssize_t (*read)(int fd, void *data, size_t room);
	/* It takes the requests of ioctl_type. */
	int (*ioctl)(int fd, unsigned long request, void *argument);
	unsigned ioctl_type;
	/* forked runs in a new child, which has one thread. */
	void (*forked)(struct file *file);
	void (*release)(struct file *file);
};

/*
 * A file is what one or more descriptors stand for. It ends when the last of
 * them is closed and the last call on it has returned, as in the kernel. Each
 * kind has a structure of its own that starts with this one.
 */
struct file {
	const struct file_ops *ops;
	/* device is what fstat is to show, unless it is 0. */
	dev_t device;
	/* serial tells it from the other files that have had its memory. */
	uint64_t serial;
	unsigned users;
	/* inherited says that an ancestor of this process opened it. */
	bool inherited;
	struct file *next, *next_free;
};

enum { FILE_ROOM = 512 };

/* FILE_NEW returns a file of zeroes with one user, or NULL. */
#define FILE_NEW(type, ops)                                     \
	({                                                      \
		_Static_assert(sizeof(type) <= FILE_ROOM, #type); \
		(type *)file_new(ops);                          \
	})
struct file *file_new(const struct file_ops *ops);

/* file_at costs two loads, and is safe in a signal handler. file_peek wants one kind. */
struct file *file_at(int fd);
void *file_peek(int fd, enum file_kind kind);
/* file_get is file_peek with a reference, and sets errno if there is no file. Pair it with file_put. */
void *file_get(int fd, enum file_kind kind);
/* file_retain takes a reference unless the file that had that serial has ended. */
bool file_retain(struct file *file, uint64_t serial);
void file_put(struct file *file);

/* file_bind says that fd now stands for file, or with NULL for nothing of ours. */
int file_bind(int fd, struct file *file);
/* file_install gives the caller's reference to a new descriptor. On failure it closes that, and returns -1. */
int file_install(int fd, struct file *file);
/* file_copy says that to is now a copy of from. */
int file_copy(int from, int to);
/* file_next_fd returns the lowest of our descriptors from first to last, or -1. */
int file_next_fd(unsigned first, unsigned last);

/* table_is_in_use is false until the process has a file of ours. */
bool table_is_in_use(void);
/* After vfork the table is still the parent's, and the descriptors are not. */
bool table_is_borrowed(void);
/* table_claim is for a call that no child of vfork may make. It notices a child of clone or _Fork, which run no handlers. */
void table_claim(void);

#endif
