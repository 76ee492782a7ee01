/* An on-demand region is addresses, and work uses whatever is mapped there. */
#include "loop.h"

static struct end a, b;

static void write_and_compare(struct ibv_mr *from, struct ibv_mr *to, char fill, uint32_t size)
{
	memset(a.buffer, fill, size);
	OK(post(&a, IBV_WR_RDMA_WRITE, (struct ibv_sge){ (uintptr_t)a.buffer, size, from->lkey }, (struct target){ (uintptr_t)b.buffer, to->rkey }));
	COMPLETES(&a, IBV_WC_SUCCESS);
	OK(memcmp(a.buffer, b.buffer, size));
}

static void map_again(char *buffer, int rights)
{
	CHECK(mmap(buffer, BUFFER, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == buffer);
}

CASE(explicit_region_follows_its_addresses)
{
	open_loop(&a, &b);
	OK(ibv_dereg_mr(a.mr) || ibv_dereg_mr(b.mr));
	map_again(b.buffer, PROT_NONE);
	struct ibv_mr *from = CHECK(ibv_reg_mr(a.pd, a.buffer, BUFFER, IBV_ACCESS_ON_DEMAND));
	struct ibv_mr *to = CHECK(ibv_reg_mr(b.pd, b.buffer, BUFFER, ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	for (char fill = 'a'; fill < 'c'; fill++) {
		map_again(a.buffer, PROT_READ | PROT_WRITE);
		map_again(b.buffer, PROT_READ | PROT_WRITE);
		write_and_compare(from, to, fill, fill == 'a' ? SMALL : LARGE);
	}
}

CASE(implicit_region_is_all_memory)
{
	struct ibv_device_attr_ex attr;
	open_loop(&a, &b);
	OK(ibv_query_device_ex(a.context, NULL, &attr));
	CHECK(attr.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT && attr.odp_caps.per_transport_caps.rc_odp_caps & IBV_ODP_SUPPORT_WRITE);
	struct ibv_mr *from = CHECK(ibv_reg_mr(a.pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND));
	struct ibv_mr *to = CHECK(ibv_reg_mr(b.pd, NULL, SIZE_MAX, ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	write_and_compare(from, to, 'a', SMALL);
	write_and_compare(from, to, 'b', LARGE);
	OK(post(&a, IBV_WR_RDMA_READ, span(&a, 0, SMALL), (struct target){ -(uint64_t)BUFFER, to->rkey }));
	CHECK(next_completion(&a).status != IBV_WC_SUCCESS);
}
