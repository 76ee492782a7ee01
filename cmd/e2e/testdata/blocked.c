/* Each case waits for what never comes, and passes if the stack's death ends the wait. */
#include "ids.h"

static struct end a, b;

static void prepare(void)
{
	open_loop(&a, &b);
	exchange(&a, &b);
	OK(post_recv(&b, 0, span(&b, 0, SMALL)));
	OK(ibv_req_notify_cq(b.cq, 0));
	puts("waiting");
}

CASE(on_a_completion_channel)
{
	struct ibv_cq *cq;
	void *user;
	prepare();
	OK(ibv_get_cq_event(b.channel, &cq, &user));
	COMPLETES(&b, IBV_WC_WR_FLUSH_ERR);
	EQUAL(ibv_get_cq_event(b.channel, &cq, &user), -1);
}

CASE(polling_a_completion_queue)
{
	struct ibv_wc wc;
	prepare();
	while (ibv_poll_cq(b.cq, 1, &wc) == 0)
		usleep(1000);
	EQUAL(wc.status, IBV_WC_WR_FLUSH_ERR);
	REFUSED(!ibv_alloc_pd(b.context), EIO);
}

CASE(on_async_events)
{
	struct ibv_async_event event;
	prepare();
	while (ibv_get_async_event(b.context, &event) == 0)
		ibv_ack_async_event(&event);
	REFUSED(!ibv_alloc_pd(b.context), EIO);
}

CASE(on_an_event_channel)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_event *event;
	new_listener(channel);
	puts("waiting");
	REFUSED(rdma_get_cm_event(channel, &event) < 0, EIO);
}
