/* Uses shared queues, windows, resizing and multicast, and checks each result, until SIGTERM. */
#include <signal.h>

#include "features.h"

enum { PAIRS = 2, EACH = 3, MESSAGES = PAIRS * EACH, MESSAGE = 160 << 10 };

static volatile sig_atomic_t stopped;
static struct end senders[PAIRS], receivers[PAIRS];
static struct ibv_srq *srq;

static void stop(int signal)
{
	stopped = signal;
}

/* A message is several bursts, so a receive is often held when the driver dies. */
static struct end roomy(const char *device)
{
	struct end e = open_end(device, 2 * DEPTH);
	e.buffer = map_pages(MESSAGES * MESSAGE, PROT_READ | PROT_WRITE);
	e.mr = CHECK(ibv_reg_mr(e.pd, e.buffer, MESSAGES * MESSAGE, ALL_ACCESS));
	return e;
}

static void share(unsigned round)
{
	struct end *a = senders, *b = receivers;
	unsigned seen = 0, arrived[PAIRS] = { 0 };
	for (int i = 0; i < MESSAGES; i++) {
		OK(post_shared(srq, i, span(b, i * MESSAGE, MESSAGE)));
		memset(a->buffer + i * MESSAGE, (int)(round * MESSAGES) + i, MESSAGE);
	}
	OK(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 2 }, IBV_SRQ_LIMIT));
	for (int i = 0; i < MESSAGES; i++)
		OK(post_send(&senders[i / EACH], span(a, i * MESSAGE, MESSAGE)));
	OK(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = MESSAGES << round % 3 }, IBV_SRQ_MAX_WR));
	OK(ibv_resize_cq(b->cq, MESSAGES << round % 3));

	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_wc wc = next_completion(b);
		EQUAL(wc.status, IBV_WC_SUCCESS);
		unsigned pair = wc.qp_num != b->qp->qp_num, message = pair * EACH + arrived[pair]++;
		OK(memcmp(b->buffer + wc.wr_id * MESSAGE, a->buffer + message * MESSAGE, MESSAGE));
		seen |= 1U << wc.wr_id;
		COMPLETES(a, IBV_WC_SUCCESS);
	}
	EQUAL(seen, (1 << MESSAGES) - 1);
	next_event(b, IBV_EVENT_SRQ_LIMIT_REACHED);
}

/* Binding a type 2 window twice fails, and so does using one that is not bound. */
static void lend_and_take_back(struct ibv_mw *mw, struct ibv_mr *mr)
{
	struct end *a = senders, *b = receivers;
	struct target target = lend(b, mw, mr, 0);
	uint64_t before = *(uint64_t *)b->buffer;
	EQUAL(ibv_dereg_mr(mr), EBUSY);
	OK(post(a, IBV_WR_ATOMIC_FETCH_AND_ADD, span(a, 0, SMALL), target));
	COMPLETES(a, IBV_WC_SUCCESS);
	EQUAL(*(uint64_t *)b->buffer, before + 1);
	OK(post_shared(srq, 0, span(b, 0, SMALL)));
	give_back(a, b, target.key);
}

/* A datagram can be lost with the driver, but the membership cannot. */
static void call_group(struct end *sender, struct end *member)
{
	struct ibv_wc wc;
	OK(post_recv(member, 0, span(member, 0, GRH)));
	do
		send_to_group(sender, group(1), 0);
	while (ibv_poll_cq(member->cq, 1, &wc) == 0);
	EQUAL(wc.status, IBV_WC_SUCCESS);
}

CASE(carry_on)
{
	union ibv_gid gid = group(1);
	struct end a = roomy("vb0"), b = roomy("vb1"), sender = datagram_end(a), member = datagram_end(b);
	srq = create_srq(&b, MESSAGES);
	for (int i = 0; i < PAIRS; i++) {
		senders[i] = sibling(a, IBV_QPT_RC, NULL);
		receivers[i] = sibling(b, IBV_QPT_RC, srq);
		connect_ends(&senders[i], &receivers[i]);
	}
	struct ibv_mw *mw = CHECK(ibv_alloc_mw(b.pd, IBV_MW_TYPE_2));
	struct ibv_mr *mr = lendable(&b);
	OK(ibv_attach_mcast(member.qp, &gid, 0));

	signal(SIGTERM, stop);
	for (unsigned round = 0; !stopped; round++) {
		share(round);
		lend_and_take_back(mw, mr);
		call_group(&sender, &member);
		printf("round %u\n", round);
	}
	OK(ibv_dereg_mr(mr));
	CHECK(!readable(b.context->async_fd));
}
