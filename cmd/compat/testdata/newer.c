/* Verbs that only a newer provider has. FLUSH is newer than Debian 12's headers too. */
#include "../../e2e/testdata/loop.h"

enum { WITH_FLUSH = 1 << 11, ACCESS_FLUSH = 1 << 8, ACCESS_PERSISTENT = 1 << 9, WC_FLUSH = 8 };
enum { GLOBAL = 1, PERSISTENT = 2, RANGE = 0, WHOLE_REGION = 1 };

static struct end a, b;

/* flush writes LARGE bytes, flushes, and returns the status of that. */
static enum ibv_wc_status flush(int qp_rights, int region_rights, size_t offset, uint8_t type, uint8_t level)
{
	a = open_end("vb0", DEPTH);
	b = open_end("vb1", DEPTH);
	struct ibv_qp_init_attr_ex init = {
		.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = { .max_send_wr = DEPTH, .max_send_sge = 1 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = a.pd, .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | WITH_FLUSH,
	};
	struct ibv_qp_ex *qp = CHECK(ibv_qp_to_qp_ex(a.qp = CHECK(ibv_create_qp_ex(a.context, &init))));
	void (*wr_flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);
	memcpy(&wr_flush, (char *)&qp->wr_atomic_write + sizeof(wr_flush), sizeof(wr_flush));
	connect_ends(&a, &b);
	OK(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){ .qp_access_flags = REMOTE_ACCESS | qp_rights }, IBV_QP_ACCESS_FLAGS));
	b.mr = CHECK(ibv_reg_mr(b.pd, b.buffer, BUFFER, ALL_ACCESS | region_rights));

	memset(a.buffer, 'f', LARGE);
	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buffer, LARGE);
	wr_flush(qp, b.mr->rkey, (uintptr_t)b.buffer + offset, LARGE, type, level);
	OK(ibv_wr_complete(qp));
	COMPLETES(&a, IBV_WC_SUCCESS);
	struct ibv_wc wc = next_completion(&a);
	CHECK(wc.status || (int)wc.opcode == WC_FLUSH);
	OK(memcmp(a.buffer, b.buffer, LARGE));
	return wc.status;
}

CASE(flush_follows_its_rights)
{
	struct ibv_device_attr_ex device;
	EQUAL(flush(ACCESS_FLUSH, ACCESS_FLUSH, 0, GLOBAL, RANGE), IBV_WC_SUCCESS);
	EQUAL(flush(ACCESS_FLUSH, ACCESS_FLUSH, BUFFER, GLOBAL, WHOLE_REGION), IBV_WC_SUCCESS);
	EQUAL(flush(ACCESS_FLUSH, ACCESS_FLUSH, BUFFER, GLOBAL, RANGE), IBV_WC_REM_ACCESS_ERR);
	EQUAL(flush(ACCESS_FLUSH, 0, 0, GLOBAL, WHOLE_REGION), IBV_WC_REM_ACCESS_ERR);
	EQUAL(flush(ACCESS_FLUSH | ACCESS_PERSISTENT, ACCESS_FLUSH, 0, PERSISTENT, RANGE), IBV_WC_REM_ACCESS_ERR);
	EQUAL(flush(0, ACCESS_FLUSH, 0, GLOBAL, RANGE), IBV_WC_REM_INV_REQ_ERR);
	EQUAL(flush(ACCESS_FLUSH, ACCESS_FLUSH, 0, 0, RANGE), IBV_WC_REM_INV_REQ_ERR);
	OK(ibv_query_device_ex(a.context, NULL, &device));
	EQUAL(device.device_cap_flags_ex >> 38 & 3, GLOBAL);
	REFUSED(!ibv_reg_mr(b.pd, b.buffer, BUFFER, ALL_ACCESS | ACCESS_PERSISTENT), EINVAL);
}

static int advise(struct ibv_pd *pd, int advice, uint32_t flags, struct ibv_mr *mr, size_t offset)
{
	struct ibv_sge ranges[] = { { (uintptr_t)mr->addr, 1, mr->lkey }, { (uintptr_t)mr->addr + offset, LARGE, mr->lkey } };
	return ibv_advise_mr(pd, (enum ibv_advise_mr_advice)advice, flags, ranges, COUNT(ranges));
}

static bool is_resident(char *page)
{
	unsigned char resident;
	OK(mincore(page, 1, &resident));
	return resident & 1;
}

CASE(advice_prefetches_and_is_checked)
{
	enum { READ, WRITE, PRESENT, WAIT = IBV_ADVISE_MR_FLAG_FLUSH };
	a = open_end("vb0", DEPTH);
	char *pages = map_pages(BUFFER, PROT_READ | PROT_WRITE);
	struct ibv_mr *mr = CHECK(ibv_reg_mr(a.pd, pages, BUFFER, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND));
	OK(advise(a.pd, PRESENT, WAIT, mr, LARGE));
	CHECK(!is_resident(pages + LARGE));
	OK(advise(a.pd, WRITE, WAIT, mr, LARGE));
	CHECK(is_resident(pages + LARGE));

	EQUAL(advise(a.pd, 3, WAIT, mr, 0), EOPNOTSUPP);
	EQUAL(advise(a.pd, READ, 2, mr, 0), EINVAL);
	EQUAL(advise(a.pd, READ, WAIT, a.mr, 0), EINVAL);
	EQUAL(advise(a.pd, READ, WAIT, mr, BUFFER - 1), EFAULT);
	EQUAL(advise(CHECK(ibv_alloc_pd(a.context)), READ, WAIT, mr, 0), EPERM);
	EQUAL(advise(a.pd, WRITE, WAIT, CHECK(ibv_reg_mr(a.pd, pages, BUFFER, IBV_ACCESS_ON_DEMAND)), 0), EPERM);
	EQUAL(advise(a.pd, READ, WAIT, &(struct ibv_mr){ .addr = pages, .lkey = mr->lkey ^ 1 }, 0), ENOENT);
	OK(munmap(pages + LARGE, LARGE));
	EQUAL(advise(a.pd, READ, WAIT, mr, LARGE), EFAULT);
	OK(advise(a.pd, READ, 0, mr, LARGE));
}
