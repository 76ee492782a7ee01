/* The calls that take or make a descriptor. Those of others pass straight on. */
#include "preload.h"

#include <stdarg.h>
#include <sys/socket.h>

enum { NETLINK_RDMA_PROTOCOL = 20, CLOSE_RANGE_ONLY_ON_EXEC = 4 };

/* Older C libraries do not declare these. */
int close_range(unsigned first, unsigned last, int flags);
void closefrom(int first);

/* The library looks inside commands. Only those as short as a doorbell are taken on trust. */
static ssize_t check_readable(const void *command, size_t size)
{
	return !size || pages_usable((uintptr_t)command, size < FRAME_MAX ? size : FRAME_MAX, false) ? 0 : fail(EFAULT);
}

EXPORT ssize_t write(int fd, const void *data, size_t size)
{
	struct file *file = file_peek(fd);
	if (!file)
		return NEXT(write)(fd, data, size);
	if (file->inherited)
		return fail(EACCES);
	if (size && !data)
		return fail(EFAULT);

	switch (file->kind) {
	case FILE_VERBS:
		return datapath_write(file, data, size) ?: check_readable(data, size) ?: verbs_write(fd, data, size);
	case FILE_EVENT_CHANNEL:
		return check_readable(data, size) ?: cm_write(fd, data, size);
	case FILE_UMAD:
		return umad_write(fd, data, size);
	default:
		return fail(EBADF);
	}
}

/* The entry goes first: once the number is free, another thread may get it. */
EXPORT int close(int fd)
{
	file_bind(fd, NULL);
	return NEXT(close)(fd);
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
	if (!NEXT(close_range))
		return fail(ENOSYS);
	if (!(flags & CLOSE_RANGE_ONLY_ON_EXEC))
		file_unbind_range(first, last);
	return NEXT(close_range)(first, last, flags);
}

EXPORT void closefrom(int first)
{
	file_unbind_range(first < 0 ? 0 : (unsigned)first, ~0U);
	NEXT(closefrom)(first);
}

static int copied(int from, int to)
{
	if (to < 0)
		return to;
	struct file *file = file_get(from);
	int result = file_bind(to, file);
	file_put(file);
	if (result < 0) {
		NEXT(close)(to);
		return fail(ENOMEM);
	}
	return to;
}

EXPORT int dup(int fd)
{
	return copied(fd, NEXT(dup)(fd));
}

EXPORT int dup2(int from, int to)
{
	return copied(from, NEXT(dup2)(from, to));
}

EXPORT int dup3(int from, int to, int flags)
{
	return copied(from, NEXT(dup3)(from, to, flags));
}

#define FCNTL(name)                                                                          \
	EXPORT int name(int fd, int command, ...)                                            \
	{                                                                                    \
		va_list rest;                                                                \
		va_start(rest, command);                                                     \
		int result = NEXT(name)(fd, command, va_arg(rest, void *));                  \
		va_end(rest);                                                                \
		bool copies = command == F_DUPFD || command == F_DUPFD_CLOEXEC;              \
		return copies ? copied(fd, result) : result;                                 \
	}
FCNTL(fcntl)
FCNTL(fcntl64)

/*
 * libibverbs believes netlink over sysfs, and netlink knows only the host's
 * devices. Asked for rdma_cm, it would also load the kernel's connection manager.
 */
EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA_PROTOCOL && stack_socket())
		return fail(EPROTONOSUPPORT);
	return NEXT(socket)(domain, type, protocol);
}

/* dlsym is not safe in a signal handler, where these two are often first used. */
__attribute__((constructor)) static void resolve_early(void)
{
	int saved = errno;
	if (write(-1, "", 0) < 0)
		close(-1);
	errno = saved;
}
