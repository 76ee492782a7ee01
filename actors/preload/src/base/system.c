#include "symbols.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <time.h>

enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };

IMPORT(long, syscall, long, ...);
IMPORT(int, __register_atfork, void (*)(void), void (*)(void), void (*)(void), void *);
IMPORT(int, pthread_atfork, void (*)(void), void (*)(void), void (*)(void));

long system_call(long number, long a, long b, long c, long d, long e, long f)
{
	return NEXT(syscall)(number, a, b, c, d, e, f);
}

const char *read_decimal(const char *text, uint32_t *number)
{
	size_t digits = 0;
	for (*number = 0; digits < 9 && text[digits] >= '0' && text[digits] <= '9'; digits++)
		*number = *number * 10 + (uint32_t)(text[digits] - '0');
	return digits ? text + digits : NULL;
}

char *write_decimal(char *to, uint32_t number)
{
	if (number >= 10)
		to = write_decimal(to, number / 10);
	*to++ = (char)('0' + number % 10);
	*to = 0;
	return to;
}

void complain(const char *const *parts)
{
	KEEP_ERRNO;
	struct iovec pieces[16];
	size_t count = 0;
	for (; parts[count] && count < COUNT(pieces); count++)
		pieces[count] = (struct iovec){ (void *)parts[count], strlen(parts[count]) };
	SYS(writev, STDERR_FILENO, pieces, count);
}

int connect_at(int socket, const char *path, const char *suffix)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	if (!*path || strlen(path) + strlen(suffix) >= sizeof(address.sun_path))
		return fail(ENOENT);
	strcpy(stpcpy(address.sun_path, path), suffix);
	long result;
	while ((result = SYS(connect, socket, &address, sizeof(address))) < 0 && errno == EINTR)
		;
	return (int)result;
}

void *map_zeroes(size_t size)
{
	long memory = SYS(mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return memory == -1 ? NULL : (void *)memory;
}

uint64_t nanoseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Before Linux 5.14 it learns only whether they are mapped. */
bool pages_usable(uint64_t address, uint64_t length, bool writable)
{
	KEEP_ERRNO;
	uint64_t start = address & ~(uint64_t)(getpagesize() - 1);
	if (address + length < address)
		return false;
	length += address - start;
	if (SYS(madvise, start, length, writable ? POPULATE_WRITE : POPULATE_READ) == 0)
		return true;
	return SYS(madvise, NULL, 0, POPULATE_READ) < 0 && SYS(msync, start, length, MS_ASYNC) == 0;
}

/*
 * This is the kernel's cheapest call that reads memory: it fetches the set
 * before it finds that the operation is invalid.
 */
static bool byte_readable(uint64_t address)
{
	enum { NO_OPERATION = -1, SET_SIZE = 8 };
	KEEP_ERRNO;
	return SYS(rt_sigprocmask, NO_OPERATION, address & -(uint64_t)SET_SIZE, NULL, SET_SIZE) < 0 && errno == EINVAL;
}

/* Hooking munmap would miss free, shmdt and raw calls, so the kernel is asked. */
bool bytes_readable(uint64_t address, uint64_t length)
{
	enum { SMALLEST_PAGE = 4096 };
	uint64_t last = address + length - 1;
	if (length > SMALLEST_PAGE)
		return pages_usable(address, length, false);
	return !length || (address >= SMALLEST_PAGE && byte_readable(address) && (address / SMALLEST_PAGE == last / SMALLEST_PAGE || byte_readable(last)));
}

/* glibc links pthread_atfork into each program, and exports what that calls. */
void on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void))
{
	if (HAS_NEXT(__register_atfork))
		NEXT(__register_atfork)(before, in_parent, in_child, NULL);
	else
		NEXT(pthread_atfork)(before, in_parent, in_child);
}
