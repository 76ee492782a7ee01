/* The calls that open a path. */
#include "libc.h"

#include <sys/sysmacros.h>

static void refresh_counters(void)
{
	int socket = connect_to_stack();
	if (socket >= 0)
		exchange_on(socket, &(struct exchange){ .request = { .op = OP_SHOW_COUNTERS } });
	close_quietly(socket);
}

/* device_at readies a place for opening. A link in the view leads to a device of the kernel's, which opens as any file does. */
static dev_t device_at(const char *place, const char *path)
{
	KEEP_ERRNO;
	struct stat status;
	dev_t device = place == path ? 0 : view_device(place);
	if (place != path && strstr(place, "counters/"))
		refresh_counters();
	return device && SYS(newfstatat, AT_FDCWD, place, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode) ? device : 0;
}

/*
 * When a device cannot be opened, rdma-core at once asks inotify to wait for
 * another node of it, and reports the errno of that wait. Failing its first
 * step in the same way gives the program the true cause, and no delay.
 */
enum { REFUSAL_NS = 1000000000 };
static struct {
	_Atomic uint64_t until;
	_Atomic long thread;
	_Atomic int error;
} refusal;

static int open_device(dev_t device, const char *place, int flags)
{
	int fd = major(device) == CM_MAJOR ? cm_open(device, flags) : minor(device) < VERBS_FIRST_MINOR ? umad_open(device, place, flags) : verbs_open(device);
	if (fd < 0 && flags == (O_RDWR | O_CLOEXEC)) {
		refusal.error = errno;
		refusal.until = nanoseconds() + REFUSAL_NS;
		refusal.thread = SYS(gettid);
	}
	return fd;
}

INTERPOSE(int, inotify_init1, int flags)
{
	long own = refusal.thread ? SYS(gettid) : -1;
	bool follows = flags == (O_CLOEXEC | O_NONBLOCK) && atomic_compare_exchange_strong(&refusal.thread, &own, 0) && nanoseconds() < refusal.until;
	return follows ? fail(refusal.error) : NEXT(inotify_init1)(flags);
}

#define OPEN(name, parameters, dir, ...)                                    \
	INTERPOSE(int, name, UNWRAP parameters)                             \
	{                                                                   \
		const char *place = VIEW_AT(dir, path);                     \
		dev_t device = flags & O_PATH ? 0 : device_at(place, path); \
		return device ? open_device(device, place, flags) : NEXT(name)(__VA_ARGS__); \
	}

#define MODE                                                                                             \
	({                                                                                               \
		va_list rest;                                                                            \
		va_start(rest, flags);                                                                   \
		mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
		va_end(rest);                                                                            \
		mode;                                                                                    \
	})

#define OPENS(suffix)                                                                                    \
	OPEN(open##suffix, (const char *path, int flags, ...), AT_FDCWD, place, flags, MODE)             \
	OPEN(openat##suffix, (int dir, const char *path, int flags, ...), dir, dir, place, flags, MODE)  \
	OPEN(__open##suffix, (const char *path, int flags, ...), AT_FDCWD, place, flags, MODE)           \
	OPEN(__open##suffix##_2, (const char *path, int flags), AT_FDCWD, place, flags)                  \
	OPEN(__openat##suffix##_2, (int dir, const char *path, int flags), dir, dir, place, flags)       \
	INTERPOSE(FILE *, fopen##suffix, const char *path, const char *mode)                             \
	{                                                                                                \
		const char *place = VIEW(path);                                                          \
		dev_t device = device_at(place, path);                                                   \
		return device ? open_stream(device, place, mode) : NEXT(fopen##suffix)(place, mode);     \
	}                                                                                                \
	FORWARD(FILE *, freopen##suffix, (const char *path, const char *mode, FILE *stream), VIEW(path), mode, stream)

/* Programs open a device so to see that they may, or to take its descriptor. */
static FILE *open_stream(dev_t device, const char *place, const char *mode)
{
	int fd = open_device(device, place, 0);
	FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
	if (fd >= 0 && !stream) {
		file_bind(fd, NULL);
		close_quietly(fd);
	}
	return stream;
}

OPENS()
OPENS(64)

FORWARD(int, posix_spawn_file_actions_addopen, (void *actions, int fd, const char *path, int flags, mode_t mode), actions, fd, VIEW(path), flags, mode)
