/* The library's own descriptors are none of the program's business. */
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "../../testdata/ids.h"

enum { FDS = 1024 };

static struct end a, b;
static struct rdma_event_channel *channel;
static bool known[FDS];

/* open_all notes the descriptors that the program would have on Linux. */
static void open_all(void)
{
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FDS, FDS }));
	open_loop(&a, &b);
	channel = new_channel();
	take(channel, (resolving(channel, htons(1)), RDMA_CM_EVENT_ADDR_RESOLVED));
	for (int fd = 0; fd < FDS; fd++)
		known[fd] = fcntl(fd, F_GETFD) >= 0;
}

/* The driver is given time to fall asleep, so that the doorbell is needed. */
static void all_work(void)
{
	usleep(20000);
	exchange(&a, &b);
	OK(ibv_dereg_mr(CHECK(ibv_reg_mr(a.pd, a.buffer, SMALL, 0))));
	resolving(channel, htons(1));
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static int first_unknown(void)
{
	int fd = 0;
	while (known[fd])
		fd++;
	return fd;
}

CASE(numbers_are_those_of_linux)
{
	int next = STDERR_FILENO + 1;
	closefrom(next);
	struct ibv_context *context = open_device("vb0");
	EQUAL(context->cmd_fd, next);
	EQUAL(context->async_fd, next + 1);
	EQUAL(CHECK(ibv_create_comp_channel(context))->fd, next + 2);
	EQUAL(dup(STDIN_FILENO), next + 3);
	for (int fd = next + 4; fd < FDS; fd++)
		REFUSED(fcntl(fd, F_GETFD) < 0, EBADF);
}

CASE(closing_what_it_does_not_know)
{
	open_all();
	for (int fd = 0; fd < FDS; fd++)
		if (!known[fd])
			REFUSED(close(fd) < 0, EBADF);
	all_work();

	int last = FDS - 1;
	while (!known[last])
		last--;
	for (int way = 0; way < 3; way++) {
		int spare = dup2(STDIN_FILENO, FDS - 1), low = dup2(STDIN_FILENO, last + 1);
		if (way == 0)
			closefrom(last + 1);
		else
			OK(way == 1 ? close_range((unsigned)last + 1, ~0U, 0) : syscall(SYS_close_range, last + 1, ~0U, 0));
		CHECK(fcntl(spare, F_GETFD) < 0 && fcntl(low, F_GETFD) < 0);
		all_work();
	}
}

CASE(overwriting_what_it_does_not_know)
{
	int ends[2];
	open_all();
	OK(pipe(ends));
	for (int fd = 0; fd < FDS; fd++)
		if (!known[fd] && fd != ends[0] && fd != ends[1] && fd > 100)
			EQUAL(fd % 2 ? dup2(ends[1], fd) : dup3(ends[1], fd, 0), fd);
	all_work();
	CHECK(!readable(ends[0]));
}

static void fill_table(void)
{
	while (dup(STDIN_FILENO) >= 0)
		;
}

CASE(a_full_table_stops_only_what_needs_a_descriptor)
{
	open_all();
	fill_table();
	all_work();
	OK(ibv_destroy_qp(create_qp(a.pd, a.cq)));
	for (int i = 0; i < 1100; i++) {
		REFUSED(!ibv_create_comp_channel(a.context), EMFILE);
		REFUSED(!rdma_create_event_channel(), EMFILE);
	}
	OK(close(first_unknown()));
	OK(ibv_destroy_comp_channel(CHECK(ibv_create_comp_channel(a.context))));
	rdma_destroy_event_channel(new_channel());
	fill_table();
	close_end(&a);
}

CASE(a_descriptor_closed_through_its_stream_is_forgotten)
{
	int fd = new_channel()->fd, ends[2];
	OK(fclose(CHECK(fdopen(fd, "r"))));
	OK(pipe(ends));
	EQUAL(ends[0], fd);
	EQUAL(write(ends[1], "x", 1), 1);
	EQUAL(read(fd, ends, 1), 1);
}

#ifdef __x86_64__
/* Nothing can stop this, but the program's own files must not get the library's frames. */
CASE(a_raw_close_costs_the_device_and_nothing_else)
{
	int ends[2];
	open_all();
	OK(pipe(ends));
	for (long fd = 100, number; fd < FDS; fd++)
		__asm__ volatile("syscall" : "=a"(number) : "a"(SYS_dup2), "D"(ends[1]), "S"(fd) : "rcx", "r11", "memory");
	REFUSED(!ibv_alloc_pd(a.context), EIO);
	CHECK(!readable(ends[0]));
	for (int fd = 100; fd < FDS; fd++)
		OK(close(fd));
	open_loop(&a, &b);
	exchange(&a, &b);
}
#endif

CASE(event_descriptors_are_never_writable)
{
	open_all();
	const int fds[] = { a.channel->fd, a.context->async_fd, channel->fd };
	int epoll = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN | EPOLLOUT };
	for (size_t i = 0; i < COUNT(fds); i++) {
		EQUAL(poll(&(struct pollfd){ .fd = fds[i], .events = POLLIN | POLLOUT }, 1, 0), 0);
		OK(epoll_ctl(epoll, EPOLL_CTL_ADD, fds[i], &event));
	}
	EQUAL(epoll_wait(epoll, &event, 1, 0), 0);
	resolving(channel, htons(1));
	EQUAL(epoll_wait(epoll, &event, 1, -1), 1);
	EQUAL(event.events, EPOLLIN);
}
