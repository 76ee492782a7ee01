/* Regions at the far end of a connection, and what a peer finds in them. */
#include <stdint.h>

#include "../../testdata/loop.h"

enum { PAGE = 4096, PAGES = 8, SIZE = PAGES * PAGE, READ_WRITE = PROT_READ | PROT_WRITE };

static struct end near, far;

static inline struct ibv_mr *offer(void *bytes, size_t length)
{
	if (!near.context)
		open_loop(&near, &far);
	return CHECK(ibv_reg_mr(far.pd, bytes, length, ALL_ACCESS));
}

static inline char *filled(size_t size, char value)
{
	return memset(map_pages(size, READ_WRITE), value, size);
}

static inline void replace(char *pages, size_t size, char value)
{
	CHECK(mmap(pages, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages);
	memset(pages, value, size);
}

static inline bool all_are(const char *bytes, size_t length, char value)
{
	return bytes[0] == value && memcmp(bytes, bytes + 1, length - 1) == 0;
}

static inline enum ibv_wc_status reach(enum ibv_wr_opcode opcode, const struct ibv_mr *mr, size_t offset, uint32_t length)
{
	OK(post(&near, opcode, span(&near, 0, length), (struct target){ (uintptr_t)mr->addr + offset, mr->rkey }));
	return next_completion(&near).status;
}

static inline bool peer_reads(const struct ibv_mr *mr, size_t offset, uint32_t length, char value)
{
	memset(near.buffer, ~value, length);
	OK(reach(IBV_WR_RDMA_READ, mr, offset, length));
	return all_are(near.buffer, length, value);
}

static inline void peer_writes(const struct ibv_mr *mr, size_t offset, uint32_t length, char value)
{
	memset(near.buffer, value, length);
	OK(reach(IBV_WR_RDMA_WRITE, mr, offset, length));
}

/* works checks that the program and the peer see each other's bytes, all over a region. */
static inline void works(const struct ibv_mr *mr)
{
	static char value = 100;
	peer_writes(mr, 0, (uint32_t)mr->length, ++value);
	CHECK(all_are(mr->addr, mr->length, value));
	memset(mr->addr, ++value, mr->length);
	CHECK(peer_reads(mr, 0, (uint32_t)mr->length, value));
}

static inline bool is_moved(const void *address)
{
	FILE *maps = CHECK(fopen("/proc/self/maps", "r"));
	char line[512];
	bool found = false;
	for (uintptr_t start, end; fgets(line, sizeof(line), maps);)
		found |= sscanf(line, "%lx-%lx", &start, &end) == 2 && start <= (uintptr_t)address && (uintptr_t)address < end && strstr(line, "verbena-pinned");
	OK(fclose(maps));
	return found;
}
