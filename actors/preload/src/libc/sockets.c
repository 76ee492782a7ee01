/*
 * The calls that make a NETLINK_RDMA socket or name its ends. The kernel's
 * would list the host's devices, and load its connection manager.
 */
#include "libc.h"

enum { PROTOCOL_RDMA = 20, LEVEL_NETLINK = 270 };

static bool is_netlink(int fd)
{
	return file_peek(fd, FILE_NETLINK);
}

INTERPOSE(int, socket, int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == PROTOCOL_RDMA && *environment()->root)
		return netlink_open(type);
	return NEXT(socket)(domain, type, protocol);
}

INTERPOSE(int, bind, int fd, const struct sockaddr *address, socklen_t size)
{
	return is_netlink(fd) ? netlink_bind(fd, address, size) : NEXT(bind)(fd, address, size);
}

INTERPOSE(int, connect, int fd, const struct sockaddr *address, socklen_t size)
{
	return is_netlink(fd) ? 0 : NEXT(connect)(fd, address, size);
}

INTERPOSE(int, getsockname, int fd, struct sockaddr *address, socklen_t *room)
{
	return is_netlink(fd) ? netlink_getsockname(fd, address, room) : NEXT(getsockname)(fd, address, room);
}

/* Netlink's own options only add to what an answer says. */
INTERPOSE(int, setsockopt, int fd, int level, int name, const void *value, socklen_t size)
{
	return level == LEVEL_NETLINK && is_netlink(fd) ? 0 : NEXT(setsockopt)(fd, level, name, value, size);
}

/* A netlink socket never ends, so a library would take the stack's end for that of an empty answer. */
INTERPOSE(ssize_t, recvmsg, int fd, struct msghdr *message, int flags)
{
	if (!is_netlink(fd) || !message)
		return NEXT(recvmsg)(fd, message, flags);
	socklen_t room = message->msg_namelen;
	ssize_t size = NEXT(recvmsg)(fd, message, flags);
	if (size >= 0)
		netlink_name_kernel(message->msg_name, room, &message->msg_namelen);
	return size || message->msg_flags & MSG_TRUNC ? size : fail(ECONNRESET);
}

INTERPOSE(ssize_t, recvfrom, int fd, void *data, size_t room, int flags, struct sockaddr *from, socklen_t *from_size)
{
	if (!is_netlink(fd) || !from_size)
		return NEXT(recvfrom)(fd, data, room, flags, from, from_size);
	ssize_t size = NEXT(recvfrom)(fd, data, room, flags, NULL, NULL);
	if (size >= 0)
		netlink_name_kernel(from, *from_size, from_size);
	return size;
}

INTERPOSE(ssize_t, __recvfrom_chk, int fd, void *data, size_t room, size_t bound, int flags, struct sockaddr *from, socklen_t *from_size)
{
	if (room <= bound && is_netlink(fd))
		return our_recvfrom(fd, data, room, flags, from, from_size);
	return NEXT(__recvfrom_chk)(fd, data, room, bound, flags, from, from_size);
}
