/*
 * Completion and asynchronous events. libibverbs waits in a destroy until the
 * count in the reply has been acknowledged, so a wrong count hangs it.
 */
#include "loop.h"

static struct end a, b;

static void raise_completion_event(void)
{
	OK(ibv_req_notify_cq(b.cq, 0));
	exchange(&a, &b);
	await_readable(b.channel->fd);
}

static void take_completion_event(struct ibv_cq *want)
{
	struct ibv_cq *cq;
	void *user;
	OK(ibv_get_cq_event(b.channel, &cq, &user));
	CHECK(cq == want);
	ibv_ack_cq_events(cq, 1);
}

static void raise_access_error(void)
{
	OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, 0, SMALL), target_at(&b, BUFFER)));
	COMPLETES(&a, IBV_WC_REM_ACCESS_ERR);
	await_readable(b.context->async_fd);
}

static void overrun(void)
{
	a = open_end("vb0", 2 * DEPTH);
	b = open_end("vb1", 1);
	connect_ends(&a, &b);
	CHECK(b.cq->cqe < DEPTH);
	for (int i = 0; i <= b.cq->cqe; i++) {
		OK(post_recv(&b, 0, span(&b, 0, SMALL)));
		OK(post_send(&a, span(&a, 0, SMALL)));
	}
	await_readable(b.context->async_fd);
}

/* A record that outlived its object would point at freed memory. */
static void destroy_queues(void)
{
	OK(ibv_destroy_qp(b.qp));
	OK(ibv_destroy_cq(b.cq));
	CHECK(!readable(b.channel->fd));
	CHECK(!readable(b.context->async_fd));
}

CASE(nothing_to_read_without_blocking)
{
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *user;
	open_loop(&a, &b);
	stop_blocking(b.channel->fd);
	stop_blocking(b.context->async_fd);
	exchange(&a, &b);
	REFUSED(ibv_get_cq_event(b.channel, &cq, &user) < 0, EAGAIN);
	REFUSED(ibv_get_async_event(b.context, &event) < 0, EAGAIN);
}

CASE(arming_gives_one_event)
{
	open_loop(&a, &b);
	raise_completion_event();
	take_completion_event(b.cq);
	exchange(&a, &b);
	exchange(&a, &b);
	CHECK(!readable(b.channel->fd));
}

CASE(destroy_with_read_completion_events)
{
	open_loop(&a, &b);
	for (int i = 0; i < 3; i++) {
		raise_completion_event();
		take_completion_event(b.cq);
	}
	destroy_queues();
}

CASE(destroy_with_unread_completion_events)
{
	open_loop(&a, &b);
	raise_completion_event();
	take_completion_event(b.cq);
	for (int i = 0; i < 3; i++)
		raise_completion_event();
	destroy_queues();
}

CASE(destroy_keeps_the_events_of_another_queue)
{
	open_loop(&a, &b);
	struct end other = b;
	other.cq = CHECK(ibv_create_cq(b.context, DEPTH, NULL, b.channel, 0));
	other.qp = create_qp(b.pd, other.cq);
	raise_completion_event();
	OK(ibv_req_notify_cq(other.cq, 0));
	OK(move(&other, IBV_QPS_INIT, &a));
	OK(post_recv(&other, 0, span(&other, 0, SMALL)));
	OK(move(&other, IBV_QPS_ERR, &a));
	COMPLETES(&other, IBV_WC_WR_FLUSH_ERR);

	OK(ibv_destroy_qp(b.qp));
	OK(ibv_destroy_cq(b.cq));
	take_completion_event(other.cq);
	b = other;
	destroy_queues();
}

CASE(destroy_with_read_async_event)
{
	struct ibv_async_event event;
	open_loop(&a, &b);
	raise_access_error();
	OK(ibv_get_async_event(b.context, &event));
	CHECK(event.element.qp == b.qp);
	ibv_ack_async_event(&event);
	destroy_queues();
}

CASE(destroy_with_unread_async_event)
{
	open_loop(&a, &b);
	raise_access_error();
	destroy_queues();
}

CASE(overrun_raises_an_event)
{
	struct ibv_async_event event;
	overrun();
	do {
		OK(ibv_get_async_event(b.context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_QP_FATAL);
	EQUAL(event.event_type, IBV_EVENT_CQ_ERR);
	CHECK(event.element.cq == b.cq);
	/* What did fit is intact. */
	for (int i = 0; i < b.cq->cqe; i++)
		COMPLETES(&b, IBV_WC_SUCCESS);
	destroy_queues();
}

CASE(destroy_with_unread_overrun)
{
	overrun();
	destroy_queues();
}
