/*
 * A write between the copying of a page and the change of its mapping would be
 * lost. Signals are blocked meanwhile, and other threads wait in a userfaultfd.
 */
#include "pin.h"

#include <signal.h>
#include <sys/stat.h>

/* The library is also built without Linux's headers. */
#define FAULTS_API 0xC018AA3F
#define FAULTS_REGISTER 0xC020AA00
#define FAULTS_UNREGISTER 0x8010AA01
#define FAULTS_WAKE 0x8010AA02
#define FAULTS_PROTECT 0xC018AA06
enum { API_VERSION = 0xAA, USER_MODE_ONLY = 1, PROTECTS_FILES = 1 << 12, REGISTER_FOR_WRITES = 2, PROTECT = 1 };

/* A directory has two links, and one for each that is in it. */
static bool is_only_thread(void)
{
	struct stat status;
	return SYS(newfstatat, AT_FDCWD, "/proc/self/task", &status, 0) == 0 && status.st_nlink == 3;
}

/* Without privilege a system call cannot be made to wait, and fails with EFAULT instead. */
static int open_faults(void)
{
	long fd = SYS(userfaultfd, O_CLOEXEC);
	if (fd < 0)
		fd = SYS(userfaultfd, O_CLOEXEC | USER_MODE_ONLY);
	if (fd < 0 || SYS(ioctl, fd, FAULTS_API, ((uint64_t[]){ API_VERSION, PROTECTS_FILES, 0 })) == 0)
		return (int)fd;
	close_quietly((int)fd);
	return -1;
}

bool pause_begin(struct pause *p)
{
	const uint64_t all = UINT64_MAX;
	p->faults = -1;
	if (!is_only_thread() && (p->faults = open_faults()) < 0)
		return false;
	SYS(rt_sigprocmask, SIG_BLOCK, &all, &p->signals, sizeof(all));
	return true;
}

bool pause_writes(struct pause *p, uint64_t start, uint64_t length)
{
	return p->faults < 0 || (SYS(ioctl, p->faults, FAULTS_REGISTER, ((uint64_t[]){ start, length, REGISTER_FOR_WRITES, 0 })) == 0 &&
				 SYS(ioctl, p->faults, FAULTS_PROTECT, ((uint64_t[]){ start, length, PROTECT })) == 0);
}

void resume_writes(struct pause *p, uint64_t start, uint64_t length)
{
	uint64_t range[] = { start, length };
	if (p->faults >= 0) {
		SYS(ioctl, p->faults, FAULTS_UNREGISTER, range);
		SYS(ioctl, p->faults, FAULTS_WAKE, range);
	}
}

void pause_end(struct pause *p)
{
	close_quietly(p->faults);
	SYS(rt_sigprocmask, SIG_SETMASK, &p->signals, NULL, sizeof(p->signals));
}
