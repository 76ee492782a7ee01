/*
 * A case is named after the kind of report that it must give, and with FIXED set it
 * must give none. Those named "none" never do, and "doubtful" makes a report a warning.
 */
#include <pthread.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../../testdata/features.h"

static struct end a, b;

#define FIXED (getenv("FIXED") != NULL)

/* A queue pair that signals only on request, and takes the extended calls. */
static void open_sparse(enum ibv_qp_type type, uint32_t depth)
{
	a = open_end("vb0", 4 * DEPTH);
	b = open_end("vb1", 4 * DEPTH);
	struct ibv_qp_init_attr_ex init = {
		.send_cq = a.cq, .recv_cq = a.cq, .qp_type = type, .pd = a.pd, .cap = { depth, DEPTH, 2, 2, 64 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | (type == IBV_QPT_RC ? IBV_QP_EX_WITH_RDMA_READ : 0),
	};
	a.qp = CHECK(ibv_create_qp_ex(a.context, &init));
	EQUAL(init.cap.max_send_wr, depth);
	if (type == IBV_QPT_RC) {
		connect_ends(&a, &b);
		return;
	}
	b = sibling(b, type, NULL);
	const int reliable = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr to_b = attr_for(state, &b), to_a = attr_for(state, &a);
		OK(ibv_modify_qp(a.qp, &to_b, mask_for(state) & ~reliable));
		OK(ibv_modify_qp(b.qp, &to_a, mask_for(state) & ~reliable));
	}
}

static __attribute__((noinline)) void put(enum ibv_wr_opcode opcode, unsigned flags, struct ibv_sge local)
{
	struct ibv_send_wr *refused, wr = { .sg_list = &local, .num_sge = 1, .opcode = opcode, .send_flags = flags };
	wr.wr.rdma.remote_addr = (uintptr_t)b.buffer;
	wr.wr.rdma.rkey = b.mr->rkey;
	OK(ibv_post_send(a.qp, &wr, &refused));
}

/* arrive returns once a WRITE has put a byte at the start of b's buffer, and so has been read. */
static void arrive(char byte)
{
	while (*(volatile char *)b.buffer != byte)
		sched_yield();
}

static void write_and_arrive(unsigned flags, char byte)
{
	a.buffer[0] = byte;
	put(IBV_WR_RDMA_WRITE, flags, span(&a, 0, SMALL));
	arrive(byte);
}

/* A completion event says that a completion is there, without polling it. */
static void await_completion(struct end *e)
{
	struct ibv_cq *cq;
	void *cookie;
	OK(ibv_get_cq_event(e->channel, &cq, &cookie));
	ibv_ack_cq_events(cq, 1);
}

CASE(send_buffer_changed__in_the_last_byte_of_a_list)
{
	open_sparse(IBV_QPT_RC, DEPTH);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	OK(post_recv(&b, 0, span(&b, 0, BUFFER)));
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){ span(&a, 0, 10), span(&a, 100, 8191) });
	OK(ibv_wr_complete(qp));
	COMPLETES(&b, IBV_WC_SUCCESS);
	a.buffer[100 + 8190 + FIXED] = 1;
	COMPLETES(&a, IBV_WC_SUCCESS);
}

CASE(send_buffer_changed__small_and_unsignalled_on_uc)
{
	open_sparse(IBV_QPT_UC, DEPTH);
	write_and_arrive(FIXED ? IBV_SEND_INLINE : 0, 1);
	write_and_arrive(IBV_SEND_SIGNALED, 2);
	COMPLETES(&a, IBV_WC_SUCCESS);
}

static struct ibv_ah *send_datagram(struct end *from, struct end *to)
{
	a = open_end("vb0", 1);
	b = open_end("vb1", 1);
	*from = datagram_end(a);
	*to = datagram_end(b);
	struct ibv_ah_attr address = attr_for(IBV_QPS_RTR, to).ah_attr;
	struct ibv_sge local = span(from, 0, SMALL);
	struct ibv_send_wr *refused, wr = {
		.sg_list = &local, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = { CHECK(ibv_create_ah(a.pd, &address)), to->qp->qp_num, QKEY },
	};
	OK(post_recv(to, 0, span(to, 0, LARGE)));
	OK(ibv_post_send(from->qp, &wr, &refused));
	COMPLETES(to, IBV_WC_SUCCESS);
	if (FIXED)
		COMPLETES(from, IBV_WC_SUCCESS);
	return wr.wr.ud.ah;
}

CASE(send_buffer_changed__on_ud)
{
	struct end from, to;
	send_datagram(&from, &to);
	from.buffer[0]++;
	if (!FIXED)
		COMPLETES(&from, IBV_WC_SUCCESS);
}

CASE(address_in_use__destroyed_before_the_poll)
{
	struct end from, to;
	OK(ibv_destroy_ah(send_datagram(&from, &to)));
}

static void b_sends(void)
{
	OK(ibv_req_notify_cq(a.cq, 0));
	OK(post_recv(&a, 0, span(&a, LARGE, SMALL)));
	OK(post_send(&b, span(&b, LARGE, SMALL)));
	await_completion(&a);
}

CASE(send_buffer_changed__after_a_message_that_came_before_the_post)
{
	open_sparse(IBV_QPT_RC, DEPTH);
	if (!FIXED)
		b_sends();
	write_and_arrive(0, 1);
	if (FIXED)
		b_sends();
	COMPLETES(&a, IBV_WC_SUCCESS);
	write_and_arrive(IBV_SEND_SIGNALED, 2);
	COMPLETES(&a, IBV_WC_SUCCESS);
}

CASE(doubtful_send_buffer_changed__after_a_reply_in_memory)
{
	open_sparse(IBV_QPT_RC, DEPTH);
	write_and_arrive(FIXED ? IBV_SEND_INLINE : 0, 1);
	OK(post(&b, IBV_WR_RDMA_WRITE, span(&b, 0, SMALL), target_at(&a, LARGE)));
	COMPLETES(&b, IBV_WC_SUCCESS);
	write_and_arrive(IBV_SEND_SIGNALED, 2);
	COMPLETES(&a, IBV_WC_SUCCESS);
}

CASE(none__for_bytes_that_the_adapter_has_placed)
{
	open_sparse(IBV_QPT_RC, DEPTH);
	for (int way = 0; way < 3; way++) {
		write_and_arrive(IBV_SEND_SIGNALED, 1 + way);
		b.buffer[1]++;
		if (way == 0)
			OK(post_recv(&a, 0, span(&a, 0, SMALL)));
		OK(post(&b, (enum ibv_wr_opcode[]){ IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_FETCH_AND_ADD }[way], span(&b, 0, SMALL), target_at(&a, 0)));
		COMPLETES(&b, IBV_WC_SUCCESS);
		COMPLETES(&a, IBV_WC_SUCCESS);
		if (way == 0)
			COMPLETES(&a, IBV_WC_SUCCESS);
	}
}

CASE(send_queue_overflow__with_completions_that_are_not_polled)
{
	open_sparse(IBV_QPT_RC, 7);
	for (int i = 1; i <= 8; i++) {
		a.buffer[i * SMALL] = (char)i;
		put(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, span(&a, i * SMALL, SMALL));
		arrive((char)i);
		if (FIXED && i == 7)
			COMPLETES(&a, IBV_WC_SUCCESS);
	}
}

CASE(send_queue_overflow__in_one_extended_batch)
{
	open_sparse(IBV_QPT_RC, 4);
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	ibv_wr_start(qp);
	for (int i = FIXED; i < 5; i++) {
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
		ibv_wr_set_inline_data(qp, "x", 1);
	}
	OK(ibv_wr_complete(qp));
}

CASE(receive_queue_overflow__by_one)
{
	a = open_end("vb0", 1);
	OK(move(&a, IBV_QPS_INIT, &a));
	for (int i = 0; i < DEPTH - 1; i++)
		OK(post_recv(&a, i, span(&a, i * SMALL, SMALL)));
	struct ibv_recv_wr *refused = NULL, second = { 0 }, first = { .next = FIXED ? NULL : &second };
	EQUAL(ibv_post_recv(a.qp, &first, &refused), FIXED ? 0 : ENOMEM);
	CHECK(refused == first.next);
}

static void gather(int count)
{
	for (int i = 1; i <= count; i++)
		OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, 0, SMALL), target_at(&b, 0)));
	/* This is answered only after those, and completes elsewhere. */
	OK(post_recv(&b, 0, span(&b, LARGE, SMALL)));
	OK(post_send(&a, span(&a, 0, SMALL)));
	COMPLETES(&b, IBV_WC_SUCCESS);
	OK(post(&b, IBV_WR_RDMA_READ, span(&b, 0, SMALL), target_at(&a, 0)));
	COMPLETES(&b, IBV_WC_SUCCESS);
}

CASE(cq_too_small__polled_by_the_extended_calls)
{
	a = open_end("vb0", 1);
	b = open_end("vb1", DEPTH);
	struct ibv_cq_ex *cq = CHECK(ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){ .cqe = 7 }));
	a.cq = ibv_cq_ex_to_cq(cq);
	EQUAL(a.cq->cqe, 7);
	a = sibling(a, IBV_QPT_RC, NULL);
	connect_ends(&a, &b);
	gather(FIXED ? 6 : 7);
	int count = 1;
	OK(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	while (ibv_next_poll(cq) == 0)
		count++;
	ibv_end_poll(cq);
	EQUAL(count, FIXED ? 7 : 8);
}

CASE(cq_too_small__after_a_resize_and_never_polled)
{
	open_loop(&a, &b);
	gather(1);
	OK(ibv_resize_cq(a.cq, FIXED ? 5 : 4));
	COMPLETES(&a, IBV_WC_SUCCESS);
	gather(3);
}

CASE(region_in_use__by_a_read)
{
	open_loop(&a, &b);
	OK(ibv_req_notify_cq(a.cq, 0));
	OK(post(&a, IBV_WR_RDMA_READ, span(&a, 0, LARGE), target_at(&b, 0)));
	await_completion(&a);
	if (FIXED)
		OK(move(&a, IBV_QPS_ERR, &b));
	OK(ibv_dereg_mr(a.mr));
	OK(munmap(a.buffer, BUFFER));
	COMPLETES(&a, IBV_WC_SUCCESS);
}

CASE(none__for_the_region_of_a_queue_pair_that_has_failed_unseen)
{
	open_loop(&a, &b);
	OK(ibv_req_notify_cq(a.cq, 0));
	OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, 0, SMALL), (struct target){ 0, 0 }));
	await_completion(&a);
	OK(ibv_dereg_mr(a.mr));
	struct ibv_wc wc = next_completion(&a);
	EQUAL(wc.status, IBV_WC_REM_ACCESS_ERR);
	EQUAL(wc.qp_num, a.qp->qp_num);
	EQUAL(wc.byte_len, 0xa5a5a5a5);
	EQUAL(wc.opcode, 0xa5a5a5a5);
}

static void register_buffer(char *buffer)
{
	OK(ibv_dereg_mr(a.mr));
	a.mr = CHECK(ibv_reg_mr(a.pd, a.buffer = buffer, BUFFER, ALL_ACCESS));
}

static void write_from_second_page(void)
{
	if (FIXED)
		register_buffer(a.buffer);
	OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, getpagesize(), SMALL), target_at(&b, 0)));
	COMPLETES(&a, IBV_WC_SUCCESS);
}

static void map_at(void *address, size_t size)
{
	CHECK(mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == address);
}

CASE(region_unmapped__by_mapping_over_it)
{
	open_loop(&a, &b);
	map_at(a.buffer + getpagesize(), getpagesize());
	write_from_second_page();
}

CASE(none__for_new_pages_in_an_on_demand_region)
{
	open_loop(&a, &b);
	OK(ibv_dereg_mr(a.mr));
	a.mr = CHECK(ibv_reg_mr(a.pd, a.buffer, BUFFER, ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	map_at(a.buffer, BUFFER);
	exchange(&a, &b);
}

CASE(region_unmapped__by_madvise)
{
	open_loop(&a, &b);
	OK(syscall(SYS_madvise, a.buffer, BUFFER, MADV_DONTNEED));
	write_from_second_page();
}

CASE(region_unmapped__by_mremap)
{
	open_loop(&a, &b);
	CHECK(mremap(a.buffer, BUFFER, BUFFER, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(BUFFER, PROT_NONE)) != MAP_FAILED);
	map_at(a.buffer, BUFFER);
	write_from_second_page();
}

CASE(region_unmapped__by_shmdt)
{
	open_loop(&a, &b);
	int segment = shmget(IPC_PRIVATE, BUFFER, 0600);
	register_buffer(shmat(segment, NULL, 0));
	OK(shmctl(segment, IPC_RMID, NULL));
	OK(shmdt(a.buffer));
	map_at(a.buffer, BUFFER);
	write_from_second_page();
}

#ifndef __SANITIZE_ADDRESS__ /* It keeps what is freed. */
CASE(region_unmapped__by_free)
{
	enum { ITS_OWN_MAPPING = 64 << 20 };
	open_loop(&a, &b);
	char *volatile block = malloc(ITS_OWN_MAPPING);
	register_buffer(block);
	free(block);
	map_at((void *)((uintptr_t)a.buffer & -getpagesize()), 2 * BUFFER);
	write_from_second_page();
}
#endif

static void peer_uses_stale_region(enum ibv_wr_opcode opcode)
{
	open_loop(&a, &b);
	if (opcode == IBV_WR_SEND && !FIXED)
		OK(post_recv(&a, 0, span(&a, 0, SMALL)));
	map_at(a.buffer, BUFFER);
	if (FIXED) {
		register_buffer(a.buffer);
		OK(post_recv(&a, 0, span(&a, 0, SMALL)));
	}
	OK(post(&b, opcode, span(&b, 0, SMALL), target_at(&a, 0)));
	COMPLETES(&b, IBV_WC_SUCCESS);
	_exit(0);
}

CASE(region_unmapped__and_read_by_a_peer) { peer_uses_stale_region(IBV_WR_RDMA_READ); }
CASE(region_unmapped__and_written_by_a_peer) { peer_uses_stale_region(IBV_WR_RDMA_WRITE); }
CASE(region_unmapped__under_a_posted_receive) { peer_uses_stale_region(IBV_WR_SEND); }

CASE(none__for_pages_that_are_gone_and_not_used)
{
	open_loop(&a, &b);
	OK(munmap(a.buffer + BUFFER / 2, BUFFER / 2));
	exchange(&a, &b);
	char *shared = mmap(NULL, BUFFER, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	register_buffer(shared);
	OK(madvise(shared, BUFFER, MADV_DONTNEED));
	exchange(&a, &b);
	exchange(&b, &a);
}

CASE(missing_fence__after_an_atomic)
{
	open_loop(&a, &b);
	OK(post(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, span(&a, 8, 8), target_at(&b, LARGE)));
	if (FIXED)
		put(IBV_WR_RDMA_WRITE, IBV_SEND_FENCE, span(&a, LARGE, SMALL));
	put(IBV_WR_RDMA_WRITE, 0, span(&a, 0, 9));
	for (int i = 0; i < 2 + FIXED; i++)
		COMPLETES(&a, IBV_WC_SUCCESS);
}

CASE(receive_posted_twice__on_a_shared_queue)
{
	a = open_end("vb0", DEPTH);
	b = open_end("vb1", DEPTH);
	struct ibv_srq *srq = create_srq(&b, 5);
	b = sibling(b, IBV_QPT_RC, srq);
	connect_ends(&a, &b);
	OK(post_shared(srq, 1, span(&b, 0, SMALL)));
	OK(post_shared(srq, 2, span(&b, SMALL, SMALL)));
	OK(post_send(&a, span(&a, 0, SMALL)));
	EQUAL(next_completion(&b).wr_id, 1);
	OK(post_shared(srq, 3, span(&b, FIXED ? 0 : SMALL, SMALL)));
}

static void *acknowledge_later(void *cq)
{
	/* The main thread's next wait is for this one. */
	for (long call = -1; call != SYS_futex; sched_yield()) {
		FILE *main_thread = CHECK(fopen("/proc/self/syscall", "r"));
		if (fscanf(main_thread, "%ld", &call) != 1)
			call = -1;
		fclose(main_thread);
	}
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

CASE(unacknowledged_events__at_a_destroy)
{
	pthread_t thread;
	struct ibv_cq *cq;
	void *cookie;
	open_loop(&a, &b);
	OK(ibv_req_notify_cq(a.cq, 0));
	exchange(&a, &b);
	OK(ibv_get_cq_event(a.channel, &cq, &cookie));
	OK(ibv_destroy_qp(a.qp));
	OK(pthread_create(&thread, NULL, acknowledge_later, cq));
	if (FIXED)
		OK(pthread_join(thread, NULL));
	else
		OK(pthread_detach(thread));
	OK(ibv_destroy_cq(cq));
}

enum { THREADS = 4, ROUNDS = 3000 };
static _Atomic int answered[THREADS];

/* Threads share one queue pair and one CQ, poll each other's replies, and reuse a buffer on its reply alone. */
static void *ask(void *argument)
{
	uintptr_t self = (uintptr_t)argument;
	for (int round = 1; round <= ROUNDS; round++) {
		memcpy(a.buffer + self * SMALL, (int[]){ (int)self, round }, SMALL);
		put(IBV_WR_SEND, round % 4 ? 0 : IBV_SEND_SIGNALED, span(&a, self * SMALL, SMALL));
		for (struct ibv_wc wc; answered[self] < round;) {
			if (ibv_poll_cq(a.cq, 1, &wc) == 1 && CHECK(wc.status == IBV_WC_SUCCESS) && wc.opcode & IBV_WC_RECV) {
				int asker = *(int *)(a.buffer + wc.wr_id);
				OK(post_recv(&a, wc.wr_id, span(&a, wc.wr_id, SMALL)));
				answered[asker]++;
			}
		}
	}
	return NULL;
}

CASE(none__for_threads_that_reuse_buffers_on_replies)
{
	pthread_t threads[THREADS];
	open_sparse(IBV_QPT_RC, DEPTH);
	for (uintptr_t i = 0; i < THREADS; i++) {
		OK(post_recv(&a, LARGE + i * SMALL, span(&a, LARGE + i * SMALL, SMALL)));
		OK(post_recv(&b, i * SMALL, span(&b, i * SMALL, SMALL)));
	}
	for (uintptr_t i = 0; i < THREADS; i++)
		OK(pthread_create(&threads[i], NULL, ask, (void *)i));
	for (int served = 0; served < THREADS * ROUNDS;) {
		struct ibv_wc wc = next_completion(&b);
		if (wc.opcode & IBV_WC_RECV) {
			size_t reply = LARGE + served++ % DEPTH * SMALL;
			memcpy(b.buffer + reply, b.buffer + wc.wr_id, SMALL);
			OK(post_recv(&b, wc.wr_id, span(&b, wc.wr_id, SMALL)));
			OK(post_send(&b, span(&b, reply, SMALL)));
		}
	}
	for (int i = 0; i < THREADS; i++)
		OK(pthread_join(threads[i], NULL));
}

CASE(none__for_a_child_that_polls_for_its_parent)
{
	open_sparse(IBV_QPT_RC, 2);
	for (char round = 1; round < 6; round++) {
		int status;
		write_and_arrive(IBV_SEND_SIGNALED, round);
		if (fork() == 0) {
			COMPLETES(&a, IBV_WC_SUCCESS);
			_exit(0);
		}
		CHECK(wait(&status) > 0 && status == 0);
	}
}
