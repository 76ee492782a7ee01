/*
 * /dev/infiniband/umadN. Each open has a link of its own, and its descriptor is
 * a socket in which the stack queues the records that are to be read.
 */
#include "device.h"

enum { LONGEST_RECORD = 64 + 256 };

struct umad {
	struct file file;
	struct link link;
};

static int forward(int fd, struct exchange *x)
{
	struct umad *umad = file_get(fd, FILE_UMAD);
	int result = umad ? check_opener(&umad->file) ?: link_exchange(&umad->link, x) : -1;
	file_put((struct file *)umad);
	return result;
}

static ssize_t umad_write(int fd, const void *record, size_t size)
{
	struct exchange x = { .request = { .op = OP_WRITE }, .body = { { (void *)record, size } } };
	return forward(fd, &x) ?: (ssize_t)size;
}

static int umad_ioctl(int fd, unsigned long request, void *argument)
{
	struct exchange x = {
		.request = { .op = OP_IOCTL, .file = (uint32_t)request, .arg = (uintptr_t)argument },
		.body = { { argument, request >> 16 & 0x1FFF } },
	};
	return forward(fd, &x);
}

/* A socket would cut a record short, where Linux leaves it queued. */
static ssize_t umad_read(int fd, void *record, size_t room)
{
	ssize_t next = room < LONGEST_RECORD ? events_await(fd) : 0;
	return next < 0 ? -1 : (size_t)next > room ? fail(EINVAL) : events_read(fd, record, room);
}

static void umad_forked(struct file *file)
{
	link_drop(&((struct umad *)file)->link);
}

static void umad_release(struct file *file)
{
	link_close(&((struct umad *)file)->link);
}

static const struct file_ops umad_ops = {
	.kind = FILE_UMAD,
	.write = umad_write,
	.read = umad_read,
	.ioctl = umad_ioctl,
	.ioctl_type = RDMA_IOCTL_TYPE,
	.forked = umad_forked,
	.release = umad_release,
};

/* The file behind the node holds the numbers of its device and its port. */
static int read_node(const char *place, struct request_header *request)
{
	char text[32] = { 0 };
	uint32_t port;
	int node = (int)SYS(openat, AT_FDCWD, place, O_RDONLY | O_CLOEXEC);
	if (node < 0)
		return -1;
	SYS(read, node, text, sizeof(text) - 1);
	close_quietly(node);
	const char *rest = read_decimal(text, &request->file);
	if (!rest || !read_decimal(rest + 1, &port))
		return fail(ENXIO);
	request->arg = port;
	return 0;
}

int umad_open(dev_t device, const char *place, int flags)
{
	struct exchange x = { .request = { .op = OP_OPEN_MAD }, .loud = true, .received = { -1, -1 } };
	struct umad *umad = read_node(place, &x.request) < 0 ? NULL : FILE_NEW(struct umad, &umad_ops);
	if (umad && link_open(&umad->link) == 0 && link_exchange(&umad->link, &x) == 0) {
		SYS(fcntl, x.received[0], F_SETFL, flags & O_NONBLOCK);
		umad->file.device = device;
	}
	return file_install(x.received[0], (struct file *)umad);
}
