/* Shared receive queues, and resizing. */
#include "features.h"

static struct end a, b;
static struct ibv_srq *srq;

/* open_shared leaves b drawing on srq. A sender that finds it empty is to wait 655 ms. */
static void open_shared(uint32_t depth)
{
	a = open_end("vb0", 2 * DEPTH);
	b = open_end("vb1", 2 * DEPTH);
	OK(ibv_destroy_qp(b.qp));
	b = sibling(b, IBV_QPT_RC, srq = create_srq(&b, depth));
	connect_ends(&a, &b);
	OK(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){ .min_rnr_timer = 0 }, IBV_QP_MIN_RNR_TIMER));
}

static void fill(uint64_t first, uint64_t end)
{
	for (uint64_t id = first; id < end; id++)
		OK(post_shared(srq, id, span(&b, 0, LARGE)));
}

static void send_some(int count)
{
	while (count-- > 0) {
		OK(post_send(&a, span(&a, 0, SMALL)));
		COMPLETES(&a, IBV_WC_SUCCESS);
	}
}

static void expect(uint64_t first, uint64_t end)
{
	for (uint64_t id = first; id < end; id++) {
		struct ibv_wc wc = next_completion(&b);
		EQUAL(wc.status, IBV_WC_SUCCESS);
		EQUAL(wc.wr_id, id);
	}
}

static struct ibv_srq_attr query(void)
{
	struct ibv_srq_attr attr;
	OK(ibv_query_srq(srq, &attr));
	return attr;
}

static int set_limit(uint32_t limit)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = limit }, IBV_SRQ_LIMIT);
}

static int resize(uint32_t depth)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = depth }, IBV_SRQ_MAX_WR);
}

CASE(limit_raises_one_event)
{
	open_shared(7);
	fill(0, 5);
	EQUAL(set_limit(8), EINVAL);
	OK(set_limit(3));
	send_some(2);
	EQUAL(query().srq_limit, 3);
	CHECK(!readable(b.context->async_fd));
	send_some(2);
	CHECK(next_event(&b, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == srq);
	EQUAL(query().srq_limit, 0);
	CHECK(!readable(b.context->async_fd));
	expect(0, 4);
}

CASE(failed_queue_pair_leaves_the_receives_to_others)
{
	open_shared(7);
	fill(0, 2);
	EQUAL(post_recv(&b, 9, span(&b, 0, SMALL)), EINVAL);
	OK(move(&b, IBV_QPS_ERR, &a));
	CHECK(next_event(&b, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == b.qp);
	OK(ibv_destroy_qp(b.qp));
	a = sibling(a, IBV_QPT_RC, NULL);
	b = sibling(b, IBV_QPT_RC, srq);
	connect_ends(&a, &b);
	send_some(2);
	expect(0, 2);
}

CASE(destroy_with_unread_events)
{
	open_shared(7);
	fill(0, 2);
	OK(set_limit(2));
	send_some(1);
	OK(move(&b, IBV_QPS_ERR, &a));
	EQUAL(ibv_destroy_srq(srq), EBUSY);
	OK(ibv_destroy_qp(b.qp));
	OK(ibv_dereg_mr(b.mr));
	EQUAL(ibv_dealloc_pd(b.pd), EBUSY);
	OK(ibv_destroy_srq(srq));
	CHECK(!readable(b.context->async_fd));
	OK(ibv_dealloc_pd(b.pd));
}

/* If each send sat out its timer, this would outlast the test's limit. */
CASE(late_receive_ends_the_senders_wait)
{
	open_shared(7);
	for (uint64_t id = 0; id < 200; id++) {
		OK(post_send(&a, span(&a, 0, SMALL)));
		state_of(&a);
		fill(id, id + 1);
		COMPLETES(&a, IBV_WC_SUCCESS);
		expect(id, id + 1);
	}
}

CASE(resized_shared_queue_keeps_its_receives)
{
	open_shared(7);
	fill(0, 6);
	send_some(4);
	fill(6, 11);
	EQUAL(post_shared(srq, 99, span(&b, 0, LARGE)), ENOMEM);
	EQUAL(resize(3), EINVAL);
	OK(resize(100));
	EQUAL(query().max_wr, 127);
	fill(11, 50);
	send_some(44);
	OK(resize(2));
	send_some(2);
	expect(0, 50);
}

CASE(resized_completion_queue_keeps_its_entries_and_its_arming)
{
	open_shared(100);
	fill(0, 100);
	OK(ibv_resize_cq(b.cq, 7));
	send_some(5);
	expect(0, 5);
	send_some(6);
	EQUAL(ibv_resize_cq(b.cq, 5), EINVAL);
	EQUAL(ibv_resize_cq(b.cq, 0), EINVAL);
	OK(ibv_req_notify_cq(b.cq, 0));
	OK(ibv_resize_cq(b.cq, 100));
	EQUAL(b.cq->cqe, 127);
	send_some(89);
	await_readable(b.channel->fd);
	expect(5, 100);
}

CASE(buffers_are_of_the_shared_queues_domain)
{
	struct end a = open_end("vb0", DEPTH), b = open_end("vb1", DEPTH), owner = b;
	owner.pd = CHECK(ibv_alloc_pd(b.context));
	owner.mr = CHECK(ibv_reg_mr(owner.pd, b.buffer, BUFFER, ALL_ACCESS));
	struct ibv_srq *srq = create_srq(&owner, DEPTH);
	b = sibling(b, IBV_QPT_RC, srq);
	connect_ends(&a, &b);
	memset(a.buffer, 'a', SMALL);
	OK(post_shared(srq, 1, span(&owner, 0, SMALL)) || post_shared(srq, 2, span(&b, SMALL, SMALL)));

	OK(post_send(&a, span(&a, 0, SMALL)));
	COMPLETES(&a, IBV_WC_SUCCESS);
	COMPLETES(&b, IBV_WC_SUCCESS);
	OK(post_send(&a, span(&a, 0, SMALL)));
	COMPLETES(&a, IBV_WC_REM_OP_ERR);
	COMPLETES(&b, IBV_WC_LOC_PROT_ERR);
	EQUAL(b.buffer[0], 'a');
	EQUAL(b.buffer[SMALL], 0);
}
