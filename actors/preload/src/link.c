/* The socket to the stack. */
#include "preload.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define RETRY(call)                                      \
	({                                               \
		ssize_t result;                          \
		do                                       \
			result = (call);                 \
		while (result < 0 && errno == EINTR);    \
		result;                                  \
	})

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(2 * sizeof(int))];
};

void complain(const char *what, const char *why)
{
	int saved = errno;
	dprintf(STDERR_FILENO, "verbena: %s: %s\n", what, why);
	errno = saved;
}

int link_open(struct link *link)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", stack_socket());

	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -1;
	if (RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) < 0) {
		int error = errno;
		complain("cannot reach the stack", strerror(error));
		NEXT(close)(fd);
		return fail(error == ECONNREFUSED ? ENODEV : error);
	}
	link->socket = fd;
	return 0;
}

void link_close(struct link *link)
{
	char byte;
	if (link->socket < 0)
		return;
	if (shutdown(link->socket, SHUT_WR) == 0)
		while (RETRY(recv(link->socket, &byte, 1, 0)) > 0)
			;
	NEXT(close)(link->socket);
	link->socket = -1;
}

static int send_request(int socket, struct exchange *x)
{
	struct iovec parts[] = { { &x->request, sizeof(x->request) }, x->body[0], x->body[1] };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 3 };
	union rights rights = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };

	if (x->body[0].iov_len > FRAME_MAX || sizeof(x->request) + x->body[0].iov_len + x->body[1].iov_len > FRAME_MAX)
		return fail(EINVAL);
	x->request.version = FRAME_VERSION;
	if (x->has_pass) {
		memcpy(CMSG_DATA(&rights.header), &x->pass, sizeof(int));
		message.msg_control = &rights;
		message.msg_controllen = CMSG_SPACE(sizeof(int));
	}
	if (RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0)
		return fail(errno == EFAULT ? EFAULT : EIO);
	return 0;
}

/*
 * The header is read first, so that the kernel can put the response in place
 * itself and a bad pointer gives EFAULT, as it would on Linux.
 */
static int receive_reply(int socket, struct exchange *x)
{
	struct reply_header header;
	char words[512] = { 0 };
	union rights rights;

	if (RETRY(recv(socket, &header, sizeof(header), MSG_PEEK)) != (ssize_t)sizeof(header))
		return fail(EIO);
	x->stored = (void *)(uintptr_t)header.pointer;
	x->file = header.file;

	struct iovec parts[] = { { &header, sizeof(header) }, { x->stored, FRAME_MAX } };
	if (header.error || !x->stored)
		parts[1] = (struct iovec){ words, sizeof(words) - 1 };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2, .msg_control = &rights, .msg_controllen = sizeof(rights) };
	if (RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0)
		return fail(errno == EFAULT ? EFAULT : EIO);

	struct cmsghdr *passed = CMSG_FIRSTHDR(&message);
	if (passed && passed->cmsg_type == SCM_RIGHTS)
		memcpy(x->received, CMSG_DATA(passed), passed->cmsg_len - CMSG_LEN(0));
	if (message.msg_flags & MSG_CTRUNC) {
		NEXT(close)(x->received[0]);
		x->received[0] = -1;
		return fail(EMFILE);
	}
	if (header.error && x->loud)
		complain("the stack refuses", words);
	return header.error ? fail((int)header.error) : 0;
}

int link_exchange(struct link *link, struct exchange *x)
{
	int cancel;
	x->received[0] = x->received[1] = -1;

	/* A thread that left halfway would hand its reply to the next. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_mutex_lock(&link->lock);
	int result = send_request(link->socket, x) ?: receive_reply(link->socket, x);
	int error = errno;
	pthread_mutex_unlock(&link->lock);
	pthread_setcancelstate(cancel, NULL);
	errno = error;
	return result;
}
