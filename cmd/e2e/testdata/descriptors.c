/* The devices' descriptors behave as the kernel's do under dup, fork and close. */
#include <dirent.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "ids.h"

static struct end a, b;

static int count_descriptors(void)
{
	int count = 0;
	DIR *dir = CHECK(opendir("/proc/self/fd"));
	while (readdir(dir))
		count++;
	OK(closedir(dir));
	return count;
}

static void child_passes(pid_t child)
{
	int status;
	EQUAL(waitpid(child, &status, 0), child);
	OK(status);
}

static void channel_works(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = resolving(channel, htons(1));
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_destroy_id(id));
}

/* A stale entry for the number would capture the write. */
static void becomes_an_ordinary_descriptor(int fd)
{
	int ends[2];
	char byte;
	OK(pipe(ends));
	if (ends[0] == fd)
		ends[0] = dup(fd);
	EQUAL(dup2(ends[1], fd), fd);
	EQUAL(write(fd, "x", 1), 1);
	EQUAL(read(ends[0], &byte, 1), 1);
}

CASE(devices_are_character_devices_closed_on_exec)
{
	const char *paths[] = { "/dev/infiniband/uverbs0", "/dev/infiniband/uverbs1", "/dev/infiniband/rdma_cm" };
	for (size_t i = 0; i < COUNT(paths); i++) {
		struct stat by_path, by_fd;
		int fd = open(paths[i], O_RDWR | O_CLOEXEC);
		OK(stat(paths[i], &by_path));
		OK(fstat(fd, &by_fd));
		CHECK(S_ISCHR(by_path.st_mode) && S_ISCHR(by_fd.st_mode));
		EQUAL(by_fd.st_rdev, by_path.st_rdev);
		EQUAL(fcntl(fd, F_GETFD), FD_CLOEXEC);
		OK(access(paths[i], R_OK | W_OK));
	}
	REFUSED(open("/dev/infiniband/uverbs9", O_RDWR) < 0, ENOENT);
}

static int copy(int fd, int way)
{
	switch (way) {
	case 0:
		return dup(fd);
	case 1:
		return dup2(fd, fcntl(STDERR_FILENO, F_DUPFD, 100));
	case 2:
		return dup3(fd, fcntl(STDERR_FILENO, F_DUPFD, 100), O_CLOEXEC);
	default:
		return fcntl(fd, F_DUPFD_CLOEXEC, 200);
	}
}

static void renumber(int *fd, int way)
{
	int old = *fd;
	CHECK((*fd = copy(old, way)) >= 0);
	OK(close(old));
	becomes_an_ordinary_descriptor(old);
}

CASE(copies_outlive_the_original)
{
	struct rdma_event_channel *channel = new_channel();
	open_loop(&a, &b);
	for (int way = 0; way < 4; way++) {
		renumber(&a.context->cmd_fd, way);
		renumber(&a.channel->fd, way);
		renumber(&channel->fd, way);
		OK(ibv_destroy_cq(CHECK(ibv_create_cq(a.context, 1, NULL, a.channel, 0))));
		exchange(&a, &b);
		channel_works(channel);
	}
	close_end(&a);
}

CASE(last_close_releases_the_ids)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *other = new_id(new_channel());
	in_port_t port = rdma_get_src_port(new_listener(channel));
	int spare = dup(channel->fd);
	OK(close(channel->fd));
	REFUSED(bind_to(other, port) < 0, EADDRINUSE);
	/* Being overwritten closes a descriptor too. */
	becomes_an_ordinary_descriptor(spare);
	OK(bind_to(other, port));
}

CASE(closing_leaves_no_descriptor)
{
	int before = count_descriptors();
	open_loop(&a, &b);
	exchange(&a, &b);
	close_end(&a);
	close_end(&b);
	EQUAL(count_descriptors(), before);
	rdma_destroy_event_channel(new_channel());
	EQUAL(count_descriptors(), before);
}

static void close_each(int first)
{
	for (int fd = first; fd < 256; fd++)
		close(fd);
}

/* A daemon closes all that it has, the library's own descriptors included. */
CASE(devices_open_again_after_closing_everything)
{
	void (*const ways[])(int) = { closefrom, close_each };
	for (size_t i = 0; i <= COUNT(ways); i++) {
		open_loop(&a, &b);
		exchange(&a, &b);
		struct rdma_event_channel *channel = new_channel();
		OK(rdma_destroy_id(new_id(channel)));
		if (i < COUNT(ways)) {
			ways[i](STDERR_FILENO + 1);
			becomes_an_ordinary_descriptor(channel->fd);
		}
	}
}

CASE(forked_child_is_refused_the_channels_and_harmless)
{
	struct rdma_event_channel *channel = new_channel();
	open_loop(&a, &b);
	channel_works(channel);
	pid_t child = fork();
	if (child == 0) {
		struct rdma_cm_id *id;
		OK(ibv_dealloc_pd(CHECK(ibv_alloc_pd(a.context))));
		REFUSED(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) < 0, EACCES);
		struct rdma_event_channel *own = new_channel();
		OK(close(a.context->cmd_fd));
		OK(close(a.channel->fd));
		OK(close(channel->fd));
		/* What it opens itself works. */
		OK(rdma_destroy_id(new_id(own)));
		open_loop(&a, &b);
		exchange(&a, &b);
		_exit(0);
	}
	child_passes(child);
	exchange(&a, &b);
	channel_works(channel);
}

CASE(vforked_child_is_harmless)
{
	static struct rdma_event_channel *channel;
	channel = new_channel();
	open_loop(&a, &b);
	pid_t child = vfork();
	if (child == 0) {
		dup2(STDERR_FILENO, channel->fd);
		close(a.context->cmd_fd);
		closefrom(STDERR_FILENO + 1);
		execlp("ibv_devinfo", "ibv_devinfo", "-l", NULL);
		_exit(1);
	}
	child_passes(child);
	exchange(&a, &b);
	channel_works(channel);
}

CASE(child_does_not_keep_a_dead_parents_port)
{
	int report[2], hold[2];
	in_port_t port;
	OK(pipe(report));
	OK(pipe(hold));
	pid_t parent = fork();
	if (parent == 0) {
		port = rdma_get_src_port(new_listener(new_channel()));
		if (fork() == 0) {
			OK(close(hold[1]));
			EQUAL(write(report[1], &port, sizeof(port)), sizeof(port));
			EQUAL(read(hold[0], &port, 1), 0);
		}
		_exit(0);
	}
	child_passes(parent);
	EQUAL(read(report[0], &port, sizeof(port)), sizeof(port));
	struct rdma_cm_id *id = new_id(new_channel());
	while (bind_to(id, port) < 0) {
		EQUAL(errno, EADDRINUSE);
		usleep(1000);
	}
}
