/* Programs that fail, each in its own way, and say nothing of it. */
#include "loop.h"

static struct end a, b;

static void fail_at_completion(void)
{
	exit(next_completion(&a).status != IBV_WC_SUCCESS);
}

/* connect_with lets a's side differ from the usual. */
static void connect_with(void (*change)(struct ibv_qp_attr *))
{
	a = open_end("vb0", DEPTH);
	b = open_end("vb1", DEPTH);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = attr_for(state, &b);
		attr.timeout = 12;
		change(&attr);
		if (ibv_modify_qp(a.qp, &attr, mask_for(state)) || move(&b, state, &a))
			exit(1);
	}
}

static void as_usual(struct ibv_qp_attr *attr)
{
	(void)attr;
}

static void send_one(void)
{
	OK(post_send(&a, span(&a, 0, LARGE)));
	fail_at_completion();
}

CASE(wrong_rkey)
{
	open_loop(&a, &b);
	OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, 0, LARGE), (struct target){ (uintptr_t)b.buffer, b.mr->rkey + 1 }));
	fail_at_completion();
}

CASE(short_receive)
{
	open_loop(&a, &b);
	OK(post_recv(&b, 0, span(&b, 0, SMALL)));
	send_one();
}

static void no_rnr_retry(struct ibv_qp_attr *attr)
{
	attr->rnr_retry = 0;
}

CASE(no_receive)
{
	connect_with(no_rnr_retry);
	send_one();
}

static void other_number(struct ibv_qp_attr *attr)
{
	attr->dest_qp_num += 100;
}

CASE(wrong_qp_number)
{
	connect_with(other_number);
	send_one();
}

CASE(usual_send)
{
	connect_with(as_usual);
	send_one();
}

static void other_gid(struct ibv_qp_attr *attr)
{
	attr->ah_attr.grh.dgid.raw[15] = 99;
}

CASE(wrong_gid)
{
	connect_with(other_gid);
}

CASE(cq_in_use)
{
	open_loop(&a, &b);
	exit(ibv_destroy_cq(a.cq) != 0);
}
