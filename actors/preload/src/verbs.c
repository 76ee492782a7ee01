/* /dev/infiniband/uverbsN. The descriptor is the memory that holds the queues. */
#include "preload.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* The commands that name something which only this process can look up or reach. */
enum { VERB_REG_MR = 9, REG_MR_SIZE = 48, REG_MR_ADDRESS = 16, REG_MR_LENGTH = 24, REG_MR_IOVA = 32 };
enum { REG_MR_PD = 40, REG_MR_ACCESS = 44, REGISTERED_HANDLE = 0, REGISTERED_KEY = 4 };
enum { VERB_DEREG_MR = 13, DEREG_MR_SIZE = 12, DEREG_MR_HANDLE = 8 };
enum { VERB_ALLOC_MW = 14 };
/* These two have a plain and an extended form. Their fields are counted from the cookie. */
enum { VERB_CREATE_CQ = 18, CREATE_CQ_SIZE = 24, CREATE_CQ_CHANNEL = 16 };
enum { VERB_CREATE_QP = 24, CREATE_QP_SIZE = 48, CREATE_QP_SEND_CQ = 12, CREATE_QP_RECV_CQ = 16 };
enum { COOKIE = 16, EXTENDED_COOKIE = 24 };
#define EXTENDED 0x80000000U
/* Local write, remote write, remote atomic and window binding. */
enum { ACCESS_WRITES = 1 | 2 | 8 | 16 };

/*
 * The guard is a page at a random address. The driver touches it first in
 * every copy, which therefore fails in whatever else comes to have our PID.
 * It is mapped by a raw call because sanitizers refuse such addresses.
 */
static void *map_guard(void)
{
	size_t page = (size_t)getpagesize();
	for (int bits = 46; bits > 32; bits--) {
		uint64_t address;
		if (getrandom(&address, sizeof(address), 0) != sizeof(address))
			return NULL;
		address &= ((1ULL << bits) - 1) & ~(page - 1);
		long guard = syscall(SYS_mmap, address, page, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
		if (guard != -1) {
			syscall(SYS_madvise, guard, page, MADV_DONTFORK);
			return (void *)guard;
		}
	}
	return NULL;
}

/* Under Yama, only a tracer that we name, or its children, may reach our memory. */
static void admit_stack(int socket)
{
	struct ucred stack;
	socklen_t size = sizeof(stack);
	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &stack, &size) == 0 && stack.pid > 0)
		prctl(PR_SET_PTRACER, (unsigned long)stack.pid, 0, 0, 0);
}

static int connect_context(struct file *file)
{
	if (!(file->guard = map_guard()))
		return fail(ENOMEM);
	if (link_open(&file->link) < 0)
		return -1;
	admit_stack(file->link.socket);

	struct exchange x = {
		.request = { .op = OP_OPEN_VERBS, .file = file->handle, .arg = (uintptr_t)file->guard },
		.pass = NEXT(open)("/proc/self/mem", O_RDWR | O_CLOEXEC),
		.loud = true,
	};
	x.has_pass = x.pass >= 0;
	int error = link_exchange(&file->link, &x) < 0 ? errno : 0;
	if (x.has_pass)
		NEXT(close)(x.pass);
	if (error)
		return fail(error);

	int fd = x.received[0];
	file->doorbell = x.received[1];
	void *control = mmap(NULL, CONTROL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (control != MAP_FAILED) {
		file->control = control;
		if (file_bind(fd, file) == 0)
			return fd;
	}
	NEXT(close)(fd);
	return fail(ENOMEM);
}

int verbs_open(uint32_t number)
{
	struct file *file = file_new(FILE_VERBS);
	if (!file)
		return -1;
	file->handle = number;
	int fd = connect_context(file);
	file_put(file);
	return fd;
}

void verbs_release(struct file *file)
{
	region_remove(file, 0);
	free(file->cq_cookies);
	link_close(&file->link);
	if (file->control)
		munmap(file->control, CONTROL_BYTES);
	if (file->guard && !file->inherited)
		syscall(SYS_munmap, file->guard, getpagesize());
	if (file->doorbell >= 0)
		NEXT(close)(file->doorbell);
}

/*
 * A channel keeps its context open, so that the handle stays good. On Linux a
 * context ends with its own descriptor; programs close channels first.
 */
static int adopt_channel(struct file *context, int fd, uint32_t handle)
{
	struct file *channel = file_new(FILE_COMPLETION_CHANNEL);
	if (!channel)
		return -1;
	context->users++;
	channel->context = context;
	channel->handle = handle;
	int result = file_bind(fd, channel);
	file_put(channel);
	return result;
}

void completion_channel_release(struct file *file)
{
	struct exchange x = { .request = { .op = OP_CLOSE_CHANNEL, .file = file->handle } };
	if (!file->inherited)
		link_exchange(&file->context->link, &x);
	file_put(file->context);
}

/*
 * Faults pages in, as pinning them would, and so learns whether the kernel
 * would have refused. Before Linux 5.14 it learns only whether they are mapped.
 */
bool pages_usable(uint64_t address, uint64_t length, bool writable)
{
	uint64_t start = address & ~(uint64_t)(getpagesize() - 1);
	if (address + length < address)
		return false;
	length += address - start;
	if (madvise((void *)(uintptr_t)start, length, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0)
		return true;
	return madvise(NULL, 0, MADV_POPULATE_READ) < 0 && msync((void *)(uintptr_t)start, length, MS_ASYNC) == 0;
}

/* creation returns a command from its cookie on, if it is verb in either form. */
static const char *creation(const char *command, size_t size, uint32_t verb, size_t least)
{
	if (size < COOKIE || (u32_at(command, 0) & ~EXTENDED) != verb)
		return NULL;
	size_t cookie = u32_at(command, 0) & EXTENDED ? EXTENDED_COOKIE : COOKIE;
	return size >= cookie + least ? command + cookie : NULL;
}

static pthread_mutex_t hooking = PTHREAD_MUTEX_INITIALIZER;

void verbs_forget_parent(void)
{
	hooking = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

/* hook puts the library in the way of the provider, once a command has made a queue. */
static void hook(int fd, struct file *file, const void *command, size_t size, const void *response)
{
	const char *cq = creation(command, size, VERB_CREATE_CQ, CREATE_CQ_SIZE);
	const char *qp = creation(command, size, VERB_CREATE_QP, CREATE_QP_SIZE);
	int cancel;
	if (!cq && !qp)
		return;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_mutex_lock(&hooking);
	if (cq) {
		datapath_hook(fd, u64_at(cq, 0));
		extended_note_cq(file, u32_at(response, 0), u64_at(cq, 0));
	} else {
		extended_hook_qp(fd, file, u64_at(qp, 0), u32_at(qp, CREATE_QP_SEND_CQ), u32_at(qp, CREATE_QP_RECV_CQ));
	}
	pthread_mutex_unlock(&hooking);
	pthread_setcancelstate(cancel, NULL);
}

static uint64_t look_up(const struct file *context, uint32_t verb, const void *command, size_t size)
{
	if (verb == VERB_REG_MR && size >= REG_MR_SIZE)
		return !pages_usable(u64_at(command, REG_MR_ADDRESS), u64_at(command, REG_MR_LENGTH),
				     u32_at(command, REG_MR_ACCESS) & ACCESS_WRITES);
	const char *cq = creation(command, size, VERB_CREATE_CQ, CREATE_CQ_SIZE);
	if (cq) {
		const struct file *channel = file_peek((int)u32_at(cq, CREATE_CQ_CHANNEL));
		return channel && channel->context == context ? channel->handle : 0;
	}
	return 0;
}

ssize_t verbs_write(int fd, const void *command, size_t size)
{
	struct file *file = file_get(fd);
	if (!file)
		return fail(EBADF);
	uint32_t verb = size >= sizeof(verb) ? u32_at(command, 0) : 0;
	struct exchange x = {
		.request = { .op = OP_WRITE, .arg = look_up(file, verb, command, size) },
		.body = { { (void *)command, size } },
	};

	if (verb == VERB_DEREG_MR && size >= DEREG_MR_SIZE)
		region_remove(file, u32_at(command, DEREG_MR_HANDLE));
	int result = link_exchange(&file->link, &x);
	if (result == 0 && x.received[0] >= 0) {
		memcpy(x.stored, &x.received[0], sizeof(int));
		if (x.file && (result = adopt_channel(file, x.received[0], x.file)) < 0)
			NEXT(close)(x.received[0]);
	}
	if (result == 0)
		hook(fd, file, command, size, x.stored);
	/* A bind can be fenced, and the provider posts it by itself. */
	if (verb == VERB_ALLOC_MW)
		file->fenced = true;
	if (result == 0 && verb == VERB_REG_MR && u64_at(command, REG_MR_ADDRESS) == u64_at(command, REG_MR_IOVA))
		region_add(file, u32_at(command, REG_MR_PD), u32_at(x.stored, REGISTERED_HANDLE), u32_at(x.stored, REGISTERED_KEY),
			   u64_at(command, REG_MR_ADDRESS), u64_at(command, REG_MR_LENGTH));
	file_put(file);
	return result < 0 ? -1 : (ssize_t)size;
}
