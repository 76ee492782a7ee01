/* Lets the driver reach this process's memory. */
#include "device.h"

#include "../base/environment.h"

#include <sys/mman.h>
#include <sys/prctl.h>

enum { FIXED_NOREPLACE = 0x100000 };

/*
 * The guard is a page at a random address. The driver touches it first in
 * every copy, which therefore fails in whatever else comes to have our PID.
 */
static void *map_guard(void)
{
	size_t page = (size_t)getpagesize();
	/* The address space may be small, or mostly a sanitizer's. */
	for (int try = 0; try < 64; try++) {
		uint64_t address = 0;
		if (SYS(getrandom, &address, sizeof(address)) < 0)
			return NULL;
		address &= ((1ULL << (46 - try / 5)) - 1) & ~(page - 1);
		long guard = SYS(mmap, address, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | FIXED_NOREPLACE, -1, 0);
		if (guard != -1) {
			SYS(madvise, guard, page, MADV_DONTFORK);
			return (void *)guard;
		}
	}
	return NULL;
}

/*
 * Under Yama only a tracer that we name, or its children, may reach our memory.
 * A process has one, so the program's own choice stands, and if that keeps the
 * driver out it uses the file.
 */
static void name_stack_as_tracer(int socket)
{
	struct ucred stack;
	socklen_t size = sizeof(stack);
	if (environment()->chose_ptracer != SYS(getpid) && SYS(getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &stack, &size) == 0 && stack.pid > 0)
		SYS(prctl, PR_SET_PTRACER, stack.pid);
}

/*
 * The file of /proc/self is of no use once the main thread has ended. A change
 * of user makes a process undumpable, which gives the file to root.
 */
static int open_own_memory(void)
{
	const char *path = "/proc/thread-self/mem";
	long fd = SYS(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
	if (fd < 0 && errno == EACCES && SYS(prctl, PR_GET_DUMPABLE) != 1 && SYS(prctl, PR_SET_DUMPABLE, 1) == 0) {
		fd = SYS(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
		SYS(prctl, PR_SET_DUMPABLE, 0);
	}
	return (int)fd;
}

void *memory_offer(struct link *link, struct exchange *x)
{
	void *guard = map_guard();
	if (!guard) {
		errno = ENOMEM;
		return NULL;
	}
	name_stack_as_tracer(hidden_fd(link->socket));
	x->request.arg = (uintptr_t)guard;
	x->pass = open_own_memory();
	x->has_pass = x->pass >= 0;
	return guard;
}

void memory_withdraw(void *guard)
{
	KEEP_ERRNO;
	if (guard)
		SYS(munmap, guard, getpagesize());
}
