/*
 * /dev/infiniband/umadN. Each open has a link of its own, and its descriptor is
 * a socket in which the stack queues the records that are to be read.
 */
#include "preload.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { UMAD_IOCTL_TYPE = 0x1B, LONGEST_RECORD = 64 + 256 };

/* The file behind the node holds the numbers of its device and its port. */
static int read_node(const char *path, struct request_header *request)
{
	FILE *node = NEXT(fopen)(path, "re");
	if (!node)
		return -1;
	int fields = fscanf(node, "%u %lu", &request->file, &request->arg);
	fclose(node);
	return fields == 2 ? 0 : fail(ENXIO);
}

int umad_open(const char *node, int flags)
{
	struct exchange x = { .request = { .op = OP_OPEN_MAD }, .loud = true };
	if (read_node(node, &x.request) < 0)
		return -1;
	struct file *file = file_new(FILE_UMAD);
	if (!file)
		return fail(ENOMEM);
	sscanf(strrchr(node, '/'), "/umad%u", &file->handle);

	int fd = link_open(&file->link) < 0 || link_exchange(&file->link, &x) < 0 ? -1 : x.received[0];
	if (fd >= 0 && (NEXT(fcntl)(fd, F_SETFL, flags & O_NONBLOCK) < 0 || file_bind(fd, file) < 0)) {
		NEXT(close)(fd);
		fd = fail(ENOMEM);
	}
	file_put(file);
	return fd;
}

static int forward(int fd, struct exchange *x)
{
	struct file *file = file_get(fd);
	int result = !file ? fail(EBADF) : file->inherited ? fail(EACCES) : link_exchange(&file->link, x);
	file_put(file);
	return result;
}

ssize_t umad_write(int fd, const void *record, size_t size)
{
	struct exchange x = { .request = { .op = OP_WRITE }, .body = { { (void *)record, size } } };
	return forward(fd, &x) < 0 ? -1 : (ssize_t)size;
}

static bool is_umad(int fd)
{
	const struct file *file = file_peek(fd);
	return file && file->kind == FILE_UMAD;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;
	va_start(rest, request);
	void *argument = va_arg(rest, void *);
	va_end(rest);
	if (!is_umad(fd) || _IOC_TYPE(request) != UMAD_IOCTL_TYPE)
		return NEXT(ioctl)(fd, request, argument);

	struct exchange x = {
		.request = { .op = OP_IOCTL, .file = (uint32_t)request, .arg = (uintptr_t)argument },
		.body = { { argument, _IOC_SIZE(request) } },
	};
	return forward(fd, &x);
}

/* A socket would cut a record short, where Linux leaves it queued. */
static ssize_t umad_read(int fd, void *record, size_t room)
{
	if (room < LONGEST_RECORD) {
		ssize_t next = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
		if (next < 0 || (size_t)next > room)
			return next < 0 ? -1 : fail(EINVAL);
	}
	/* The stack closes its end when the device is removed. */
	return NEXT(read)(fd, record, room) ?: fail(EIO);
}

EXPORT ssize_t read(int fd, void *data, size_t room)
{
	return is_umad(fd) ? umad_read(fd, data, room) : NEXT(read)(fd, data, room);
}

EXPORT ssize_t __read_chk(int fd, void *data, size_t room, size_t bound);
EXPORT ssize_t __read_chk(int fd, void *data, size_t room, size_t bound)
{
	return room <= bound ? read(fd, data, room) : NEXT(__read_chk)(fd, data, room, bound);
}

/* dlsym is not safe in a signal handler, where these two may first be used. */
__attribute__((constructor)) static void resolve_early(void)
{
	int saved = errno;
	char none;
	if (read(-1, &none, 0) < 0)
		ioctl(-1, 0, NULL);
	errno = saved;
}
