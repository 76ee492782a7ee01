/* The kinds of descriptor that a program can open. Each call returns a new one, or -1. */
#ifndef VERBENA_DEVICE_H
#define VERBENA_DEVICE_H

#include "../provider/context.h"

#include <sys/socket.h>

/* /dev/infiniband/uverbsN */
int verbs_open(dev_t device);
int verbs_ioctl(int fd, unsigned long request, void *argument);
/* /dev/infiniband/rdma_cm */
int cm_open(dev_t device, int flags);
/* /dev/infiniband/umadN, with the place in the view that stands for it */
int umad_open(dev_t device, const char *place, int flags);

/* NETLINK_RDMA. The other calls are for such a socket, and stand for those of the same name. */
int netlink_open(int type);
int netlink_bind(int fd, const struct sockaddr *address, socklen_t size);
int netlink_getsockname(int fd, struct sockaddr *address, socklen_t *room);
/* netlink_name_kernel writes the address from which every message comes. */
void netlink_name_kernel(void *address, socklen_t room, socklen_t *size);

/* Every ioctl of RDMA has this type. */
enum { RDMA_IOCTL_TYPE = 0x1B };

/* events.c */

/* events_read reads a record from a socket that the stack fills. */
ssize_t events_read(int fd, void *record, size_t room);
/* events_await waits for such a record as a read would, and returns its size. It leaves it there. */
ssize_t events_await(int fd);

/* regions.c. The first two carry out the exchange, which has their command. */

int region_register(struct context *c, struct exchange *x);
int region_deregister(struct context *c, struct exchange *x);
/* regions_forget is for a forked child, and regions_release for a context that has been closed. */
void regions_forget(struct context *c);
void regions_release(struct context *c);

/* memory.c */

/* memory_offer fills in the frame by which the driver gets to reach this process. It returns the guard, or NULL. */
void *memory_offer(struct link *link, struct exchange *x);
void memory_withdraw(void *guard);

/* check_command fails unless the library can look inside what was written. */
static inline int check_command(const void *command, size_t size)
{
	/* It is usually the caller's local variable, and the page of our own is certainly there. */
	enum { SMALLEST_PAGE = 4096 };
	uintptr_t own = (uintptr_t)&command / SMALLEST_PAGE;
	if (size < SMALLEST_PAGE && (uintptr_t)command / SMALLEST_PAGE == own && ((uintptr_t)command + size) / SMALLEST_PAGE == own)
		return 0;
	return !size || pages_usable((uintptr_t)command, size < FRAME_MAX ? size : FRAME_MAX, false) ? 0 : fail(EFAULT);
}

/* Linux takes a write only from the process that opened the file. */
static inline int check_opener(const struct file *file)
{
	return file->inherited || table_is_borrowed() ? fail(EACCES) : 0;
}

#endif
