/*
 * /dev/infiniband/rdma_cm. A process's channels share one link, and each
 * descriptor is a socket that is readable while its channel has an event.
 */
#include "device.h"

#include "../base/symbols.h"

#include <poll.h>
#include <sys/mman.h>
#include <time.h>

enum { CM_HEADER_SIZE = 8, CM_HEADER_LENGTHS = 4, CM_GET_EVENT = 12 };
/* Every command that can have a prepared answer has this form. */
enum { QUERY_SIZE = 24, QUERY_RESPONSE = 8, QUERY_ID = 16, QUERY_ARGUMENT = 20 };
enum { CM_SET_OPTION = 14, SET_OPTION_SIZE = 32, SET_OPTION_VALUE = 8, SET_OPTION_LENGTH = 28 };
enum { CM_MIGRATE_ID = 18, MIGRATE_SIZE = 24, MIGRATE_FD = 20 };

IMPORT(int, pause, void);

/* The link is a file with no descriptor, so that it ends with its last channel. */
struct shared_link {
	struct file file;
	struct link link;
	/* The answers that came with the last event, and its channel. They are under the link's lock. */
	uint32_t prepared_channel, prepared_length;
	char *prepared;
};

struct channel {
	struct file file;
	struct shared_link *shared;
	uint32_t handle;
};

/* The latest link, which may have ended, is under this lock. */
static pthread_mutex_t connecting = PTHREAD_MUTEX_INITIALIZER;
static struct shared_link *latest;
static uint64_t latest_serial;

/* A child must not keep its parent's ids alive. */
static void link_forked(struct file *file)
{
	connecting = UNLOCKED;
	latest = NULL;
	link_drop(&((struct shared_link *)file)->link);
}

static void link_release(struct file *file)
{
	struct shared_link *shared = (struct shared_link *)file;
	link_close(&shared->link);
	if (shared->prepared)
		SYS(munmap, shared->prepared, MAX_PREPARED);
}

static const struct file_ops link_ops = { .kind = FILE_CM_LINK, .forked = link_forked, .release = link_release };

/* hold_link takes over fresh, which becomes the link unless there is one that still works. */
static struct shared_link *hold_link(struct shared_link *fresh)
{
	struct exchange x = { .request = { .op = OP_OPEN_CM, .arg = WRITTEN_FOR_LINUX }, .loud = true };
	struct shared_link *held = NULL;

	pthread_mutex_lock(&connecting);
	if (latest && file_retain(&latest->file, latest_serial))
		held = latest;
	if (!held || link_is_down(&held->link)) {
		file_put((struct file *)held);
		fresh->prepared = map_zeroes(MAX_PREPARED);
		held = link_open(&fresh->link) < 0 || link_exchange(&fresh->link, &x) < 0 ? NULL : fresh;
		latest = held;
		latest_serial = fresh->file.serial;
	}
	pthread_mutex_unlock(&connecting);
	if (held != fresh)
		file_put(&fresh->file);
	return held;
}

/* Any request ends the use of the answers that came before it. */
static int exchange(struct shared_link *shared, struct exchange *x)
{
	pthread_mutex_lock(&shared->link.lock);
	int result = exchange_on(hidden_fd(shared->link.socket), x);
	shared->prepared_channel = x->request.file;
	shared->prepared_length = result == 0 && x->prepared && x->file <= MAX_PREPARED ? x->file : 0;
	pthread_mutex_unlock(&shared->link.lock);
	return result;
}

/* All that can come unasked, a revocation or the stack's end, makes the answers void. */
static bool is_quiet(struct link *link)
{
	struct pollfd socket = { .fd = hidden_fd(link->socket), .events = POLLIN };
	return socket.fd >= 0 && SYS(ppoll, &socket, 1, &(struct timespec){ 0 }) == 0;
}

/* Whatever is unusual in a command is left to the stack. */
static bool answer_from_prepared(struct channel *channel, const char *command)
{
	KEEP_ERRNO;
	struct shared_link *shared = channel->shared;
	struct prepared_header h;
	uint16_t lengths[2];
	uint64_t response = u64_at(command, QUERY_RESPONSE);
	bool answered = false;

	memcpy(lengths, command + CM_HEADER_LENGTHS, sizeof(lengths));
	pthread_mutex_lock(&shared->link.lock);
	size_t end = shared->prepared_channel == channel->handle && lengths[0] == QUERY_SIZE - CM_HEADER_SIZE ? shared->prepared_length : 0;
	for (size_t at = 0; !answered && at + sizeof(h) <= end; at += sizeof(h) + h.length) {
		memcpy(&h, shared->prepared + at, sizeof(h));
		answered = h.code == u32_at(command, 0) && h.id == u32_at(command, QUERY_ID) && h.argument == u32_at(command, QUERY_ARGUMENT) &&
			   h.length <= lengths[1] && h.length <= end - at - sizeof(h) && pages_usable(response, h.length, true) && is_quiet(&shared->link);
		if (answered)
			memcpy((void *)(uintptr_t)response, shared->prepared + at + sizeof(h), h.length);
	}
	pthread_mutex_unlock(&shared->link.lock);
	return answered;
}

/* An event that a program is prepared to wait for is often about to come, and asking too soon costs a round trip. */
static void expect_event(int fd)
{
	KEEP_ERRNO;
	char none;
	if (SYS(recvfrom, fd, &none, 0, MSG_PEEK | MSG_DONTWAIT) < 0 && !(SYS(fcntl, fd, F_GETFL) & O_NONBLOCK))
		peek_briefly(fd, &none, 0);
}

/*
 * A thread holds nothing while it waits, so it can be cancelled. On Linux it
 * goes on waiting when another closes the channel, and programs exit so.
 * This takes over the caller's reference.
 */
static int get_event(struct channel *channel, int fd, struct exchange *x)
{
	x->prepared = channel->shared->prepared;
	x->request.arg = x->prepared ? WANTS_PREPARED : 0;
	expect_event(fd);
	for (uint64_t serial = channel->file.serial;;) {
		int result = exchange(channel->shared, x);
		file_put(&channel->file);
		if (result == 0 || errno != EAGAIN)
			return result;
		if (file_at(fd) == &channel->file && events_await(fd) < 0 && errno != EIO && errno != EBADF)
			return -1;
		if (file_at(fd) != &channel->file || !file_retain(&channel->file, serial))
			for (;;)
				NEXT(pause)();
	}
}

static ssize_t cm_write(int fd, const void *command, size_t size)
{
	struct channel *channel = file_get(fd, FILE_CM_CHANNEL);
	if (!channel || check_opener(&channel->file) < 0 || check_command(command, size) < 0) {
		file_put((struct file *)channel);
		return -1;
	}
	struct exchange x = { .request = { .op = OP_WRITE, .file = channel->handle }, .body = { { (void *)command, size } } };
	uint32_t code = size >= CM_HEADER_SIZE ? u32_at(command, 0) : 0;

	if (code == CM_GET_EVENT)
		return get_event(channel, fd, &x) ?: (ssize_t)size;
	if (code == CM_SET_OPTION && size >= SET_OPTION_SIZE)
		x.body[1] = (struct iovec){ (void *)(uintptr_t)u64_at(command, SET_OPTION_VALUE), u32_at(command, SET_OPTION_LENGTH) };
	if (code == CM_MIGRATE_ID && size >= MIGRATE_SIZE) {
		const struct channel *old = file_peek((int)u32_at(command, MIGRATE_FD), FILE_CM_CHANNEL);
		if (old && old->shared == channel->shared)
			x.request.arg = old->handle;
	}
	int result = size == QUERY_SIZE && answer_from_prepared(channel, command) ? 0 : exchange(channel->shared, &x);
	file_put(&channel->file);
	return result ?: (ssize_t)size;
}

/* The socket's byte only says that there is an event, and is the stack's to take. */
static ssize_t cm_read(int fd, void *data, size_t room)
{
	(void)fd, (void)data, (void)room;
	return fail(EINVAL);
}

static void channel_release(struct file *file)
{
	struct channel *channel = (struct channel *)file;
	struct exchange x = { .request = { .op = OP_CLOSE_CHANNEL, .file = channel->handle } };
	if (channel->handle && !file->inherited)
		exchange(channel->shared, &x);
	file_put((struct file *)channel->shared);
}

static const struct file_ops channel_ops = { .kind = FILE_CM_CHANNEL, .write = cm_write, .read = cm_read, .release = channel_release };

int cm_open(dev_t device, int flags)
{
	struct exchange x = { .request = { .op = OP_OPEN_CHANNEL }, .received = { -1, -1 } };
	struct channel *channel = FILE_NEW(struct channel, &channel_ops);
	struct shared_link *fresh = channel ? FILE_NEW(struct shared_link, &link_ops) : NULL;
	if (fresh && (channel->shared = hold_link(fresh))) {
		if (exchange(channel->shared, &x) == 0)
			SYS(fcntl, x.received[0], F_SETFL, flags & O_NONBLOCK);
		channel->file.device = device;
		channel->handle = x.file;
	}
	return file_install(x.received[0], (struct file *)channel);
}
