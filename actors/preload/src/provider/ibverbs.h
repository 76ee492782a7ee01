/*
 * The parts of libibverbs' structures that the library needs. Programs have
 * them compiled in, so they cannot change; spelling them out means that it
 * builds without rdma-core's headers.
 */
#ifndef VERBENA_IBVERBS_H
#define VERBENA_IBVERBS_H

#include "../base/base.h"

struct ibv_pd {
	struct ibv_context *context;
	uint32_t handle;
};

struct ibv_srq {
	struct ibv_context *context;
	void *unused[2];
	uint32_t handle;
};

struct ibv_cq {
	struct ibv_context *context;
	void *unused[2];
	uint32_t handle;
};

struct ibv_cq_ex;
typedef int start_poll_function(struct ibv_cq_ex *cq, void *attr);
typedef int next_poll_function(struct ibv_cq_ex *cq);
typedef void end_poll_function(struct ibv_cq_ex *cq);

struct ibv_cq_ex {
	struct ibv_context *context;
	void *unused_first[2];
	uint32_t handle;
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	uint64_t unused_second[3];
	start_poll_function *start_poll;
	next_poll_function *next_poll;
	end_poll_function *end_poll;
};

struct ibv_qp {
	struct ibv_context *context;
	void *user;
	struct ibv_pd *pd;
	void *queues[3];
	uint32_t handle;
};

struct ibv_data_buf {
	void *address;
	size_t length;
};

struct ibv_qp_ex;
typedef int complete_function(struct ibv_qp_ex *qp);

struct ibv_qp_ex {
	struct ibv_qp base;
	uint64_t unused_first;
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	uint64_t unused_second[4];
	void *unused_third[13];
	void (*wr_set_inline_data)(struct ibv_qp_ex *qp, void *address, size_t length);
	void (*wr_set_inline_data_list)(struct ibv_qp_ex *qp, size_t count, const struct ibv_data_buf *list);
	void *unused_fourth[3];
	complete_function *wr_complete;
	void (*wr_abort)(struct ibv_qp_ex *qp);
};

struct ibv_sge {
	uint64_t address;
	uint32_t length, key;
};

struct ibv_send_wr {
	uint64_t id;
	struct ibv_send_wr *next;
	struct ibv_sge *list;
	int count;
	uint32_t opcode, flags, immediate;
	/* The real structure goes on, but not for a SEND or a WRITE. */
	uint64_t target[4];
};

struct ibv_recv_wr {
	uint64_t id;
	struct ibv_recv_wr *next;
};

enum { WR_LAST_WITH_PAYLOAD = 3, SEND_FENCE = 1, SEND_INLINE = 8 };

typedef int poll_function(struct ibv_cq *cq, int room, void *completions);
typedef int post_function(struct ibv_qp *qp, void *list, void **refused);
typedef int post_shared_function(struct ibv_srq *srq, void *list, void **refused);

struct ibv_context {
	void *unused_first[12];
	poll_function *poll_cq;
	void *unused_second[8];
	post_shared_function *post_srq_recv;
	void *unused_third[4];
	post_function *post_send, *post_recv;
	void *unused_fourth[5];
	int fd;
};

#endif
