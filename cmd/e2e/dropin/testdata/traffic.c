/*
 * A correct program with threads, for debuggers and sanitizers to find nothing
 * in. With an argument it changes user first, or makes a mistake for them to find.
 */
#include <grp.h>
#include <pthread.h>
#include <sys/prctl.h>

#define main no_cases
#include "../../testdata/ids.h"
#undef main

#ifdef OWN_OPTIONS
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}
#endif

enum { THREADS = 3, ROUNDS = 20, NOBODY = 65534 };

static void *talk(void *unused)
{
	struct end a, b;
	struct rdma_event_channel *channel = new_channel();
	struct ibv_cq *cq;
	resolving(channel, htons(1));
	OK(rdma_destroy_id(take(channel, RDMA_CM_EVENT_ADDR_RESOLVED)));
	rdma_destroy_event_channel(channel);

	open_loop(&a, &b);
	for (int round = 1; round <= ROUNDS; round++) {
		uint32_t length = round % 2 ? SMALL : LARGE;
		memset(a.buffer, round, length);
		OK(ibv_req_notify_cq(b.cq, 0));
		OK(post_recv(&b, 0, span(&b, 0, LARGE)));
		OK(post_send(&a, span(&a, 0, length)));
		OK(ibv_get_cq_event(b.channel, &cq, &unused));
		ibv_ack_cq_events(cq, 1);
		COMPLETES(&a, IBV_WC_SUCCESS);
		COMPLETES(&b, IBV_WC_SUCCESS);
		OK(memcmp(a.buffer, b.buffer, length));
	}
	close_end(&a);
	close_end(&b);
	return NULL;
}

static volatile int shared;

static void *race(void *unused)
{
	shared++;
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];
	const char *mode = argc > 1 ? argv[1] : "";
	struct end a, b;

	if (strcmp(mode, "setuid") == 0) {
		open_loop(&a, &b);
		OK(setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY));
		exchange(&a, &b);
	}
	int dumpable = prctl(PR_GET_DUMPABLE);
	/* rdma-core's first calls are not safe beside each other. */
	talk(NULL);
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, strcmp(mode, "mistakes") == 0 ? race : talk, NULL));
	for (size_t i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	EQUAL(prctl(PR_GET_DUMPABLE), dumpable);

	if (strcmp(mode, "mistakes") == 0) {
		char *volatile block = CHECK(malloc(1));
		CHECK(write(open("/dev/null", O_WRONLY), block, (size_t)argc) > 0);
		shared = argc + (__INT_MAX__ - 1);
	}
	puts("done");
	return 0;
}
