/* The calls that use, copy or close a descriptor. Those of others pass straight on. */
#include "libc.h"

enum { CLOSE_RANGE_ONLY_ON_EXEC = 4 };

INTERPOSE(ssize_t, write, int fd, const void *data, size_t size)
{
	const struct file *file = file_at(fd);
	if (file && file->ops->write)
		return file->ops->write(fd, data, size);
	return file && is_hidden(fd) ? fail(EBADF) : NEXT(write)(fd, data, size);
}

INTERPOSE(ssize_t, read, int fd, void *data, size_t room)
{
	const struct file *file = file_at(fd);
	if (file && file->ops->read)
		return file->ops->read(fd, data, room);
	return file && is_hidden(fd) ? fail(EBADF) : NEXT(read)(fd, data, room);
}

INTERPOSE(ssize_t, __read_chk, int fd, void *data, size_t room, size_t bound)
{
	return room <= bound && file_at(fd) ? our_read(fd, data, room) : NEXT(__read_chk)(fd, data, room, bound);
}

/* On every 64-bit system, one more word can be read and passed on whether or not it was given. */
#define ONE_MORE(last)                              \
	({                                          \
		va_list rest;                       \
		va_start(rest, last);               \
		void *word = va_arg(rest, void *);  \
		va_end(rest);                       \
		word;                               \
	})

INTERPOSE(int, ioctl, int fd, unsigned long request, ...)
{
	const struct file *file = file_at(fd);
	if (file && file->ops->ioctl && (request >> 8 & 0xFF) == file->ops->ioctl_type)
		return file->ops->ioctl(fd, request, ONE_MORE(request));
	return file && is_hidden(fd) ? fail(EBADF) : NEXT(ioctl)(fd, request, ONE_MORE(request));
}

/* The entry goes first: once the number is free, another thread may get it. */
INTERPOSE(int, close, int fd)
{
	if (is_hidden(fd))
		return fail(EBADF);
	file_bind(fd, NULL);
	return NEXT(close)(fd);
}

INTERPOSE(int, fclose, FILE *stream)
{
	if (stream && table_is_in_use()) {
		KEEP_ERRNO;
		file_bind(fileno(stream), NULL);
	}
	return NEXT(fclose)(stream);
}

/* close_ours closes the program's descriptors up to the last hidden one, and returns where the rest start. */
static unsigned close_ours(unsigned first, unsigned last)
{
	KEEP_ERRNO;
	for (int fd = file_next_fd(first, last); fd >= 0; fd = file_next_fd((unsigned)fd + 1, last))
		if (!is_hidden(fd))
			file_bind(fd, NULL);
	for (int fd; !table_is_borrowed() && (fd = file_next_fd(first, last)) >= 0; first++)
		if (first != (unsigned)fd)
			SYS(close, first);
	return first;
}

static int call_close_range(unsigned first, unsigned last, int flags);

INTERPOSE(int, close_range, unsigned first, unsigned last, int flags)
{
	if (flags & CLOSE_RANGE_ONLY_ON_EXEC || file_next_fd(first, last) < 0)
		return call_close_range(first, last, flags);
	/* Nothing is closed unless the kernel has the call, and takes the flags. */
	if (SYS(close_range, INT_MAX, INT_MAX, flags) < 0)
		return -1;
	first = close_ours(first, last);
	return first > last ? 0 : call_close_range(first, last, flags);
}

static int call_close_range(unsigned first, unsigned last, int flags)
{
	return HAS_NEXT(close_range) ? NEXT(close_range)(first, last, flags) : (int)SYS(close_range, first, last, flags);
}

INTERPOSE(void, closefrom, int first)
{
	if (table_is_in_use())
		first = (int)close_ours(first < 0 ? 0 : (unsigned)first, UINT_MAX);
	if (HAS_NEXT(closefrom))
		NEXT(closefrom)(first);
	else
		SYS(close_range, first, UINT_MAX);
}

static int copied(int from, int to)
{
	if (to < 0 || file_copy(from, to) == 0)
		return to;
	close_quietly(to);
	return fail(ENOMEM);
}

INTERPOSE(int, dup, int fd)
{
	return is_hidden(fd) ? fail(EBADF) : copied(fd, NEXT(dup)(fd));
}

INTERPOSE(int, dup2, int from, int to)
{
	return is_hidden(from) ? fail(EBADF) : hidden_vacate(to) ?: copied(from, NEXT(dup2)(from, to));
}

INTERPOSE(int, dup3, int from, int to, int flags)
{
	return is_hidden(from) ? fail(EBADF) : hidden_vacate(to) ?: copied(from, NEXT(dup3)(from, to, flags));
}

#define FCNTL(name)                                                                                  \
	INTERPOSE(int, name, int fd, int command, ...)                                               \
	{                                                                                            \
		int result = is_hidden(fd) ? fail(EBADF) : NEXT(name)(fd, command, ONE_MORE(command)); \
		return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? copied(fd, result) : result; \
	}
FCNTL(fcntl)
FCNTL(fcntl64)
