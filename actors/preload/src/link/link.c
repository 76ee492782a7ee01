#include "link.h"

#include "../base/environment.h"
#include "../base/valgrind.h"

#include <poll.h>
#include <sys/socket.h>
#include <time.h>

#define RETRY(call)                                   \
	({                                            \
		long result;                          \
		do                                    \
			result = (call);              \
		while (result < 0 && errno == EINTR); \
		result;                               \
	})

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(2 * sizeof(int))];
};

static int send_request(int socket, struct exchange *x)
{
	struct iovec parts[] = { { &x->request, sizeof(x->request) }, x->body[0], x->body[1] };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };
	union rights rights = { .header = { .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS } };

	if (x->body[0].iov_len > FRAME_MAX || sizeof(x->request) + x->body[0].iov_len + x->body[1].iov_len > FRAME_MAX)
		return fail(EINVAL);
	x->request.version = FRAME_VERSION;
	if (x->has_pass) {
		memcpy(CMSG_DATA(&rights.header), &x->pass, sizeof(int));
		message.msg_control = &rights;
		message.msg_controllen = CMSG_SPACE(sizeof(int));
	}
	if (RETRY(SYS(sendmsg, socket, &message, MSG_NOSIGNAL)) >= 0)
		return 0;
	if (!x->has_pass || !x->lends_pass)
		return fail(errno == EFAULT ? EFAULT : EIO);
	x->has_pass = false;
	return send_request(socket, x);
}

/*
 * Most replies come sooner than a thread can sleep and be woken, so it yields and looks again.
 * After a yield that lost a whole slice to a busy thread, it sleeps for a while instead.
 */
enum { POLL_NS = 100000, SLOW_YIELD_NS = 500000, BACKOFF_NS = 20000000 };

long peek_briefly(int socket, void *data, size_t size)
{
	static _Atomic uint64_t sleep_until;
	for (uint64_t start = nanoseconds(), now = start, before; now >= sleep_until && now - start < POLL_NS;) {
		SYS(sched_yield);
		long length = SYS(recvfrom, socket, data, size, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);
		before = now;
		now = nanoseconds();
		if (now - before > SLOW_YIELD_NS)
			sleep_until = now + BACKOFF_NS;
		if (length >= 0 || errno != EAGAIN)
			return length;
	}
	return fail(EAGAIN);
}

/*
 * The header and the size are read first, so that the kernel can put the
 * response in place itself and a bad pointer gives EFAULT, as on Linux.
 */
static int receive_reply(int socket, struct exchange *x)
{
	struct reply_header header;
	int callers_errno = errno;
	char words[512] = { 0 };
	union rights rights;

	long size;
	do {
		size = peek_briefly(socket, &header, sizeof(header));
		if (size < 0 && errno == EAGAIN)
			size = RETRY(SYS(recvfrom, socket, &header, sizeof(header), MSG_PEEK | MSG_TRUNC));
		if (size < (long)sizeof(header))
			return fail(EIO);
	} while (header.file == PREPARED_REVOKED && SYS(recvfrom, socket, NULL, 0) >= 0);
	errno = callers_errno;
	x->stored = (void *)(uintptr_t)header.pointer;
	x->file = header.file;

	size_t prepared = x->prepared && header.file <= MAX_PREPARED ? header.file : 0;
	struct iovec parts[] = { { &header, sizeof(header) }, { x->stored, (size_t)size - sizeof(header) - prepared }, { x->prepared, prepared } };
	if (header.error || !x->stored)
		parts[1] = (struct iovec){ words, sizeof(words) - 1 };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT(parts), .msg_control = &rights, .msg_controllen = sizeof(rights) };
	if (RETRY(SYS(recvmsg, socket, &message, MSG_CMSG_CLOEXEC)) < 0) {
		int error = errno == EFAULT ? EFAULT : EIO;
		/* A kernel drops the reply that it could not store. Valgrind and others refuse before it sees the call. */
		SYS(recvfrom, socket, NULL, 0, MSG_DONTWAIT);
		return fail(error);
	}

	if (message.msg_controllen >= CMSG_LEN(0) && rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(x->received, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
	if (message.msg_flags & MSG_CTRUNC) {
		close_quietly(x->received[0]);
		x->received[0] = -1;
		return fail(EMFILE);
	}
	if (header.error && x->loud)
		COMPLAIN("the stack refuses: ", words);
	return header.error ? fail((int)header.error) : 0;
}

int exchange_on(int socket, struct exchange *x)
{
	x->received[0] = x->received[1] = -1;
	x->file = 0;
	valgrind_silence(true);
	int result = send_request(socket, x);
	if (x->has_pass && !x->lends_pass)
		close_quietly(x->pass);
	if (result == 0)
		result = receive_reply(socket, x);
	valgrind_silence(false);
	return result;
}

/* The stack's own user needs no key. If this fails, so does the next frame. */
static void show_key(int socket)
{
	char *key = environment()->key;
	struct exchange x = { .request = { .op = OP_ADMIT }, .body = { { key, strlen(key) } } };
	struct ucred stack;
	socklen_t size = sizeof(stack);
	if (*key && SYS(getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &stack, &size) == 0 && stack.uid != SYS(geteuid))
		send_request(socket, &x);
}

/* The view's socket is the one that another user can reach. An older stack has none. */
int connect_to_stack(void)
{
	const struct environment *e = environment();
	int socket = (int)SYS(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (socket < 0)
		return -1;
	if (connect_at(socket, e->root, VIEW_SOCKET_SUFFIX) == 0 || (errno == ENOENT && connect_at(socket, e->socket, "") == 0)) {
		show_key(socket);
		watch_begin();
		return socket;
	}
	int error = errno;
	COMPLAIN("cannot reach the stack of ", e->root, ": ", strerror(error),
		 error == EACCES ? "; run the stack as root or as this user" : "; keep `verbena run` or `verbena up` running for as long as the program");
	close_quietly(socket);
	return fail(error == ECONNREFUSED ? ENODEV : error);
}

int link_open(struct link *link)
{
	int socket = connect_to_stack();
	link->socket = socket < 0 ? NULL : hidden_adopt(socket);
	return link->socket ? 0 : -1;
}

/* Nothing in an exchange is a cancellation point, so no thread leaves its reply to the next. */
int link_exchange(struct link *link, struct exchange *x)
{
	pthread_mutex_lock(&link->lock);
	int result = exchange_on(hidden_fd(link->socket), x);
	pthread_mutex_unlock(&link->lock);
	return result;
}

bool link_is_down(struct link *link)
{
	KEEP_ERRNO;
	struct pollfd socket = { .fd = hidden_fd(link->socket), .events = POLLRDHUP };
	return socket.fd < 0 || SYS(ppoll, &socket, 1, &(struct timespec){ 0 }) > 0;
}

static void hang_up_and_wait(int socket)
{
	char byte;
	if (socket >= 0 && SYS(shutdown, socket, SHUT_WR) == 0)
		while (RETRY(SYS(recvfrom, socket, &byte, 1)) > 0)
			;
}

void link_drop(struct link *link)
{
	hidden_close(atomic_exchange(&link->socket, NULL));
}

void link_close(struct link *link)
{
	hang_up_and_wait(hidden_fd(link->socket));
	link_drop(link);
}

/* Only the stack can see whether ours was the last copy, so the wait is on a second socket. */
void link_leave(struct link *link)
{
	int pair[2] = { -1, -1 };
	if (link->socket && SYS(socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0) {
		struct exchange x = { .request = { .op = OP_LEAVE }, .pass = pair[1], .has_pass = true };
		/* An older stack ends a context with the process that opened it. */
		if (link_exchange(link, &x) < 0 && errno == EINVAL)
			link_close(link);
	}
	link_drop(link);
	hang_up_and_wait(pair[0]);
	close_quietly(pair[0]);
}
