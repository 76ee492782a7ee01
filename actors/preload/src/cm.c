/*
 * /dev/infiniband/rdma_cm. A process's channels share one link, and each
 * descriptor is a socket that is readable while its channel has an event.
 */
#include "preload.h"

#include <sys/socket.h>

enum { CM_HEADER_SIZE = 8, CM_GET_EVENT = 12 };
enum { CM_SET_OPTION = 14, SET_OPTION_SIZE = 32, SET_OPTION_VALUE = 8, SET_OPTION_LENGTH = 28 };
enum { CM_MIGRATE_ID = 18, MIGRATE_SIZE = 24, MIGRATE_FD = 20 };

static struct link shared = { PTHREAD_MUTEX_INITIALIZER, -1 };
static pthread_mutex_t connecting = PTHREAD_MUTEX_INITIALIZER;
/*
 * The link ends with the last channel. A program that then closes every
 * descriptor would otherwise leave us a number that is soon someone else's.
 */
static unsigned channels;

void cm_forget_parent(void)
{
	if (shared.socket >= 0)
		NEXT(close)(shared.socket);
	shared = (struct link){ PTHREAD_MUTEX_INITIALIZER, -1 };
	channels = 0;
	connecting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static int hold_link(void)
{
	struct exchange x = { .request = { .op = OP_OPEN_CM }, .loud = true };
	int error = 0, cancel;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_mutex_lock(&connecting);
	if (shared.socket < 0 && (link_open(&shared) < 0 || link_exchange(&shared, &x) < 0)) {
		error = errno;
		link_close(&shared);
	}
	channels += !error;
	pthread_mutex_unlock(&connecting);
	pthread_setcancelstate(cancel, NULL);
	return error ? fail(error) : 0;
}

static void drop_link(void)
{
	int cancel;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_mutex_lock(&connecting);
	if (--channels == 0)
		link_close(&shared);
	pthread_mutex_unlock(&connecting);
	pthread_setcancelstate(cancel, NULL);
}

int cm_open(int flags)
{
	struct exchange x = { .request = { .op = OP_OPEN_CHANNEL } };
	if (hold_link() < 0)
		return -1;
	struct file *file = file_new(FILE_EVENT_CHANNEL);
	if (!file) {
		drop_link();
		return fail(ENOMEM);
	}

	int fd = link_exchange(&shared, &x) < 0 ? -1 : x.received[0];
	file->handle = x.file;
	if (fd >= 0 && (NEXT(fcntl)(fd, F_SETFL, flags & O_NONBLOCK) < 0 || file_bind(fd, file) < 0)) {
		NEXT(close)(fd);
		fd = fail(ENOMEM);
	}
	file_put(file);
	return fd;
}

void event_channel_release(struct file *file)
{
	struct exchange x = { .request = { .op = OP_CLOSE_CHANNEL, .file = file->handle } };
	if (file->inherited)
		return;
	if (file->handle)
		link_exchange(&shared, &x);
	drop_link();
}

/* What a call holds, to be let go even if its thread is cancelled. */
struct call {
	struct file *file;
	int waiting_on;
};

static void end_call(void *argument)
{
	struct call *call = argument;
	int saved = errno;
	if (call->waiting_on >= 0)
		NEXT(close)(call->waiting_on);
	file_put(call->file);
	errno = saved;
}

/*
 * Waits by peeking, which treats O_NONBLOCK, signals and cancellation just as
 * the kernel's own wait does. It uses a copy of the descriptor, because on
 * Linux a thread goes on waiting when another closes the channel.
 */
static int get_event(int fd, struct call *call, struct exchange *x)
{
	char token;
	if ((call->waiting_on = NEXT(fcntl)(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return -1;
	while (link_exchange(&shared, x) < 0) {
		if (errno != EAGAIN || recv(call->waiting_on, &token, 1, MSG_PEEK) < 0)
			return -1;
	}
	return 0;
}

static int forward(int fd, struct call *call, const void *command, size_t size)
{
	struct exchange x = {
		.request = { .op = OP_WRITE, .file = call->file->handle },
		.body = { { (void *)command, size } },
	};
	uint32_t code = size >= CM_HEADER_SIZE ? u32_at(command, 0) : 0;

	if (code == CM_GET_EVENT)
		return get_event(fd, call, &x);
	if (code == CM_SET_OPTION && size >= SET_OPTION_SIZE) {
		x.body[1].iov_base = (void *)(uintptr_t)u64_at(command, SET_OPTION_VALUE);
		x.body[1].iov_len = u32_at(command, SET_OPTION_LENGTH);
	}
	if (code == CM_MIGRATE_ID && size >= MIGRATE_SIZE) {
		const struct file *old = file_peek((int)u32_at(command, MIGRATE_FD));
		if (old && old->kind == FILE_EVENT_CHANNEL && !old->inherited)
			x.request.arg = old->handle;
	}
	return link_exchange(&shared, &x);
}

ssize_t cm_write(int fd, const void *command, size_t size)
{
	struct call call = { file_get(fd), -1 };
	int result;
	if (!call.file)
		return fail(EBADF);

	pthread_cleanup_push(end_call, &call);
	result = forward(fd, &call, command, size);
	pthread_cleanup_pop(true);
	return result < 0 ? -1 : (ssize_t)size;
}
