/* A device whose limits are those that features_test.go gives it. */
#include "features.h"

static struct ibv_device_attr device;
static struct end a;

static void open_small(void)
{
	a = open_end("vb0", 1);
	OK(ibv_query_device(a.context, &device));
}

/* EXHAUST checks that exactly so many more of something can be made. */
#define EXHAUST(make, room)                        \
	do {                                       \
		for (int i = 0; i < (room); i++)   \
			CHECK(make);               \
		REFUSED(!(make), ENOMEM);          \
	} while (0)

CASE(counts_are_reported_and_enforced)
{
	open_small();
	int reported[] = { device.max_pd, device.max_mr, device.max_cq, device.max_qp, device.max_ah, device.max_srq, device.max_mw };
	OK(memcmp(reported, (int[]){ 2, 3, 4, 5, 6, 7, 8 }, sizeof(reported)));
	struct ibv_qp_init_attr init = { .send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_UD };
	struct ibv_qp_attr attr = attr_for(IBV_QPS_RTR, &a);
	EXHAUST(ibv_alloc_pd(a.context), device.max_pd - 1);
	EXHAUST(ibv_reg_mr(a.pd, a.buffer, SMALL, 0), device.max_mr - 1);
	EXHAUST(ibv_create_cq(a.context, 1, NULL, NULL, 0), device.max_cq - 1);
	EXHAUST(ibv_create_qp(a.pd, &init), device.max_qp - 1);
	EXHAUST(ibv_create_ah(a.pd, &attr.ah_attr), device.max_ah);
	EXHAUST(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 1 }), device.max_srq);
	EXHAUST(ibv_alloc_mw(a.pd, IBV_MW_TYPE_1), device.max_mw);

	/* They are the device's, not the context's. */
	struct ibv_context *second = open_device("vb0");
	REFUSED(!ibv_alloc_pd(second), ENOMEM);
	OK(ibv_close_device(a.context) || close(a.channel->fd));
	CHECK(ibv_alloc_pd(second));
	OK(ibv_close_device(second));
}

CASE(sizes_are_reported_and_enforced)
{
	open_small();
	int reported[] = { device.max_cqe, device.max_qp_wr, device.max_srq_wr, device.max_sge, device.max_srq_sge, device.max_qp_rd_atom };
	OK(memcmp(reported, (int[]){ 200, 100, 100, 2, 2, 3 }, sizeof(reported)));
	REFUSED(!ibv_create_cq(a.context, 201, NULL, NULL, 0), EINVAL);
	EQUAL(ibv_resize_cq(a.cq, 201), EINVAL);
	OK(ibv_resize_cq(a.cq, 200));
	EQUAL(a.cq->cqe, 200);
	REFUSED(!ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 101 }), EINVAL);
	REFUSED(!ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 1, .max_sge = 3 } }), EINVAL);

	/* What a queue pair is said to have can be asked for again. */
	struct ibv_qp_init_attr init = { .send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RC, .cap = { 100, 100, 2, 2, 64 } };
	CHECK(ibv_create_qp(a.pd, &init));
	CHECK(ibv_create_qp(a.pd, &init));
	init.cap.max_inline_data = 65;
	REFUSED(!ibv_create_qp(a.pd, &init), EINVAL);

	struct ibv_qp_attr attr = attr_for(IBV_QPS_RTR, &a);
	attr.max_dest_rd_atomic = 4;
	OK(move(&a, IBV_QPS_INIT, &a));
	EQUAL(ibv_modify_qp(a.qp, &attr, mask_for(IBV_QPS_RTR)), EINVAL);
	OK(move(&a, IBV_QPS_RTR, &a) || move(&a, IBV_QPS_RTS, &a));
	struct ibv_port_attr port;
	OK(ibv_query_port(a.context, PORT, &port));
	EQUAL(port.max_msg_sz, LARGE);
	OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, 0, LARGE + 1), target_at(&a, 0)));
	COMPLETES(&a, IBV_WC_LOC_LEN_ERR);
	OK(ibv_close_device(a.context) || close(a.channel->fd));
}

CASE(groups_are_reported_and_enforced)
{
	union ibv_gid first = group(1), second = group(2);
	open_small();
	EQUAL(device.max_mcast_grp, 1);
	EQUAL(device.max_mcast_qp_attach, 2);
	struct end x = datagram_end(a), y = datagram_end(a), z = datagram_end(a);
	OK(ibv_attach_mcast(x.qp, &first, 0) || ibv_attach_mcast(y.qp, &first, 0));
	EQUAL(ibv_attach_mcast(z.qp, &first, 0), ENOMEM);
	EQUAL(ibv_attach_mcast(z.qp, &second, 0), ENOMEM);
	OK(ibv_detach_mcast(x.qp, &first, 0) || ibv_detach_mcast(y.qp, &first, 0));
	OK(ibv_attach_mcast(z.qp, &second, 0));
	OK(ibv_close_device(a.context) || close(a.channel->fd));
}

CASE(a_limit_of_none_removes_the_feature)
{
	union ibv_gid gid = group(1);
	a = open_end("vb1", 1);
	OK(ibv_query_device(a.context, &device));
	OK(device.max_srq | device.max_mw | device.max_mcast_grp);
	OK(device.device_cap_flags & (IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW));
	REFUSED(!ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 1 }), EOPNOTSUPP);
	REFUSED(!ibv_alloc_mw(a.pd, IBV_MW_TYPE_1), EOPNOTSUPP);
	EQUAL(ibv_attach_mcast(datagram_end(a).qp, &gid, 0), EOPNOTSUPP);
}
