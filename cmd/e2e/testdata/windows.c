/* Memory windows. */
#include "features.h"

static struct end a, b;

CASE(type_2_window_is_lent_and_given_back)
{
	open_loop(&a, &b);
	struct ibv_mr *mr = lendable(&b);
	struct ibv_mw *mw = CHECK(ibv_alloc_mw(b.pd, IBV_MW_TYPE_2));
	struct target target = lend(&b, mw, mr, LARGE);
	memset(a.buffer, 7, LARGE);
	OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, 0, LARGE), target));
	COMPLETES(&a, IBV_WC_SUCCESS);
	OK(memcmp(a.buffer, b.buffer + LARGE, LARGE));
	EQUAL(ibv_dereg_mr(mr), EBUSY);

	OK(post_recv(&b, 0, span(&b, 0, SMALL)));
	give_back(&a, &b, target.key);
	OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, 0, SMALL), target));
	COMPLETES(&a, IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dereg_mr(mr));
}

CASE(type_2_window_serves_one_queue_pair)
{
	open_loop(&a, &b);
	struct target target = lend(&b, CHECK(ibv_alloc_mw(b.pd, IBV_MW_TYPE_2)), lendable(&b), 0);
	a = sibling(a, IBV_QPT_RC, NULL);
	b = sibling(b, IBV_QPT_RC, NULL);
	connect_ends(&a, &b);
	OK(post(&a, IBV_WR_RDMA_READ, span(&a, 0, SMALL), target));
	COMPLETES(&a, IBV_WC_REM_ACCESS_ERR);
}

CASE(type_1_window_holds_its_region_until_it_is_destroyed)
{
	open_loop(&a, &b);
	struct ibv_mr *mr = lendable(&b);
	struct ibv_mw *mw = CHECK(ibv_alloc_mw(b.pd, IBV_MW_TYPE_1));
	OK(ibv_bind_mw(b.qp, mw, &(struct ibv_mw_bind){ .bind_info = { mr, (uintptr_t)b.buffer, SMALL, REMOTE_ACCESS } }));
	COMPLETES(&b, IBV_WC_SUCCESS);
	struct target target = { (uintptr_t)b.buffer, mw->rkey };
	OK(post(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, span(&a, 0, SMALL), target));
	COMPLETES(&a, IBV_WC_SUCCESS);
	EQUAL(*(uint64_t *)b.buffer, 1);

	EQUAL(ibv_dereg_mr(mr), EBUSY);
	OK(ibv_dealloc_mw(mw));
	OK(post(&a, IBV_WR_RDMA_READ, span(&a, 0, SMALL), target));
	COMPLETES(&a, IBV_WC_REM_ACCESS_ERR);
	OK(ibv_dereg_mr(mr));
}

CASE(window_of_another_domain)
{
	open_loop(&a, &b);
	struct ibv_pd *other = CHECK(ibv_alloc_pd(b.context));
	struct ibv_mw *mw = CHECK(ibv_alloc_mw(other, IBV_MW_TYPE_1));
	b.pd = other;
	OK(ibv_bind_mw(b.qp, mw, &(struct ibv_mw_bind){ .bind_info = { b.mr = lendable(&b), (uintptr_t)b.buffer, SMALL, REMOTE_ACCESS } }));
	COMPLETES(&b, IBV_WC_MW_BIND_ERR);
	OK(ibv_dereg_mr(b.mr));
	EQUAL(ibv_dealloc_pd(other), EBUSY);
	REFUSED(!ibv_alloc_mw(other, 3), EINVAL);
}

/* That is more than the driver could save in one step. */
CASE(thousands_of_binds_in_one_post)
{
	enum { BINDS = 2000 };
	static struct ibv_send_wr binds[BINDS], *refused;
	a = open_end("vb0", 1);
	b = open_end("vb1", 1);
	struct ibv_qp_init_attr init = { .send_cq = b.cq, .recv_cq = b.cq, .qp_type = IBV_QPT_RC, .cap.max_send_wr = BINDS };
	b.qp = CHECK(ibv_create_qp(b.pd, &init));
	connect_ends(&a, &b);
	struct ibv_mw_bind_info info = { lendable(&b), (uintptr_t)b.buffer, SMALL, REMOTE_ACCESS };
	for (int i = 0; i < BINDS; i++) {
		struct ibv_mw *mw = CHECK(ibv_alloc_mw(b.pd, IBV_MW_TYPE_2));
		binds[i] = (struct ibv_send_wr){ .next = &binds[i + 1], .opcode = IBV_WR_BIND_MW, .bind_mw = { mw, mw->rkey, info } };
	}
	binds[BINDS - 1].next = NULL;
	binds[BINDS - 1].send_flags = IBV_SEND_SIGNALED;
	OK(ibv_post_send(b.qp, binds, &refused));
	COMPLETES(&b, IBV_WC_SUCCESS);
}
