/*
 * The preload library stands in for the kernel under an unmodified rdma-core.
 * It redirects paths, forwards commands, passes descriptors and rings the
 * doorbell. Every decision is the stack's.
 *
 * Each directory uses only those below it:
 *
 *   libc      the functions that take the place of the C library's
 *   device    one file for each kind of descriptor
 *   provider  posting and polling, which never reach the stack
 *   sanitize  the shadows of queues, under `verbena run --sanitize`
 *   pin       the files that registered memory lies in, or is moved to
 *   link      the socket to the stack
 *   table     which descriptors are ours
 *   base      symbols, the environment, and the view of /sys and /dev
 *
 * It is linked against no C library, and uses only what glibc and musl both
 * have, so one build loads under either. It makes its own system calls and
 * takes its memory from mmap, where no sanitizer or leak checker sees it.
 */
#ifndef VERBENA_BASE_H
#define VERBENA_BASE_H

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

_Static_assert(sizeof(void *) == 8, "only 64-bit programs are supported");

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define UNLOCKED ((pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER)

/* Older headers lack these. They are the same on every architecture. */
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_openat2
#define SYS_openat2 437
#endif
#ifndef SYS_faccessat2
#define SYS_faccessat2 439
#endif

/* SYS makes a system call. It sets errno, and is no cancellation point. */
#define SYS(name, ...) SYS_PADDED(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define SYS_PADDED(number, a, b, c, d, e, f, ...) \
	system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
long system_call(long number, long a, long b, long c, long d, long e, long f);

/* KEEP_ERRNO restores errno at the end of its block. */
#define KEEP_ERRNO __attribute__((cleanup(restore_errno), unused)) const int kept_errno = errno

static inline void restore_errno(const int *kept)
{
	errno = *kept;
}

static inline int fail(int error)
{
	errno = error;
	return -1;
}

static inline void close_quietly(int fd)
{
	KEEP_ERRNO;
	if (fd >= 0)
		SYS(close, fd);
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

/* after returns what follows prefix in text, or NULL. */
static inline const char *after(const char *text, const char *prefix)
{
	while (*prefix)
		if (*text++ != *prefix++)
			return NULL;
	return text;
}

/* read_decimal returns what follows a number of up to nine digits, or NULL. */
const char *read_decimal(const char *text, uint32_t *number);
/* write_decimal returns the end of what it has written, where it puts a zero. */
char *write_decimal(char *to, uint32_t number);

/* COMPLAIN joins its strings into a line on standard error. */
#define COMPLAIN(...) complain((const char *const[]){ "verbena: ", __VA_ARGS__, "\n", NULL })
void complain(const char *const *parts);

/* connect_at connects to the Unix socket whose path is in two parts. */
int connect_at(int socket, const char *path, const char *suffix);

/* nanoseconds reads the monotonic clock. */
uint64_t nanoseconds(void);
/* map_zeroes returns new memory, or NULL. */
void *map_zeroes(size_t size);
/* pages_usable faults pages in, as pinning them would, and says whether the kernel would have agreed. */
bool pages_usable(uint64_t address, uint64_t length, bool writable);
/* bytes_readable is quicker, for a few bytes that are only to be read. */
bool bytes_readable(uint64_t address, uint64_t length);

/* on_fork is pthread_atfork. */
void on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

#endif
