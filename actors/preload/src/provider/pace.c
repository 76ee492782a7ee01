/*
 * What a thread does after an empty poll. Two programs and a driver are often
 * three threads on two processors, and a switch between two of them takes as
 * long as the driver needs for a small message. The quickest way is then for
 * the programs to share a processor: one hands it to the other as it posts, and
 * the message arrives while they switch.
 */
#include "provider.h"

#include <sched.h>

enum {
	/* A message that is on its way arrives within this long. */
	SPIN_NS = 4000,
	/* A thread leaves the driver's processor after this many yields in a row there. */
	CROWDED_YIELDS = 64,
	MOVE_INTERVAL_NS = 2000000,
};

static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
	uint64_t spin_until, next_move;
	unsigned crowded;
} pace;

/* There is no call that only moves a thread. Its affinity ends up as it was. */
static void leave(int cpu)
{
	KEEP_ERRNO;
	cpu_set_t allowed = { { 0 } }, others;
	if (SYS(sched_getaffinity, 0, sizeof(allowed), &allowed) < 0)
		return;
	others = allowed;
	CPU_CLR(cpu, &others);
	/* The kernel refuses an empty set. */
	if (SYS(sched_setaffinity, 0, sizeof(others), &others) == 0)
		SYS(sched_setaffinity, 0, sizeof(allowed), &allowed);
}

void pace_posted(void)
{
	pace.spin_until = 0;
}

uint64_t pace_found_nothing(const struct context *c)
{
	int cpu = sched_getcpu();
	uint64_t now = nanoseconds();
	if (!c || cpu < 0) {
		sched_yield();
		return now;
	}
	uint32_t own = (uint32_t)cpu + 1;
	if (*control_word(c, CONTROL_POLLER_CPU, 0) != own)
		*control_word(c, CONTROL_POLLER_CPU, 0) = own;

	/* A driver that sleeps is in nobody's way, and has nothing on its way here. */
	bool awake = !*control_word(c, CONTROL_SLEEPING, 0);
	if (!awake || *control_word(c, CONTROL_ADAPTER_CPU, 0) != own) {
		pace.crowded = 0;
		if (awake && now < pace.spin_until)
			return now;
	} else if (++pace.crowded >= CROWDED_YIELDS && now >= pace.next_move) {
		pace.next_move = now + MOVE_INTERVAL_NS;
		leave(cpu);
	}
	sched_yield();
	pace.spin_until = nanoseconds() + SPIN_NS;
	return now;
}
