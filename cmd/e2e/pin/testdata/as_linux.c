/* What a program sees of pinned pages. These cases pass on Linux too. */
#include <sys/wait.h>

#include "pages.h"

CASE(a_region_keeps_pages_that_are_mapped_over)
{
	char *pages = filled(SIZE, 1);
	struct ibv_mr *stale = offer(pages, SIZE);
	replace(pages, SIZE, 2);
	struct ibv_mr *fresh = offer(pages, SIZE);
	CHECK(peer_reads(stale, 0, SIZE, 1) && peer_reads(fresh, 0, SIZE, 2));
	peer_writes(stale, 0, SIZE, 3);
	OK(ibv_dereg_mr(stale));
	CHECK(all_are(pages, SIZE, 2));
	works(fresh);
}

CASE(a_small_send_comes_from_the_kept_pages)
{
	open_loop(&near, &far);
	memset(near.buffer, 1, SMALL);
	replace(near.buffer, BUFFER, 2);
	OK(post(&near, IBV_WR_RDMA_WRITE, span(&near, 0, SMALL), target_at(&far, 0)));
	COMPLETES(&near, IBV_WC_SUCCESS);
	CHECK(all_are(far.buffer, SMALL, 1));
}

CASE(a_receive_lands_in_a_buffer_that_was_made_read_only)
{
	open_loop(&near, &far);
	OK(mprotect(far.buffer, BUFFER, PROT_READ));
	exchange(&near, &far);
	OK(ibv_dereg_mr(far.mr));
	int zeroes = open("/dev/zero", O_RDONLY);
	REFUSED(read(zeroes, far.buffer, 1) < 0, EFAULT);
}

CASE(a_child_has_its_own_copy)
{
	char *pages = filled(SIZE, 1), byte;
	struct ibv_mr *mr = offer(pages, SIZE);
	int go[2], status;
	OK(pipe(go));
	pid_t child = fork();
	if (child == 0) {
		CHECK(read(go[0], &byte, 1) == 1 && all_are(pages, SIZE, 1));
		memset(pages, 3, SIZE);
		_exit(0);
	}
	peer_writes(mr, 0, SIZE, 2);
	CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
	CHECK(all_are(pages, SIZE, 2));
	works(mr);
}

CASE(discarded_pages_are_zero_and_the_region_keeps_its_own)
{
	char *pages = filled(SIZE, 1);
	struct ibv_mr *mr = offer(pages, SIZE);
	OK(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
	CHECK(all_are(pages, PAGE, 1) && all_are(pages + PAGE, PAGE, 0) && peer_reads(mr, 0, SIZE, 1));
	OK(ibv_dereg_mr(mr));
	CHECK(all_are(pages + PAGE, PAGE, 0) && all_are(pages + 2 * PAGE, SIZE - 2 * PAGE, 1));
	OK(madvise(pages, SIZE, MADV_FREE) || madvise(pages, SIZE, MADV_DONTNEED));
	CHECK(all_are(pages, SIZE, 0));
}

CASE(a_mapping_grows_and_moves_with_its_region)
{
	char *pages = filled(2 * SIZE, 1);
	struct ibv_mr *mr = offer(pages + PAGE, 2 * PAGE), *neighbour = offer(pages + SIZE, SIZE);
	char *moved = mremap(pages, SIZE, 4 * SIZE, MREMAP_MAYMOVE);
	CHECK(moved != MAP_FAILED && moved != pages && all_are(moved, SIZE, 1) && all_are(moved + SIZE, 3 * SIZE, 0));
	memset(moved, 2, 4 * SIZE);
	CHECK(peer_reads(mr, 0, 2 * PAGE, 2) && peer_reads(neighbour, 0, SIZE, 1));
	OK(ibv_dereg_mr(mr));
	CHECK(!is_moved(moved + PAGE));
	moved = mremap(moved, 4 * SIZE, 64 * SIZE, MREMAP_MAYMOVE);
	CHECK(moved != MAP_FAILED && all_are(moved, 4 * SIZE, 2));
}
