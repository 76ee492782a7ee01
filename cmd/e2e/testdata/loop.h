/* Two RC queue pairs in one process, on vb0 and vb1, connected by hand. */
#ifndef LOOP_H
#define LOOP_H

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <sys/mman.h>

#include "check.h"

enum { BUFFER = 1 << 16, DEPTH = 64, PORT = 1, GID_INDEX = 1 };
/* The library copies a small send as it is posted, and the driver fetches a large one. */
enum { SMALL = 8, LARGE = 8192 };
enum { REMOTE_ACCESS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC };
enum { ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS };

struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *buffer;
};

static inline struct ibv_context *open_device(const char *name)
{
	struct ibv_device **list = CHECK(ibv_get_device_list(NULL)), **device = list;
	while (strcmp(ibv_get_device_name(CHECK(*device)), name) != 0)
		device++;
	struct ibv_context *context = CHECK(ibv_open_device(*device));
	ibv_free_device_list(list);
	return context;
}

static inline char *map_pages(size_t size, int rights)
{
	char *pages = mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(pages != MAP_FAILED);
	return pages;
}

static inline struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { .max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 2, .max_recv_sge = 2 },
	};
	return CHECK(ibv_create_qp(pd, &init));
}

static inline struct end open_end(const char *device, int completions)
{
	struct end e = { .context = open_device(device), .buffer = map_pages(BUFFER, PROT_READ | PROT_WRITE) };
	e.pd = CHECK(ibv_alloc_pd(e.context));
	e.channel = CHECK(ibv_create_comp_channel(e.context));
	e.cq = CHECK(ibv_create_cq(e.context, completions, NULL, e.channel, 0));
	e.qp = create_qp(e.pd, e.cq);
	e.mr = CHECK(ibv_reg_mr(e.pd, e.buffer, BUFFER, ALL_ACCESS));
	return e;
}

static inline void close_end(struct end *e)
{
	OK(ibv_destroy_qp(e->qp));
	OK(ibv_destroy_cq(e->cq));
	OK(ibv_destroy_comp_channel(e->channel));
	OK(ibv_dereg_mr(e->mr));
	OK(ibv_dealloc_pd(e->pd));
	OK(ibv_close_device(e->context));
	OK(munmap(e->buffer, BUFFER));
}

/* mask_for returns the attributes that the usual way into a state requires. */
static inline int mask_for(enum ibv_qp_state state)
{
	switch (state) {
	case IBV_QPS_INIT:
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	case IBV_QPS_RTR:
		return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
		       IBV_QP_MIN_RNR_TIMER;
	case IBV_QPS_RTS:
		return IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
	default:
		return IBV_QP_STATE;
	}
}

static inline struct ibv_qp_attr attr_for(enum ibv_qp_state state, const struct end *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = state,
		.port_num = PORT,
		.qp_access_flags = REMOTE_ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp->qp_num,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.min_rnr_timer = 1,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = PORT, .grh = { .sgid_index = GID_INDEX, .hop_limit = 1 } },
	};
	OK(ibv_query_gid(peer->context, PORT, GID_INDEX, &attr.ah_attr.grh.dgid));
	return attr;
}

static inline int move(struct end *e, enum ibv_qp_state state, const struct end *peer)
{
	struct ibv_qp_attr attr = attr_for(state, peer);
	return ibv_modify_qp(e->qp, &attr, mask_for(state));
}

static inline enum ibv_qp_state state_of(const struct end *e)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	OK(ibv_query_qp(e->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

static inline void connect_ends(struct end *a, struct end *b)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		OK(move(a, state, b));
		OK(move(b, state, a));
	}
}

/* The Linux peer has one device, which a build for it names. */
#ifndef LOOP_DEVICE
#define LOOP_DEVICE NULL
#endif

static inline void open_loop(struct end *a, struct end *b)
{
	*a = open_end(LOOP_DEVICE ?: "vb0", 2 * DEPTH);
	*b = open_end(LOOP_DEVICE ?: "vb1", 2 * DEPTH);
	connect_ends(a, b);
}

static inline struct ibv_sge span(const struct end *e, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)e->buffer + offset, length, e->mr->lkey };
}

/* A target is where a READ, a WRITE or an atomic goes. */
struct target {
	uint64_t address;
	uint32_t key;
};

static inline struct target target_at(const struct end *e, size_t offset)
{
	return (struct target){ (uintptr_t)e->buffer + offset, e->mr->rkey };
}

static inline int post(struct end *e, enum ibv_wr_opcode opcode, struct ibv_sge local, struct target remote)
{
	struct ibv_send_wr wr = { .sg_list = &local, .num_sge = 1, .opcode = opcode }, *refused = NULL;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = remote.address;
		wr.wr.atomic.rkey = remote.key;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = remote.address;
		wr.wr.rdma.rkey = remote.key;
	}
	int error = ibv_post_send(e->qp, &wr, &refused);
	CHECK(refused == (error ? &wr : NULL));
	return error;
}

static inline int post_send(struct end *e, struct ibv_sge local)
{
	return post(e, IBV_WR_SEND, local, (struct target){ 0, 0 });
}

static inline int post_recv(struct end *e, uint64_t id, struct ibv_sge local)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &local, .num_sge = 1 }, *refused;
	return ibv_post_recv(e->qp, &wr, &refused);
}

/* Like every wait here, it relies on the test's time limit. */
static inline struct ibv_wc next_completion(struct end *e)
{
	struct ibv_wc wc;
	int found;
	while ((found = ibv_poll_cq(e->cq, 1, &wc)) == 0)
		;
	EQUAL(found, 1);
	return wc;
}

#define COMPLETES(e, want) EQUAL(next_completion(e).status, want)

/* exchange proves that a connection works. */
static inline void exchange(struct end *from, struct end *to)
{
	static char fill;
	memset(from->buffer, ++fill, LARGE);
	OK(post_recv(to, 0, span(to, 0, LARGE)));
	OK(post_send(from, span(from, 0, LARGE)));
	COMPLETES(from, IBV_WC_SUCCESS);
	COMPLETES(to, IBV_WC_SUCCESS);
	OK(memcmp(from->buffer, to->buffer, LARGE));
}

static inline bool readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 1;
}

static inline void await_readable(int fd)
{
	EQUAL(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, -1), 1);
}

static inline void stop_blocking(int fd)
{
	OK(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK));
}

#endif
