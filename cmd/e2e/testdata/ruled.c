/* Rules on data verbs and completions, and events on demand. Each case needs a stack of its own. */
#include <time.h>

#include "features.h"
#include "ids.h"

static struct end a, b;

#define RULE(text) OK(system("verbena fault add " text " >/dev/null"))
#define RAISE(text) OK(system("verbena raise " text " >/dev/null"))

static long milliseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

CASE(a_refused_post_posts_nothing)
{
	open_loop(&a, &b);
	RULE("on=verb.post_send,nth=1,do=fail,errno=ENOMEM");
	RULE("on=verb.post_recv,device=VB1,nth=1,do=fail,errno=EAGAIN");
	EQUAL(post_recv(&b, 1, span(&b, 0, LARGE)), EAGAIN);
	OK(post_recv(&b, 2, span(&b, 0, LARGE)));
	EQUAL(post_send(&a, span(&a, 0, 1)), ENOMEM);
	OK(post_send(&a, span(&a, 0, 2)));
	struct ibv_wc wc = next_completion(&b);
	EQUAL(wc.wr_id, 2);
	EQUAL(wc.byte_len, 2);
}

CASE(extended_posts_and_shared_queues_are_reached)
{
	a = open_end("vb0", DEPTH);
	b = open_end("vb1", DEPTH);
	struct ibv_qp_init_attr_ex init = {
		.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = { .max_send_wr = DEPTH, .max_send_sge = 1 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = a.pd, .send_ops_flags = IBV_QP_EX_WITH_SEND,
	};
	struct ibv_qp_ex *qp = CHECK(ibv_qp_to_qp_ex(a.qp = CHECK(ibv_create_qp_ex(a.context, &init))));
	struct ibv_srq *srq = create_srq(&b, DEPTH);
	b = sibling(b, IBV_QPT_RC, srq);
	connect_ends(&a, &b);
	RULE("on=verb.post_send,nth=1,do=fail,errno=ENOMEM");
	RULE("on=verb.post_srq_recv,nth=1,do=fail,errno=ENOMEM");
	for (uint32_t length = 1; length <= 2; length++) {
		EQUAL(post_shared(srq, length, span(&b, 0, LARGE)), length == 1 ? ENOMEM : 0);
		ibv_wr_start(qp);
		ibv_wr_send(qp);
		ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buffer, length);
		EQUAL(ibv_wr_complete(qp), length == 1 ? ENOMEM : 0);
	}
	struct ibv_wc wc = next_completion(&b);
	EQUAL(wc.wr_id, 2);
	EQUAL(wc.byte_len, 2);
}

CASE(a_refused_arming_arms_nothing)
{
	open_loop(&a, &b);
	RULE("on=verb.req_notify_cq,nth=1,do=fail,errno=EIO");
	RULE("on=verb.req_notify_cq,do=delay,delay=50ms");
	EQUAL(ibv_req_notify_cq(b.cq, 0), EIO);
	exchange(&a, &b);
	CHECK(!readable(b.channel->fd));
	long before = milliseconds();
	OK(ibv_req_notify_cq(b.cq, 0));
	CHECK(milliseconds() - before >= 49);
	exchange(&a, &b);
	await_readable(b.channel->fd);
}

CASE(a_completion_takes_any_status_and_fails_its_queue_pair)
{
	open_loop(&a, &b);
	RULE("on=completion.recv,nth=1,do=fail,status=general_err");
	OK(post_recv(&b, 1, span(&b, 0, LARGE)));
	OK(post_recv(&b, 2, span(&b, 0, LARGE)));
	OK(post_send(&a, span(&a, 0, SMALL)));
	COMPLETES(&b, IBV_WC_GENERAL_ERR);
	COMPLETES(&b, IBV_WC_WR_FLUSH_ERR);
	EQUAL(state_of(&b), IBV_QPS_ERR);
}

CASE(a_late_completion_keeps_its_place)
{
	open_loop(&a, &b);
	RULE("on=completion.recv,nth=1,do=delay,delay=100ms");
	long before = milliseconds();
	for (uint64_t id = 1; id <= 2; id++) {
		OK(post_recv(&b, id, span(&b, 0, LARGE)));
		OK(post_send(&a, span(&a, 0, SMALL)));
	}
	EQUAL(next_completion(&b).wr_id, 1);
	CHECK(milliseconds() - before >= 99);
	EQUAL(next_completion(&b).wr_id, 2);
}

CASE(a_late_flush_goes_with_its_queue_pair)
{
	open_loop(&a, &b);
	RULE("on=completion.flush,do=delay,delay=1h");
	OK(post_recv(&b, 1, span(&b, 0, LARGE)));
	OK(move(&b, IBV_QPS_ERR, &a));
	OK(ibv_poll_cq(b.cq, 1, &(struct ibv_wc){ 0 }));
	OK(ibv_destroy_qp(b.qp));
	a.qp = create_qp(a.pd, a.cq);
	b.qp = create_qp(b.pd, b.cq);
	connect_ends(&a, &b);
	exchange(&a, &b);
}

CASE(events_reach_what_they_are_about)
{
	open_loop(&a, &b);
	struct ibv_srq *srq = create_srq(&b, DEPTH);
	RAISE("srq_err vb1");
	CHECK(next_event(&b, IBV_EVENT_SRQ_ERR).element.srq == srq);
	RAISE("IBV_EVENT_CLIENT_REREGISTER vb0/port/1");
	EQUAL(next_event(&a, IBV_EVENT_CLIENT_REREGISTER).element.port_num, 1);
	RULE("on=verb.post_recv,do=raise,event=qp_fatal");
	OK(post_recv(&b, 1, span(&b, 0, LARGE)));
	CHECK(next_event(&b, IBV_EVENT_QP_FATAL).element.qp == b.qp);
	COMPLETES(&b, IBV_WC_WR_FLUSH_ERR);
	CHECK(!readable(a.context->async_fd));
}

CASE(an_event_is_raised_on_the_id_that_triggers_it)
{
	struct rdma_event_channel *channel = new_channel();
	RULE("on=verb.resolve_route,service=2000,peer=127.0.0.2,do=raise,event=addr_change");
	for (int port = 1999; port <= 2000; port++) {
		struct rdma_cm_id *id = resolving(channel, htons(port));
		take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
		OK(rdma_resolve_route(id, RESOLVE_MS));
		if (port == 2000)
			CHECK(take(channel, RDMA_CM_EVENT_ADDR_CHANGE) == id);
		take(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	}
}

CASE(a_rule_lapses_after_its_period)
{
	open_loop(&a, &b);
	RULE("on=verb.post_recv,program=other,do=fail,errno=EIO,optional");
	RULE("on=verb.post_recv,program=RULED,do=fail,errno=ENOMEM,for=100ms");
	long before = milliseconds();
	int error;
	while ((error = post_recv(&b, 1, span(&b, 0, LARGE))))
		EQUAL(error, ENOMEM);
	CHECK(milliseconds() - before >= 99);
}

CASE(a_program_is_stopped_for_a_time)
{
	open_loop(&a, &b);
	RULE("on=verb.post_recv,nth=1,do=stop,for=100ms");
	long before = milliseconds();
	OK(post_recv(&b, 1, span(&b, 0, LARGE)));
	CHECK(milliseconds() - before >= 99);
}
