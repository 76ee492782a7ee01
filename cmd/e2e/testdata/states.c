/* Queue pair states, and the order in which objects may be destroyed. */
#include "loop.h"

static struct end a, b;

static void open_ends(void)
{
	a = open_end("vb0", 2 * DEPTH);
	b = open_end("vb1", 2 * DEPTH);
}

CASE(transition_out_of_order)
{
	open_ends();
	EQUAL(move(&a, IBV_QPS_RTR, &b), EINVAL);
	EQUAL(move(&a, IBV_QPS_RTS, &b), EINVAL);
	EQUAL(state_of(&a), IBV_QPS_RESET);
	OK(move(&a, IBV_QPS_INIT, &b));
	EQUAL(move(&a, IBV_QPS_RTS, &b), EINVAL);
	EQUAL(move(&a, IBV_QPS_SQD, &b), EINVAL);
	connect_ends(&a, &b);
	EQUAL(move(&a, IBV_QPS_INIT, &b), EINVAL);
	EQUAL(move(&a, IBV_QPS_RTR, &b), EINVAL);
	exchange(&a, &b);
	OK(move(&a, IBV_QPS_ERR, &b));
	EQUAL(move(&a, IBV_QPS_RTS, &b), EINVAL);
	EQUAL(state_of(&a), IBV_QPS_ERR);
}

CASE(transition_with_wrong_attributes)
{
	open_ends();
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = attr_for(state, &b);
		int mask = mask_for(state);
		for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1)
			if (mask & bit)
				EQUAL(ibv_modify_qp(a.qp, &attr, mask & ~bit), EINVAL);
		EQUAL(ibv_modify_qp(a.qp, &attr, mask | IBV_QP_QKEY), EINVAL);
		EQUAL(state_of(&a), state - 1);
		OK(ibv_modify_qp(a.qp, &attr, mask));
	}
}

CASE(no_such_port)
{
	open_ends();
	struct ibv_port_attr port;
	struct ibv_qp_attr attr = attr_for(IBV_QPS_INIT, &b);
	attr.port_num = PORT + 1;
	EQUAL(ibv_modify_qp(a.qp, &attr, mask_for(IBV_QPS_INIT)), EINVAL);
	EQUAL(ibv_query_port(a.context, PORT + 1, &port), EINVAL);
}

CASE(post_before_ready)
{
	struct ibv_wc wc;
	open_ends();
	EQUAL(post_recv(&a, 0, span(&a, 0, SMALL)), EINVAL);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		EQUAL(post_send(&a, span(&a, 0, SMALL)), EINVAL);
		OK(move(&a, state, &b));
		OK(move(&b, state, &a));
	}
	/* What was refused must not run now. */
	exchange(&a, &b);
	exchange(&b, &a);
	EQUAL(ibv_poll_cq(a.cq, 1, &wc), 0);
}

CASE(receives_are_flushed_in_order)
{
	open_loop(&a, &b);
	OK(post_recv(&a, 1, span(&a, 0, SMALL)));
	OK(post_recv(&a, 2, span(&a, 0, SMALL)));
	OK(move(&a, IBV_QPS_ERR, &b));
	for (uint64_t id = 1; id <= 3 * DEPTH; id++) {
		/* A receive has no doorbell, and the pause lets the driver fall asleep. */
		if (id % DEPTH == 0)
			usleep(20000);
		if (id > 2)
			OK(post_recv(&a, id, span(&a, 0, SMALL)));
		struct ibv_wc wc = next_completion(&a);
		EQUAL(wc.status, IBV_WC_WR_FLUSH_ERR);
		EQUAL(wc.wr_id, id);
		EQUAL(wc.qp_num, a.qp->qp_num);
	}
}

CASE(send_waits_for_a_late_receive)
{
	open_loop(&a, &b);
	OK(post_send(&a, span(&a, 0, LARGE)));
	usleep(20000);
	OK(post_recv(&b, 0, span(&b, 0, LARGE)));
	COMPLETES(&a, IBV_WC_SUCCESS);
	EQUAL(next_completion(&b).byte_len, LARGE);
}

CASE(reset_makes_a_queue_pair_usable_again)
{
	open_loop(&a, &b);
	exchange(&a, &b);
	OK(post_recv(&b, 0, span(&b, 0, 1)));
	OK(move(&a, IBV_QPS_ERR, &b));
	OK(move(&a, IBV_QPS_RESET, &b));
	OK(move(&b, IBV_QPS_RESET, &a));
	connect_ends(&a, &b);
	exchange(&a, &b);
}

/* A program that has seen a message may leave at once, and its sender must still succeed. */
CASE(last_message_is_acknowledged_before_teardown)
{
	struct ibv_cq *cq;
	void *user;
	a = open_end("vb0", 2 * DEPTH);
	b = open_end("vb1", 2 * DEPTH);
	for (int round = 0; round < 100; round++) {
		connect_ends(&a, &b);
		OK(post_recv(&b, 0, span(&b, 0, LARGE)));
		OK(ibv_req_notify_cq(b.cq, 0));
		OK(post_send(&a, span(&a, 0, LARGE)));
		/* Being woken tends to take the processor from the driver. */
		OK(ibv_get_cq_event(b.channel, &cq, &user));
		ibv_ack_cq_events(cq, 1);
		COMPLETES(&b, IBV_WC_SUCCESS);
		if (round % 2)
			OK(move(&b, IBV_QPS_ERR, &a));
		OK(ibv_destroy_qp(b.qp));
		COMPLETES(&a, IBV_WC_SUCCESS);
		b.qp = create_qp(b.pd, b.cq);
		OK(move(&a, IBV_QPS_RESET, &b));
	}
}

CASE(objects_in_use_are_busy)
{
	open_loop(&a, &b);
	EQUAL(ibv_destroy_cq(a.cq), EBUSY);
	EQUAL(ibv_destroy_comp_channel(a.channel), EBUSY);
	EQUAL(ibv_dealloc_pd(a.pd), EBUSY);
	exchange(&a, &b);
	OK(ibv_destroy_qp(a.qp));
	EQUAL(ibv_dealloc_pd(a.pd), EBUSY);
	OK(ibv_dereg_mr(a.mr));
	OK(ibv_dealloc_pd(a.pd));
	OK(ibv_destroy_cq(a.cq));
}

CASE(sizes_beyond_the_limits)
{
	struct ibv_device_attr device;
	open_ends();
	OK(ibv_query_device(a.context, &device));
	REFUSED(!ibv_create_cq(a.context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
	const struct ibv_qp_cap caps[] = {
		{ .max_send_wr = device.max_qp_wr + 1 }, { .max_recv_wr = device.max_qp_wr + 1 }, { .max_send_sge = device.max_sge + 1 },
		{ .max_recv_sge = device.max_sge + 1 },  { .max_inline_data = 1 << 30 },
	};
	for (size_t i = 0; i < COUNT(caps); i++) {
		struct ibv_qp_init_attr init = { .send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RC, .cap = caps[i] };
		REFUSED(!ibv_create_qp(a.pd, &init), EINVAL);
	}
}
