/* Wrong keys, addresses and memory give the status of the specification, or the errno of Linux. */
#include "loop.h"

static struct end a, b;
static const uint32_t sizes[] = { SMALL, LARGE };
static const enum ibv_wr_opcode one_sided[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD };

static void fresh_loop(void)
{
	open_loop(&a, &b);
	memset(a.buffer, 'a', BUFFER);
}

/* The request must fail, take its queue pair with it, and write nothing. */
static void refused(enum ibv_wr_opcode opcode, struct ibv_sge local, struct target remote, enum ibv_wc_status status)
{
	static const char zeros[BUFFER];
	OK(post(&a, opcode, local, remote));
	COMPLETES(&a, status);
	EQUAL(state_of(&a), IBV_QPS_ERR);
	OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, 0, 0), target_at(&b, 0)));
	COMPLETES(&a, IBV_WC_WR_FLUSH_ERR);
	OK(memcmp(b.buffer, zeros, BUFFER));
}

CASE(last_bytes_are_in_bounds)
{
	fresh_loop();
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		OK(post(&a, one_sided[i], span(&a, BUFFER - SMALL, SMALL), target_at(&b, BUFFER - SMALL)));
		COMPLETES(&a, IBV_WC_SUCCESS);
	}
	EQUAL(*(uint64_t *)(b.buffer + BUFFER - SMALL), 0x6161616161616162);
}

/* The specification has a protection error here, where Soft-RoCE gives LOC_QP_OP_ERR. */
CASE(wrong_lkey)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fresh_loop();
		struct ibv_sge local = span(&a, 0, sizes[i]);
		local.lkey ^= 1;
		refused(IBV_WR_RDMA_WRITE, local, target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
	}
}

CASE(lkey_of_another_domain)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fresh_loop();
		struct ibv_sge local = span(&a, 0, sizes[i]);
		local.lkey = CHECK(ibv_reg_mr(CHECK(ibv_alloc_pd(a.context)), a.buffer, BUFFER, ALL_ACCESS))->lkey;
		refused(IBV_WR_RDMA_WRITE, local, target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
	}
}

CASE(deregistered_lkey)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fresh_loop();
		struct ibv_mr *mr = CHECK(ibv_reg_mr(a.pd, a.buffer, BUFFER, ALL_ACCESS));
		struct ibv_sge local = { (uintptr_t)a.buffer, sizes[i], mr->lkey };
		OK(ibv_dereg_mr(mr));
		refused(IBV_WR_RDMA_WRITE, local, target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
	}
}

CASE(local_range_out_of_bounds)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fresh_loop();
		refused(IBV_WR_RDMA_WRITE, span(&a, BUFFER - sizes[i] + 1, sizes[i]), target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
		fresh_loop();
		refused(IBV_WR_RDMA_WRITE, span(&a, (size_t)-1, sizes[i]), target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
	}
}

CASE(wrong_rkey)
{
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		fresh_loop();
		struct target remote = target_at(&b, 0);
		remote.key ^= 1;
		refused(one_sided[i], span(&a, 0, SMALL), remote, IBV_WC_REM_ACCESS_ERR);

		struct ibv_async_event event;
		OK(ibv_get_async_event(b.context, &event));
		EQUAL(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
		CHECK(event.element.qp == b.qp);
	}
}

CASE(remote_range_out_of_bounds)
{
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		fresh_loop();
		refused(one_sided[i], span(&a, 0, SMALL), target_at(&b, BUFFER), IBV_WC_REM_ACCESS_ERR);
		fresh_loop();
		refused(one_sided[i], span(&a, 0, SMALL), (struct target){ -(uint64_t)SMALL, b.mr->rkey }, IBV_WC_REM_ACCESS_ERR);
	}
	fresh_loop();
	refused(IBV_WR_RDMA_WRITE, span(&a, 0, LARGE), target_at(&b, BUFFER - LARGE + 1), IBV_WC_REM_ACCESS_ERR);
}

CASE(region_without_the_remote_right)
{
	static const int rights[] = { IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_ATOMIC };
	for (size_t i = 0; i < COUNT(one_sided); i++) {
		fresh_loop();
		b.mr = CHECK(ibv_reg_mr(b.pd, b.buffer, BUFFER, ALL_ACCESS & ~rights[i]));
		refused(one_sided[i], span(&a, 0, SMALL), target_at(&b, 0), IBV_WC_REM_ACCESS_ERR);
	}
}

CASE(misaligned_atomic)
{
	fresh_loop();
	EQUAL(post(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, span(&a, 0, SMALL), target_at(&b, 4)), EINVAL);
	exchange(&a, &b);
}

CASE(receive_with_wrong_lkey)
{
	fresh_loop();
	struct ibv_sge local = span(&b, 0, LARGE);
	local.lkey ^= 1;
	OK(post_recv(&b, 0, local));
	refused(IBV_WR_SEND, span(&a, 0, LARGE), target_at(&b, 0), IBV_WC_REM_OP_ERR);
	COMPLETES(&b, IBV_WC_LOC_PROT_ERR);
}

CASE(receive_too_short)
{
	fresh_loop();
	OK(post_recv(&b, 0, span(&b, 0, SMALL - 1)));
	OK(post_send(&a, span(&a, 0, SMALL)));
	COMPLETES(&a, IBV_WC_REM_INV_REQ_ERR);
	COMPLETES(&b, IBV_WC_LOC_LEN_ERR);
	EQUAL(b.buffer[SMALL - 1], 0);
}

CASE(zero_based_region)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fresh_loop();
		struct ibv_mr *from = CHECK(ibv_reg_mr(a.pd, a.buffer + LARGE, LARGE, IBV_ACCESS_ZERO_BASED));
		struct ibv_mr *to = CHECK(ibv_reg_mr(b.pd, b.buffer + LARGE, 2 * LARGE, ALL_ACCESS | IBV_ACCESS_ZERO_BASED));
		refused(IBV_WR_RDMA_WRITE, span(&a, 0, sizes[i]), (struct target){ (uintptr_t)to->addr, to->rkey }, IBV_WC_REM_ACCESS_ERR);
		OK(move(&a, IBV_QPS_RESET, &b) || move(&b, IBV_QPS_RESET, &a));
		connect_ends(&a, &b);
		a.buffer[LARGE] = 'z';
		OK(post(&a, IBV_WR_RDMA_WRITE, (struct ibv_sge){ 0, sizes[i], from->lkey }, (struct target){ SMALL, to->rkey }));
		COMPLETES(&a, IBV_WC_SUCCESS);
		OK(memcmp(b.buffer + LARGE + SMALL, a.buffer + LARGE, sizes[i]));
	}
}

CASE(send_in_packets_of_another_mtu)
{
	static const enum ibv_mtu others[] = { IBV_MTU_512, IBV_MTU_4096 };
	for (size_t i = 0; i < COUNT(others); i++) {
		fresh_loop();
		struct ibv_qp_attr attr = attr_for(IBV_QPS_RTR, &a);
		attr.path_mtu = others[i];
		OK(move(&b, IBV_QPS_RESET, &a) || move(&b, IBV_QPS_INIT, &a) || ibv_modify_qp(b.qp, &attr, mask_for(IBV_QPS_RTR)));
		OK(post_recv(&b, 0, span(&b, 0, LARGE)));
		refused(IBV_WR_SEND, span(&a, 0, LARGE), target_at(&b, 0), IBV_WC_REM_INV_REQ_ERR);
	}
}

CASE(registering_unusable_memory)
{
	fresh_loop();
	char *holed = map_pages(3 * BUFFER, PROT_READ | PROT_WRITE);
	char *read_only = map_pages(BUFFER, PROT_READ), *closed = map_pages(BUFFER, PROT_NONE);
	OK(munmap(holed + BUFFER, BUFFER));
	REFUSED(!ibv_reg_mr(a.pd, holed + BUFFER, BUFFER, 0), EFAULT);
	REFUSED(!ibv_reg_mr(a.pd, holed, 3 * BUFFER, ALL_ACCESS), EFAULT);
	REFUSED(!ibv_reg_mr(a.pd, NULL, BUFFER, ALL_ACCESS), EFAULT);
	REFUSED(!ibv_reg_mr(a.pd, closed, BUFFER, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	REFUSED(!ibv_reg_mr(a.pd, read_only, BUFFER, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	REFUSED(!ibv_reg_mr(a.pd, a.buffer, BUFFER, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	CHECK(ibv_reg_mr(a.pd, read_only, BUFFER, IBV_ACCESS_REMOTE_READ));
	exchange(&a, &b);
}

/* Linux pins the pages. Here the promise is an error completion, and no crash. */
static void send_after(void (*take_away)(char *buffer))
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fresh_loop();
		OK(post_recv(&b, 0, span(&b, 0, LARGE)));
		take_away(a.buffer);
		refused(IBV_WR_SEND, span(&a, 0, sizes[i]), target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
	}
}

static void unmap(char *buffer)
{
	OK(munmap(buffer, BUFFER));
}

static void move_away(char *buffer)
{
	CHECK(mremap(buffer, BUFFER, BUFFER, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(BUFFER, PROT_NONE)) != MAP_FAILED);
}

static void cover(char *buffer)
{
	CHECK(mmap(buffer, BUFFER, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == buffer);
}

CASE(send_from_covered_buffer)
{
	send_after(cover);
}

CASE(send_that_runs_into_an_unmapped_page)
{
	size_t page = (size_t)getpagesize();
	fresh_loop();
	a.buffer = map_pages(2 * page, PROT_READ | PROT_WRITE);
	a.mr = CHECK(ibv_reg_mr(a.pd, a.buffer, 2 * page, ALL_ACCESS));
	OK(munmap(a.buffer + page, page));
	OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, page - SMALL, SMALL), target_at(&b, 0)));
	COMPLETES(&a, IBV_WC_SUCCESS);
	refused(IBV_WR_RDMA_WRITE, span(&a, page - SMALL + 1, SMALL), target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
}

CASE(send_from_unmapped_buffer)
{
	send_after(unmap);
}

CASE(send_from_moved_buffer)
{
	send_after(move_away);
}

/* The C library gives a large block back to the kernel by a call that no one can hook. */
CASE(send_from_freed_buffer)
{
	enum { MAPPED_BY_MALLOC = 64 << 20 };
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fresh_loop();
		char *block = CHECK(malloc(MAPPED_BY_MALLOC));
		struct ibv_sge local = { (uintptr_t)block, sizes[i], CHECK(ibv_reg_mr(a.pd, block, BUFFER, ALL_ACCESS))->lkey };
		free(block);
		refused(IBV_WR_RDMA_WRITE, local, target_at(&b, 0), IBV_WC_LOC_PROT_ERR);
	}
}

CASE(write_to_unmapped_buffer)
{
	for (size_t i = 0; i < COUNT(sizes); i++) {
		fresh_loop();
		unmap(b.buffer);
		OK(post(&a, IBV_WR_RDMA_WRITE, span(&a, 0, sizes[i]), target_at(&b, 0)));
		enum ibv_wc_status status = next_completion(&a).status;
		CHECK(status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR);
	}
}
