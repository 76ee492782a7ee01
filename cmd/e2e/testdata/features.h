/* What the tests of shared queues, windows and multicast add to a loop. */
#ifndef FEATURES_H
#define FEATURES_H

#include "loop.h"

enum { QKEY = 0x1234, GRH = 40 };

static inline struct ibv_srq *create_srq(struct end *e, uint32_t depth)
{
	return CHECK(ibv_create_srq(e->pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = depth, .max_sge = 2 } }));
}

/* sibling returns an end that has all of e's objects but a queue pair of its own. */
static inline struct end sibling(struct end e, enum ibv_qp_type type, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = e.cq,
		.recv_cq = e.cq,
		.srq = srq,
		.qp_type = type,
		.sq_sig_all = 1,
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 2, .max_recv_sge = 2 },
	};
	e.qp = CHECK(ibv_create_qp(e.pd, &init));
	return e;
}

static inline int post_shared(struct ibv_srq *srq, uint64_t id, struct ibv_sge local)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &local, .num_sge = 1 }, *refused;
	return ibv_post_srq_recv(srq, &wr, &refused);
}

static inline struct ibv_async_event next_event(struct end *e, enum ibv_event_type want)
{
	struct ibv_async_event event;
	OK(ibv_get_async_event(e->context, &event));
	EQUAL(event.event_type, want);
	ibv_ack_async_event(&event);
	return event;
}

static inline void post_and_complete(struct end *e, struct ibv_send_wr wr, enum ibv_wc_opcode want)
{
	struct ibv_send_wr *refused;
	OK(ibv_post_send(e->qp, &wr, &refused));
	struct ibv_wc wc = next_completion(e);
	EQUAL(wc.status, IBV_WC_SUCCESS);
	EQUAL(wc.opcode, want);
}

/* lend binds a type 2 window to LARGE bytes of mr from offset on, and returns where they are. */
static inline struct target lend(struct end *e, struct ibv_mw *mw, struct ibv_mr *mr, size_t offset)
{
	struct target target = { (uintptr_t)mr->addr + offset, ibv_inc_rkey(mw->rkey) };
	struct ibv_mw_bind_info info = { mr, target.address, LARGE, REMOTE_ACCESS };
	post_and_complete(e, (struct ibv_send_wr){ .opcode = IBV_WR_BIND_MW, .bind_mw = { mw, target.key, info } }, IBV_WC_BIND_MW);
	mw->rkey = target.key;
	return target;
}

/* lendable registers e's buffer again, with no remote right of its own. */
static inline struct ibv_mr *lendable(struct end *e)
{
	return CHECK(ibv_reg_mr(e->pd, e->buffer, BUFFER, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
}

/* give_back has the peer invalidate a key of the owner's. */
static inline void give_back(struct end *peer, struct end *owner, uint32_t key)
{
	post_and_complete(peer, (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key }, IBV_WC_SEND);
	struct ibv_wc wc = next_completion(owner);
	EQUAL(wc.status, IBV_WC_SUCCESS);
	EQUAL(wc.wc_flags, IBV_WC_WITH_INV);
	EQUAL(wc.invalidated_rkey, key);
}

/* group returns 239.1.1.n. */
static inline union ibv_gid group(uint8_t n)
{
	return (union ibv_gid){ .raw = { [10] = 0xff, 0xff, 239, 1, 1, n } };
}

/* datagram_end is a sibling with a UD queue pair in RTS, and a completion queue of its own. */
static inline struct end datagram_end(struct end e)
{
	e.cq = CHECK(ibv_create_cq(e.context, 2 * DEPTH, NULL, NULL, 0));
	e = sibling(e, IBV_QPT_UD, NULL);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY };
	OK(ibv_modify_qp(e.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	OK(ibv_modify_qp(e.qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	OK(ibv_modify_qp(e.qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	return e;
}

static inline void send_to_group(struct end *e, union ibv_gid gid, uint32_t immediate)
{
	struct ibv_ah_attr attr = { .is_global = 1, .port_num = PORT, .grh = { .dgid = gid, .sgid_index = GID_INDEX, .hop_limit = 1 } };
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_SEND_WITH_IMM,
		.imm_data = immediate,
		.wr.ud = { CHECK(ibv_create_ah(e->pd, &attr)), 0xffffff, QKEY },
	};
	post_and_complete(e, wr, IBV_WC_SEND);
	OK(ibv_destroy_ah(wr.wr.ud.ah));
}

#endif
