/* /dev/infiniband/uverbsN, and the descriptors that its commands make. */
#include "device.h"

#include "../base/valgrind.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>

/* The commands that name something which only this process can look up or reach. */
enum { VERB_REG_MR = 9, REG_MR_SIZE = 48, VERB_DEREG_MR = 13, DEREG_MR_SIZE = 12 };
enum { VERB_ALLOC_MW = 14 };
/* These two have a plain and an extended form. Their fields are counted from the cookie. */
enum { VERB_CREATE_CQ = 18, CREATE_CQ_SIZE = 24, CREATE_CQ_CHANNEL = 16 };
enum { VERB_CREATE_QP = 24, CREATE_QP_SIZE = 48, CREATE_QP_SEND_CQ = 12, CREATE_QP_RECV_CQ = 16 };
enum { VERB_CREATE_SRQ = 32, VERB_CREATE_TYPED_SRQ = 39, CREATE_SRQ_SIZE = 8 };
enum { COOKIE = 16, EXTENDED_COOKIE = 24 };
#define EXTENDED 0x80000000U

/* setup is held while a context is connected or hooked. */
static pthread_mutex_t setup = PTHREAD_MUTEX_INITIALIZER;

/*
 * A completion channel keeps its context open, so that the handle stays good.
 * The file for asynchronous events has neither.
 */
struct events {
	struct file file;
	struct context *context;
	uint32_t handle;
};

static ssize_t refuse_write(int fd, const void *data, size_t size)
{
	(void)fd, (void)data, (void)size;
	return fail(EBADF);
}

static void close_channel(struct context *c, uint32_t handle)
{
	KEEP_ERRNO;
	struct exchange x = { .request = { .op = OP_CLOSE_CHANNEL, .file = handle } };
	if (c->has_own_link)
		link_exchange(&c->link, &x);
}

static void release_events(struct file *file)
{
	struct events *events = (struct events *)file;
	if (events->context) {
		close_channel(events->context, events->handle);
		file_put(&events->context->file);
	}
}

static const struct file_ops events_ops = { .kind = FILE_EVENTS, .write = refuse_write, .read = events_read, .release = release_events };

static int adopt_events(struct context *c, const struct exchange *x)
{
	struct events *events = FILE_NEW(struct events, &events_ops);
	if (events && x->file && file_retain(&c->file, c->file.serial)) {
		events->context = c;
		events->handle = x->file;
	}
	memcpy(x->stored, &x->received[0], sizeof(int));
	return file_install(x->received[0], (struct file *)events) < 0 ? -1 : 0;
}

/* connect_context gives this process a link of its own, with OP_OPEN_VERBS or OP_JOIN_VERBS. */
static int connect_context(struct context *c, uint16_t op, struct exchange *x)
{
	struct link link = { 0 };
	*x = (struct exchange){ .request = { .op = op, .file = c->number }, .body = { { c->secret, sizeof(c->secret) } }, .loud = true };
	void *guard = link_open(&link) < 0 ? NULL : memory_offer(&link, x);
	if (!guard || link_exchange(&link, x) < 0) {
		KEEP_ERRNO;
		link_close(&link);
		memory_withdraw(guard);
		return -1;
	}
	hidden_close(atomic_exchange(&c->link.socket, link.socket));
	c->guard = guard;
	c->has_own_link = true;
	return 0;
}

static int join_after_fork(struct context *c)
{
	struct exchange x;
	table_claim();
	if (!c->file.inherited)
		return 0;
	pthread_mutex_lock(&setup);
	int result = c->has_own_link ? 0 : link_is_down(&c->link) ? fail(EIO) : connect_context(c, OP_JOIN_VERBS, &x);
	pthread_mutex_unlock(&setup);
	return result;
}

/* creation returns a command from its cookie on, if it is verb in either form. */
static const char *creation(const char *command, size_t size, uint32_t verb, size_t least)
{
	if (size < COOKIE || (u32_at(command, 0) & ~EXTENDED) != verb)
		return NULL;
	size_t cookie = u32_at(command, 0) & EXTENDED ? EXTENDED_COOKIE : COOKIE;
	return size >= cookie + least ? command + cookie : NULL;
}

/* hook puts the library in the way of the provider, once a command has made a queue. */
static void hook(struct context *c, int fd, const void *command, size_t size, const void *response)
{
	const char *cq = creation(command, size, VERB_CREATE_CQ, CREATE_CQ_SIZE);
	const char *qp = creation(command, size, VERB_CREATE_QP, CREATE_QP_SIZE);
	const char *srq = creation(command, size, VERB_CREATE_SRQ, CREATE_SRQ_SIZE) ?: creation(command, size, VERB_CREATE_TYPED_SRQ, CREATE_SRQ_SIZE);
	if (!cq && !qp && !srq)
		return;
	pthread_mutex_lock(&setup);
	if (cq)
		hook_new_cq(c, fd, u64_at(cq, 0), u32_at(response, 0));
	else if (srq)
		hook_new_srq(c, fd, u64_at(srq, 0));
	else
		hook_new_qp(c, fd, u64_at(qp, 0), u32_at(qp, CREATE_QP_SEND_CQ), u32_at(qp, CREATE_QP_RECV_CQ));
	pthread_mutex_unlock(&setup);
}

static uint64_t channel_named(const struct context *c, const void *command, size_t size)
{
	const char *cq = creation(command, size, VERB_CREATE_CQ, CREATE_CQ_SIZE);
	const struct events *channel = cq ? file_peek((int)u32_at(cq, CREATE_CQ_CHANNEL), FILE_EVENTS) : NULL;
	return channel && channel->context == c ? channel->handle : 0;
}

static int exchange(struct context *c, uint32_t verb, struct exchange *x)
{
	size_t size = x->body[0].iov_len;
	if (verb == VERB_REG_MR && size >= REG_MR_SIZE)
		return region_register(c, x);
	if (verb == VERB_DEREG_MR && size >= DEREG_MR_SIZE)
		return region_deregister(c, x);
	return link_exchange(&c->link, x);
}

static int forward(struct context *c, int fd, const void *command, size_t size)
{
	uint32_t verb = size >= sizeof(verb) ? u32_at(command, 0) : 0;
	struct exchange x = {
		.request = { .op = OP_WRITE, .arg = channel_named(c, command, size) },
		.body = { { (void *)command, size } },
	};

	/* A bind can be fenced, and the provider posts it by itself. */
	if (verb == VERB_ALLOC_MW)
		c->fenced = true;
	if (c->shadow)
		sanitize_command(c->shadow, command, size);
	int result = exchange(c, verb, &x);
	if (c->shadow)
		sanitize_response(c->shadow, fd, command, size, x.stored, result == 0);
	if (result < 0) {
		if (x.file)
			close_channel(c, x.file); /* There was no room for its descriptor. */
		return -1;
	}
	if (x.received[0] >= 0)
		return adopt_events(c, &x);
	hook(c, fd, command, size, x.stored);
	return 0;
}

/* Only a command as short as a doorbell is read on trust. */
static ssize_t verbs_write(int fd, const void *command, size_t size)
{
	struct context *c = file_peek(fd, FILE_VERBS);
	ssize_t rung = c && command ? doorbell_write(c, command, size) : 0;
	if (rung || !(c = file_get(fd, FILE_VERBS)))
		return rung ?: -1;

	valgrind_silence(true);
	int result = check_command(command, size) ?: join_after_fork(c) ?: forward(c, fd, command, size);
	valgrind_silence(false);
	file_put(&c->file);
	return result ?: (ssize_t)size;
}

/* The parent's regions stay the parent's memory, which the child must not copy its own bytes for. */
static void verbs_forked(struct file *file)
{
	struct context *c = (struct context *)file;
	setup = c->link.lock = UNLOCKED;
	c->has_own_link = false;
	c->guard = NULL;
	regions_forget(c);
}

static void verbs_release(struct file *file)
{
	struct context *c = (struct context *)file;
	if (c->shadow)
		sanitize_close(c->shadow);
	hidden_close(c->doorbell);
	if (c->has_own_link)
		link_leave(&c->link);
	else
		link_drop(&c->link);
	regions_release(c);
	memory_withdraw(c->guard);
	cq_states_release(c);
	if (c->control)
		SYS(munmap, c->control, CONTROL_BYTES);
}

static const struct file_ops verbs_ops = {
	.kind = FILE_VERBS, .write = verbs_write, .ioctl = verbs_ioctl, .ioctl_type = RDMA_IOCTL_TYPE, .forked = verbs_forked, .release = verbs_release,
};

/* open_queues returns the descriptor of the context's memory. */
static int open_queues(struct context *c)
{
	struct exchange x;
	pthread_mutex_lock(&setup);
	int result = SYS(getrandom, c->secret, sizeof(c->secret)) < 0 ? -1 : connect_context(c, OP_OPEN_VERBS, &x);
	pthread_mutex_unlock(&setup);
	if (result < 0)
		return -1;

	c->doorbell = hidden_adopt(x.received[1]);
	long control = c->doorbell ? SYS(mmap, NULL, CONTROL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, x.received[0], 0) : -1;
	if (control == -1) {
		close_quietly(x.received[0]);
		return -1;
	}
	c->control = (char *)control;
	c->shadow = sanitize_open(c->control, &c->link, c->number);
	/* The sanitizer must see which payloads the program itself has marked inline. */
	c->fenced = c->shadow;
	return x.received[0];
}

int verbs_open(dev_t device)
{
	struct context *c = FILE_NEW(struct context, &verbs_ops);
	if (!c)
		return -1;
	c->file.device = device;
	c->join = join_after_fork;
	c->number = minor(device) - VERBS_FIRST_MINOR;
	return file_install(open_queues(c), &c->file);
}
