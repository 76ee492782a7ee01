#include "hidden.h"

#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>

struct hidden {
	struct file file;
	_Atomic int fd;
	dev_t file_system;
	ino_t inode;
};

static const struct file_ops hidden_ops = { .kind = FILE_HIDDEN };

/* High numbers leave the program those that it would get on Linux. Higher still would enlarge the kernel's table. */
static int copy_high(int fd)
{
	struct rlimit limit = { 0, 0 };
	SYS(prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
	return (int)SYS(fcntl, fd, F_DUPFD_CLOEXEC, (limit.rlim_cur < FD_SETSIZE ? limit.rlim_cur : FD_SETSIZE) / 4 * 3);
}

struct hidden *hidden_adopt(int fd)
{
	struct stat status;
	int high = copy_high(fd);
	if (high >= 0) {
		close_quietly(fd);
		fd = high;
	}
	struct hidden *hidden = SYS(fstat, fd, &status) == 0 ? FILE_NEW(struct hidden, &hidden_ops) : NULL;
	if (hidden) {
		hidden->fd = fd;
		hidden->file_system = status.st_dev;
		hidden->inode = status.st_ino;
		if (file_bind(fd, &hidden->file) == 0)
			return hidden;
		file_put(&hidden->file);
	}
	close_quietly(fd);
	return NULL;
}

/* The number may by now be a file of the program's, which must not get our frames. */
int hidden_fd(struct hidden *hidden)
{
	KEEP_ERRNO;
	struct stat status;
	int fd = hidden ? hidden->fd : -1;
	if (fd < 0 || (SYS(fstat, fd, &status) == 0 && status.st_dev == hidden->file_system && status.st_ino == hidden->inode))
		return fd;
	if (table_is_borrowed())
		return -1;
	if (!atomic_compare_exchange_strong(&hidden->fd, &fd, -1))
		return fd; /* It has just been moved. */
	if (file_at(fd) == &hidden->file)
		file_bind(fd, NULL);
	COMPLAIN("the program has closed a descriptor of Verbena's with a system call of its own, so a device that it has open is lost; "
		 "close descriptors through the C library, or before opening devices");
	return -1;
}

void hidden_close(struct hidden *hidden)
{
	int fd = hidden_fd(hidden);
	if (fd >= 0) {
		hidden->fd = -1;
		file_bind(fd, NULL);
		close_quietly(fd);
	}
	if (hidden)
		file_put(&hidden->file);
}

/* A child of vfork is about to exec, and may do as it likes with its copies. */
bool is_hidden(int fd)
{
	struct hidden *hidden = file_peek(fd, FILE_HIDDEN);
	return hidden && !table_is_borrowed() && hidden_fd(hidden) == fd;
}

int hidden_vacate(int fd)
{
	struct hidden *hidden = is_hidden(fd) ? file_get(fd, FILE_HIDDEN) : NULL;
	if (!hidden)
		return 0;
	int moved = copy_high(fd);
	if (moved < 0)
		moved = (int)SYS(fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	if ((moved = file_install(moved, &hidden->file)) < 0)
		return -1;
	hidden->fd = moved;
	file_bind(fd, NULL);
	close_quietly(fd);
	return 0;
}
