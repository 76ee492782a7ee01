/* The ibv_wr_ calls, extended completion queues, fences, draining, threads and exec. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

#include "features.h"

static struct end a, b;
static struct ibv_cq_ex *cq;
static struct ibv_qp_ex *qp;

/* Asking for no flags, rather than not asking, selects the extended command. */
static void open_extended(void)
{
	a = open_end("vb0", 1);
	b = open_end("vb1", 2 * DEPTH);
	cq = CHECK(ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){ .cqe = DEPTH, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN }));
	a.cq = ibv_cq_ex_to_cq(cq);
	struct ibv_qp_init_attr_ex init = {
		.send_cq = a.cq,
		.recv_cq = a.cq,
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = 1,
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 2, .max_inline_data = 64 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = a.pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_ATOMIC_WRITE,
	};
	qp = CHECK(ibv_qp_to_qp_ex(a.qp = CHECK(ibv_create_qp_ex(a.context, &init))));
}

static void completes_as(enum ibv_wc_opcode opcode)
{
	int error;
	while ((error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) == ENOENT)
		;
	OK(error);
	EQUAL(cq->status, IBV_WC_SUCCESS);
	EQUAL(ibv_wc_read_opcode(cq), opcode);
	ibv_end_poll(cq);
}

static int send_inline(size_t count, const struct ibv_data_buf *list)
{
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data_list(qp, count, list);
	return ibv_wr_complete(qp);
}

CASE(inline_list_keeps_its_length)
{
	open_extended();
	connect_ends(&a, &b);
	OK(post_recv(&b, 0, span(&b, 0, LARGE)));
	EQUAL(send_inline(2, (struct ibv_data_buf[]){ { a.buffer, 40 }, { a.buffer, 40 } }), ENOSPC);
	EQUAL(send_inline(2, (struct ibv_data_buf[]){ { a.buffer, 40 }, { a.buffer, BUFFER } }), ENOSPC);
	OK(send_inline(2, (struct ibv_data_buf[]){ { "ver", 3 }, { "bena", 5 } }));
	completes_as(IBV_WC_SEND);
	EQUAL(next_completion(&b).byte_len, 8);
	OK(strcmp(b.buffer, "verbena"));
}

CASE(list_of_unequal_entries)
{
	open_extended();
	connect_ends(&a, &b);
	OK(post_recv(&b, 0, span(&b, 0, LARGE)));
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){ span(&a, 0, 10), span(&a, 100, 30) });
	OK(ibv_wr_complete(qp));
	EQUAL(next_completion(&b).byte_len, 40);
}

CASE(work_refused_before_ready_is_not_queued)
{
	open_extended();
	EQUAL(send_inline(1, &(struct ibv_data_buf){ "early", 6 }), EINVAL);
	connect_ends(&a, &b);
	OK(post_recv(&b, 0, span(&b, 0, LARGE)));
	OK(send_inline(1, &(struct ibv_data_buf){ "timely", 7 }));
	COMPLETES(&b, IBV_WC_SUCCESS);
	OK(strcmp(b.buffer, "timely"));
}

CASE(atomic_write)
{
	struct ibv_device_attr_ex device;
	open_extended();
	connect_ends(&a, &b);
	OK(ibv_query_device_ex(a.context, NULL, &device));
	CHECK(device.device_cap_flags_ex & 1ULL << 40);
	ibv_wr_start(qp);
	ibv_wr_atomic_write(qp, b.mr->rkey, (uintptr_t)b.buffer + 8, "verbena");
	OK(ibv_wr_complete(qp));
	completes_as(IBV_WC_ATOMIC_WRITE);
	OK(strcmp(b.buffer + 8, "verbena"));
}

static void write_as(uint64_t id)
{
	struct ibv_send_wr wr = { .wr_id = id, .opcode = IBV_WR_RDMA_WRITE }, *refused;
	OK(ibv_post_send(a.qp, &wr, &refused));
}

static _Atomic uint64_t polled, pollers;

/* The loop of the manual page, in which the provider itself invents completions and lets a second thread in. */
static void *poll_in_batches(void *total)
{
	while (polled < (uintptr_t)total) {
		if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }))
			continue;
		EQUAL(++pollers, 1);
		do
			EQUAL(cq->wr_id, ++polled);
		while (ibv_next_poll(cq) == 0);
		sched_yield();
		EQUAL(--pollers, 0);
		ibv_end_poll(cq);
	}
	return NULL;
}

CASE(batches_give_each_completion_once)
{
	enum { TOTAL = 2000 };
	pthread_t threads[2];
	open_extended();
	connect_ends(&a, &b);
	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_create(&threads[i], NULL, poll_in_batches, (void *)TOTAL));
	for (uint64_t id = 1; id <= TOTAL; id++) {
		while (id - polled > id % 7 + 1)
			sched_yield();
		write_as(id);
	}
	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_join(threads[i], NULL));
	EQUAL(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), ENOENT);
}

CASE(inline_lengths_that_wrap_are_refused)
{
	open_extended();
	connect_ends(&a, &b);
	struct ibv_sge list[] = { span(&a, 0, UINT32_MAX), span(&a, 0, 9) };
	struct ibv_send_wr second = { .sg_list = list, .num_sge = 2, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE };
	struct ibv_send_wr first = { .next = &second, .opcode = IBV_WR_RDMA_WRITE }, *refused;
	EQUAL(ibv_post_send(a.qp, &first, &refused), EINVAL);
	CHECK(refused == &second && first.next == &second);
	completes_as(IBV_WC_RDMA_WRITE);
}

CASE(polling_goes_through_the_library_that_yields)
{
	Dl_info where;
	open_extended();
	CHECK(dladdr(cq->start_poll, &where));
	CHECK(strstr(where.dli_fname, "verbena"));
}

CASE(what_is_missing_says_so)
{
	a = open_end("vb0", 1);
	struct ibv_cq_init_attr_ex overrun = { .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN };
	REFUSED(!ibv_create_cq_ex(a.context, &overrun), EOPNOTSUPP);
	struct ibv_qp_init_attr raw = { .send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RAW_PACKET };
	REFUSED(!ibv_create_qp(a.pd, &raw), EOPNOTSUPP);
	struct ibv_srq_init_attr_ex tags = {
		.attr = { .max_wr = 1, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = a.pd,
		.cq = a.cq,
		.tm_cap = { 1, 1 },
	};
	REFUSED(!ibv_create_srq_ex(a.context, &tags), EOPNOTSUPP);
	tags.srq_type = IBV_SRQT_BASIC;
	tags.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
	OK(ibv_destroy_srq(CHECK(ibv_create_srq_ex(a.context, &tags))));
}

/* A send with no receive holds up the READ, so the fenced send is posted before its payload exists. */
CASE(fenced_send_carries_what_a_read_has_fetched)
{
	open_loop(&a, &b);
	strcpy(b.buffer + LARGE, "fetched");
	OK(post_send(&a, span(&a, LARGE, SMALL)));
	OK(post(&a, IBV_WR_RDMA_READ, span(&a, 0, SMALL), target_at(&b, LARGE)));
	struct ibv_sge payload = span(&a, 0, SMALL);
	struct ibv_send_wr wr = { .sg_list = &payload, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_FENCE }, *refused;
	OK(ibv_post_send(a.qp, &wr, &refused));
	for (int i = 0; i < 2; i++) {
		OK(post_recv(&b, 0, span(&b, 0, SMALL)));
		COMPLETES(&b, IBV_WC_SUCCESS);
	}
	OK(strcmp(b.buffer, "fetched"));
}

static bool draining(void)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	OK(ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &init));
	EQUAL(attr.qp_state, IBV_QPS_SQD);
	return attr.sq_draining;
}

CASE(draining_finishes_what_has_begun_and_holds_the_rest)
{
	struct ibv_wc wc;
	open_loop(&a, &b);
	/* Both leave in one turn, so once the WRITE is done the SEND has begun. */
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, write = { .next = &send, .opcode = IBV_WR_RDMA_WRITE };
	post_and_complete(&a, write, IBV_WC_RDMA_WRITE);
	OK(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 },
			 IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	OK(post(&a, IBV_WR_RDMA_READ, span(&a, 0, SMALL), target_at(&b, 0)));
	CHECK(draining());
	OK(post_recv(&b, 0, span(&b, 0, SMALL)));
	next_event(&a, IBV_EVENT_SQ_DRAINED);
	CHECK(!draining());
	EQUAL(next_completion(&a).opcode, IBV_WC_SEND);
	EQUAL(ibv_poll_cq(a.cq, 1, &wc), 0);
	OK(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE));
	EQUAL(next_completion(&a).opcode, IBV_WC_RDMA_READ);
}

enum { THREADS = 8, ROUNDS = 10, ADDITIONS = 20 };

static struct end own(struct end e)
{
	e.cq = CHECK(ibv_create_cq(e.context, DEPTH, NULL, NULL, 0));
	return sibling(e, IBV_QPT_RC, NULL);
}

static void *make_use_and_destroy(void *unused)
{
	for (int round = 0; round < ROUNDS; round++) {
		struct end from = own(a), to = own(b);
		from.mr = CHECK(ibv_reg_mr(a.pd, a.buffer, BUFFER, ALL_ACCESS));
		connect_ends(&from, &to);
		for (int i = 0; i < ADDITIONS; i++) {
			OK(post(&from, IBV_WR_ATOMIC_FETCH_AND_ADD, span(&from, 0, SMALL), target_at(&to, 0)));
			COMPLETES(&from, IBV_WC_SUCCESS);
			/* All the threads share this queue pair, and take each other's completions. */
			OK(post(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, span(&a, 0, SMALL), target_at(&b, 0)));
			COMPLETES(&a, IBV_WC_SUCCESS);
		}
		OK(ibv_destroy_qp(from.qp) || ibv_destroy_qp(to.qp) || ibv_destroy_cq(from.cq) || ibv_destroy_cq(to.cq) || ibv_dereg_mr(from.mr));
	}
	return unused;
}

CASE(many_threads_on_one_context)
{
	pthread_t threads[THREADS];
	open_loop(&a, &b);
	for (int i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, make_use_and_destroy, NULL));
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
	EQUAL(*(uint64_t *)b.buffer, 2 * THREADS * ROUNDS * ADDITIONS);
}

CASE(child_opens_devices_of_its_own_and_then_execs)
{
	int status;
	open_loop(&a, &b);
	pid_t child = fork();
	if (child == 0) {
		open_loop(&a, &b);
		exchange(&a, &b);
		execl("/proc/self/exe", "extended", "atomic_write", NULL);
		_exit(1);
	}
	exchange(&a, &b);
	EQUAL(waitpid(child, &status, 0), child);
	OK(status);
	exchange(&b, &a);
}
