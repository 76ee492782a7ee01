/*
 * A NETLINK_RDMA socket. The descriptor is a connection to the stack, which
 * after the first frame carries netlink messages as they are. Only the
 * addresses need help.
 */
#include "device.h"

/* These are linux/netlink.h's, which a musl toolchain may lack. */
struct netlink_address {
	uint16_t family, unused;
	uint32_t port, groups;
};

struct netlink_header {
	uint32_t size;
	uint16_t type, flags;
	uint32_t sequence, port;
};

enum { NETLINK_NOOP = 1 };

struct netlink {
	struct file file;
	struct netlink_address own;
};

static const struct file_ops netlink_ops = { .kind = FILE_NETLINK };

int netlink_open(int type)
{
	int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
	uint32_t port = (uint32_t)SYS(getpid);
	struct exchange x = { .request = { .op = OP_OPEN_NETLINK, .arg = port } };
	if (kind != SOCK_RAW && kind != SOCK_DGRAM)
		return fail(ESOCKTNOSUPPORT);

	int fd = connect_to_stack();
	if (fd < 0 || exchange_on(fd, &x) < 0) {
		/* An older stack has no netlink, and libibverbs then reads the view. */
		if (fd >= 0 && errno == EACCES)
			COMPLAIN("the stack does not admit this user; have its own user start the program with `verbena run`");
		close_quietly(fd);
		return fail(errno == EMFILE || errno == ENFILE ? errno : EPROTONOSUPPORT);
	}
	SYS(fcntl, fd, F_SETFL, type & SOCK_NONBLOCK ? O_NONBLOCK : 0);
	SYS(fcntl, fd, F_SETFD, type & SOCK_CLOEXEC ? FD_CLOEXEC : 0);
	struct netlink *netlink = FILE_NEW(struct netlink, &netlink_ops);
	if (netlink)
		netlink->own = (struct netlink_address){ .family = AF_NETLINK, .port = port };
	return file_install(fd, (struct file *)netlink);
}

/* A reply names the socket's port, which the stack learns from a message that does nothing else. */
int netlink_bind(int fd, const struct sockaddr *address, socklen_t size)
{
	struct netlink *netlink = file_peek(fd, FILE_NETLINK);
	struct netlink_address wanted;
	if (!netlink || !address || size < sizeof(wanted) || address->sa_family != AF_NETLINK)
		return fail(EINVAL);
	memcpy(&wanted, address, sizeof(wanted));
	netlink->own.port = wanted.port ?: netlink->own.port;
	netlink->own.groups = wanted.groups;
	struct netlink_header notice = { .size = sizeof(notice), .type = NETLINK_NOOP, .port = netlink->own.port };
	return SYS(sendto, fd, &notice, sizeof(notice), MSG_NOSIGNAL) < 0 ? -1 : 0;
}

static void write_address(struct netlink_address from, void *to, socklen_t room, socklen_t *size)
{
	memcpy(to, &from, room < sizeof(from) ? room : sizeof(from));
	*size = sizeof(from);
}

int netlink_getsockname(int fd, struct sockaddr *address, socklen_t *room)
{
	const struct netlink *netlink = file_peek(fd, FILE_NETLINK);
	if (!netlink || !address || !room)
		return fail(netlink ? EFAULT : EBADF);
	write_address(netlink->own, address, *room, room);
	return 0;
}

void netlink_name_kernel(void *address, socklen_t room, socklen_t *size)
{
	if (address)
		write_address((struct netlink_address){ .family = AF_NETLINK }, address, room, size);
}
