/*
 * The preload library stands in for the kernel under an unmodified rdma-core.
 * It redirects paths, forwards commands, passes descriptors and rings the
 * doorbell. Every decision is the stack's.
 *
 *   paths.c     calls that take a path
 *   fds.c       calls that take a descriptor
 *   table.c     which descriptors are ours
 *   link.c      the socket to the stack
 *   verbs.c     /dev/infiniband/uverbsN
 *   datapath.c  posting, polling and arming, which never reach the stack
 *   extended.c  the same for ibv_start_poll and the ibv_wr_ calls
 *   pace.c      whether to spin or yield after an empty poll
 *   regions.c   which memory a small send may be copied from at once
 *   cm.c        /dev/infiniband/rdma_cm
 *   umad.c      /dev/infiniband/umadN
 */
#ifndef VERBENA_PRELOAD_H
#define VERBENA_PRELOAD_H

/* Either would rename the functions that this library defines. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <unistd.h>

#include "protocol.h"

_Static_assert(sizeof(void *) == 8, "only 64-bit programs are supported");

#define EXPORT __attribute__((visibility("default")))

/* NEXT is the function that ours hides: libc's, or another preload's. */
#define NEXT(name)                                                                 \
	({                                                                         \
		static void *_Atomic cached;                                       \
		void *found = atomic_load_explicit(&cached, memory_order_relaxed); \
		if (!found)                                                        \
			cached = found = dlsym(RTLD_NEXT, #name);                  \
		(__typeof__(name) *)found;                                         \
	})

static inline int fail(int error)
{
	errno = error;
	return -1;
}

/* Commands come from the program, so their fields may lie anywhere. */
static inline uint32_t u32_at(const void *base, size_t offset)
{
	uint32_t value;
	memcpy(&value, (const char *)base + offset, sizeof(value));
	return value;
}

static inline uint64_t u64_at(const void *base, size_t offset)
{
	uint64_t value;
	memcpy(&value, (const char *)base + offset, sizeof(value));
	return value;
}

/* paths.c */

/* stack_socket is NULL unless the program runs under Verbena. */
const char *stack_socket(void);

/* link.c */

/* A link is one connection to the stack. It carries one exchange at a time. */
struct link {
	pthread_mutex_t lock;
	int socket;
};

struct exchange {
	struct request_header request;
	struct iovec body[2];
	/* pass is a descriptor to send along, if has_pass. */
	int pass;
	bool has_pass;
	/* loud prints the stack's words for a refusal, which errno cannot carry. */
	bool loud;

	/* The reply: a new channel's handle, and descriptors, or -1. */
	uint32_t file;
	int received[2];
	/* stored is where the response went. */
	void *stored;
};

int link_open(struct link *link);
int link_exchange(struct link *link, struct exchange *x);
/* link_close returns once the stack has released all that the link held. */
void link_close(struct link *link);
void complain(const char *what, const char *why);

/* table.c */

enum file_kind { FILE_VERBS, FILE_COMPLETION_CHANNEL, FILE_EVENT_CHANNEL, FILE_UMAD };

/*
 * A file is what one or more descriptors stand for. It ends when the last of
 * them is closed and the last call on it has returned, as in the kernel.
 */
struct file {
	enum file_kind kind;
	/* owner is the process that opened it. Its children may only close it. */
	pid_t owner;
	bool inherited;
	atomic_uint users;
	/* handle is the stack's name for a channel, or the N of uverbsN or umadN. */
	uint32_t handle;
	/* context is the verbs file that a completion channel belongs to. */
	struct file *context;

	/* A verbs file and a umad file each have a link. */
	struct link link;

	/* The rest is for a verbs file. */
	char *control;
	void *guard;
	int doorbell;
	/* fenced is set for good once the program may have posted a fence. */
	atomic_bool fenced;
	/* cq_cookies holds, by handle, the completion queues that are yet to be hooked. */
	uint64_t *cq_cookies;
	uint32_t cq_room;

	struct file *next_free;
};

/* file_new returns a file with one user, or NULL. */
struct file *file_new(enum file_kind kind);
/* file_peek costs two loads, and is safe in a signal handler. */
struct file *file_peek(int fd);
/* file_get is file_peek for a call that may block. Pair it with file_put. */
struct file *file_get(int fd);
void file_put(struct file *file);
/* file_bind says that fd now stands for file, or for nothing of ours. */
int file_bind(int fd, struct file *file);
void file_unbind_range(unsigned first, unsigned last);

/* verbs.c */

int verbs_open(uint32_t number);
ssize_t verbs_write(int fd, const void *command, size_t size);
void verbs_release(struct file *file);
void completion_channel_release(struct file *file);
void verbs_forget_parent(void);
bool pages_usable(uint64_t address, uint64_t length, bool writable);

/* datapath.c */

static inline _Atomic uint32_t *control_word(const struct file *file, size_t table, uint32_t slot)
{
	return (_Atomic uint32_t *)(file->control + table) + slot;
}

/* datapath_write handles a doorbell or an arming, and returns 0 for the rest. */
ssize_t datapath_write(struct file *file, const void *command, size_t size);
/* The calls that hook, here and in extended.c, are made one at a time. */
void datapath_hook(int fd, uint64_t ibv_cq);

/* extended.c */

void extended_note_cq(struct file *file, uint32_t handle, uint64_t cookie);
void extended_hook_qp(int fd, struct file *file, uint64_t cookie, uint32_t send_cq, uint32_t recv_cq);

/* pace.c */

void pace_posted(void);
/* pace_found_nothing takes what file_peek says of the queue's context. */
void pace_found_nothing(const struct file *file);

/* regions.c */

void region_add(const struct file *context, uint32_t pd, uint32_t handle, uint32_t key, uint64_t start, uint64_t length);
/* region_remove forgets one of a context's regions or, with handle 0, all. */
void region_remove(const struct file *context, uint32_t handle);
/* region_covers says whether a range of up to a page is registered and can be read. */
bool region_covers(const struct file *context, uint32_t pd, uint32_t key, uint64_t start, uint64_t length);

/* cm.c */

int cm_open(int flags);
ssize_t cm_write(int fd, const void *command, size_t size);
void event_channel_release(struct file *file);
void cm_forget_parent(void);

/* umad.c */

/* umad_open takes the path of the file that stands for the node. */
int umad_open(const char *node, int flags);
ssize_t umad_write(int fd, const void *record, size_t size);

#endif
