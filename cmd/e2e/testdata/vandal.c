/*
 * A broken program. Each case spoils what is its own, round after round, until
 * SIGTERM. Then fresh queue pairs must still work, even for this process.
 */
#include <signal.h>

#include "ids.h"

enum { WARM_UP_ROUNDS = 20, MOST_MAPPINGS = 32 };

static struct end a, b;
static volatile sig_atomic_t stopped;

static void stop(int signal)
{
	(void)signal;
	stopped = true;
}

static void repeat(void (*spoil)(int round))
{
	OK(sigaction(SIGTERM, &(struct sigaction){ .sa_handler = stop, .sa_flags = SA_RESTART }, NULL));
	for (int round = 0; !stopped; round++) {
		srandom(round + 1);
		spoil(round);
		if (round == WARM_UP_ROUNDS)
			puts("warmed up");
	}
	open_loop(&a, &b);
	exchange(&a, &b);
}

struct mapping {
	uint32_t *words;
	size_t count;
	/* The control page is first in a context's memory, and the rings follow. */
	bool is_control;
};

static size_t find_shared_mappings(struct mapping *found)
{
	char line[512], rights[5];
	unsigned long start, end, offset;
	size_t count = 0;
	FILE *maps = CHECK(fopen("/proc/self/maps", "r"));
	while (fgets(line, sizeof(line), maps))
		if (sscanf(line, "%lx-%lx %4s %lx", &start, &end, rights, &offset) == 4 && strcmp(rights, "rw-s") == 0) {
			CHECK(count < MOST_MAPPINGS);
			found[count++] = (struct mapping){ (uint32_t *)start, (end - start) / sizeof(uint32_t), offset == 0 };
		}
	OK(fclose(maps));
	return count;
}

/* Small numbers get further than wild ones, since they pass for opcodes and indices. */
static uint32_t noise(int round)
{
	switch (round % 3) {
	case 0:
		return (uint32_t)random() << 1 ^ (uint32_t)random();
	case 1:
		return (uint32_t)random() % 8;
	default:
		return UINT32_MAX;
	}
}

/* The provider would follow a scribbled ring anywhere, so this rings by hand. */
static void ring(const struct end *e)
{
	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_post_send body;
	} doorbell = { { IB_USER_VERBS_CMD_POST_SEND, sizeof(doorbell) / 4, 1 }, { .qp_handle = e->qp->handle } };
	CHECK(write(e->context->cmd_fd, &doorbell, sizeof(doorbell)) > 0 || errno == EINVAL);
}

static void scribble(int round, bool on_control)
{
	struct mapping mappings[MOST_MAPPINGS];
	open_loop(&a, &b);
	exchange(&a, &b);
	/* These wait for receives, so the driver is at work on the queues. */
	for (int i = 0; i < DEPTH / 2; i++)
		OK(post_send(&a, span(&a, 0, LARGE)));

	size_t count = find_shared_mappings(mappings);
	CHECK(count >= 4);
	for (int pass = 0; pass < 3; pass++) {
		for (size_t i = 0; i < count; i++)
			for (size_t word = 0; (on_control || !mappings[i].is_control) && word < mappings[i].count; word++)
				mappings[i].words[word] = noise(round);
		ring(&a);
		ring(&b);
		usleep(500);
	}
	close_end(&a);
	close_end(&b);
}

static void scribble_on_rings(int round)
{
	scribble(round, false);
}

static void scribble_on_everything(int round)
{
	scribble(round, true);
}

CASE(scribbled_queues)
{
	repeat(scribble_on_rings);
}

CASE(scribbled_queues_and_control_page)
{
	repeat(scribble_on_everything);
}

/* The headers are right, so that the noise reaches each command's own checks. */
static void write_noise(int round)
{
	enum { COMMANDS = 40, WORDS = 72 };
	static char response[4096];
	uint32_t command[WORDS];
	int cm = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK), refusals = 0;
	struct ibv_context *context = open_device("vb0");
	CHECK(ibv_alloc_pd(context));

	for (uint32_t code = 0; code < COMMANDS; code++) {
		for (size_t i = 0; i < WORDS; i++)
			command[i] = noise(round);
		uint32_t words = 4 + (uint32_t)random() % (WORDS - 4);
		uint64_t pointer = (uintptr_t)response;
		memcpy(&command[2], &pointer, sizeof(pointer));
		command[0] = code;
		command[1] = words | (uint32_t)sizeof(response) / 4 << 16;
		refusals += write(context->cmd_fd, command, 4 * words) < 0;
		command[1] = (4 * words - 8) | (uint32_t)sizeof(response) << 16;
		refusals += write(cm, command, 4 * words) < 0;
	}
	CHECK(refusals > 0);
	OK(close(cm));
	OK(ibv_close_device(context));
}

CASE(random_commands)
{
	repeat(write_noise);
}
