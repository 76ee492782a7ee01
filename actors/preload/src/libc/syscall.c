/* prctl, shmdt, and syscall, by which programs make the calls that their C library lacked. */
#include "libc.h"

#include "../pin/pin.h"

#include <sys/prctl.h>

OURS(int, close, int);
OURS(int, close_range, unsigned, unsigned, int);
OURS(int, dup3, int, int, int);
OURS(int, dup2, int, int);
OURS(int, openat, int, const char *, int, ...);
OURS(int, fstatat, int, const char *, void *, int);
OURS(int, statx, int, const char *, int, unsigned, void *);

#define TAKE_WORDS(words, last)                        \
	do {                                           \
		va_list rest;                          \
		va_start(rest, last);                  \
		for (size_t i = 0; i < COUNT(words); i++) \
			words[i] = va_arg(rest, long); \
		va_end(rest);                          \
	} while (0)

static void note_prctl(long option)
{
	if ((int)option == PR_SET_PTRACER)
		environment()->chose_ptracer = (pid_t)SYS(getpid);
}

INTERPOSE(int, prctl, int option, ...)
{
	long w[4];
	TAKE_WORDS(w, option);
	note_prctl(option);
	return NEXT(prctl)(option, w[0], w[1], w[2], w[3]);
}

INTERPOSE(int, shmdt, const void *address)
{
	sanitize_shmdt(address);
	return NEXT(shmdt)(address);
}

/* Only a call that concerns us goes through the C library's function of the same name. */
INTERPOSE(long, syscall, long number, ...)
{
	long w[6];
	TAKE_WORDS(w, number);
	int fd = (int)w[0];
	const char *path = (const char *)w[1];

	switch (number) {
	case SYS_close:
		if (file_at(fd))
			return our_close(fd);
		break;
	case SYS_close_range:
		if (table_is_in_use())
			return our_close_range((unsigned)fd, (unsigned)w[1], (int)w[2]);
		break;
#ifdef SYS_dup2
	case SYS_dup2:
		if (table_is_in_use())
			return our_dup2(fd, (int)w[1]);
		break;
#endif
	case SYS_dup3:
		if (table_is_in_use())
			return our_dup3(fd, (int)w[1], (int)w[2]);
		break;
#ifdef SYS_open
	case SYS_open:
		if (view_may_hold((const char *)w[0]))
			return our_openat(AT_FDCWD, (const char *)w[0], (int)w[1], (mode_t)w[2]);
		break;
#endif
	case SYS_openat:
		if (view_may_hold(path))
			return our_openat(fd, path, (int)w[2], (mode_t)w[3]);
		break;
	case SYS_newfstatat:
		if (view_may_hold(path) || file_at(fd))
			return our_fstatat(fd, path, (void *)w[2], (int)w[3]);
		break;
	case SYS_statx:
		if (view_may_hold(path) || file_at(fd))
			return our_statx(fd, path, (int)w[2], (unsigned)w[3], (void *)w[4]);
		break;
	case SYS_openat2:
	case SYS_faccessat:
	case SYS_faccessat2:
	case SYS_readlinkat:
		w[1] = (long)VIEW_AT(fd, path);
		break;
	case SYS_execve:
		w[2] = (long)INHERITED((char *const *)w[2], true);
		break;
	case SYS_execveat:
		w[3] = (long)INHERITED((char *const *)w[3], true);
		break;
	case SYS_shmdt:
		sanitize_shmdt((const void *)w[0]);
		break;
	case SYS_madvise:
		pages_advised((uint64_t)w[0], (uint64_t)w[1], (int)w[2]);
		break;
	case SYS_prctl:
		note_prctl(w[0]);
		break;
	}
	return NEXT(syscall)(number, w[0], w[1], w[2], w[3], w[4], w[5]);
}
