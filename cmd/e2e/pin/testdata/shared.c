/* Memory that the program has shared itself, which the driver maps with no flag. */
#include "pages.h"

static char *map_file(int file, size_t offset)
{
	OK(ftruncate(file, (off_t)(offset + SIZE)));
	char *pages = mmap(NULL, SIZE, READ_WRITE, MAP_SHARED, file, (off_t)offset);
	CHECK(pages != MAP_FAILED);
	return pages;
}

static void is_kept(char *pages)
{
	struct ibv_mr *mr = offer(pages + 10, SIZE - 20);
	works(mr);
	memset(pages, 1, SIZE);
	replace(pages, SIZE, 2);
	CHECK(peer_reads(mr, 0, SIZE - 20, 1));
	OK(ibv_dereg_mr(mr));
}

CASE(a_memfd_is_kept_and_stays_locked)
{
	int file = memfd_create("a name\nwith two lines", 0);
	struct flock lock = { .l_type = F_WRLCK };
	OK(fcntl(file, F_SETLK, &lock));
	is_kept(map_file(file, 3 * PAGE));
	CHECK(fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_WRLCK);
}

CASE(posix_memory_is_found_by_its_name)
{
	char name[32];
	snprintf(name, sizeof(name), "/pin test %d", getpid());
	int file = shm_open(name, O_CREAT | O_EXCL | O_RDWR, 0600);
	char *pages = map_file(file, 0);
	OK(close(file));
	is_kept(pages);
	OK(shm_unlink(name));
}

CASE(memory_with_no_file_to_be_found_is_copied)
{
	int file = memfd_create("closed", 0);
	char *pages = map_file(file, 0);
	OK(close(file));
	works(offer(pages, SIZE));
	works(offer(mmap(NULL, SIZE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), SIZE));
}

CASE(a_region_may_span_files)
{
	char *pages = map_file(memfd_create("first", 0), 0);
	int second = memfd_create("second", 0);
	OK(ftruncate(second, PAGE));
	CHECK(mmap(pages + 2 * PAGE, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, second, 0) != MAP_FAILED);
	replace(pages + 5 * PAGE, PAGE, 0);
	works(offer(pages, SIZE));
}

CASE(many_regions_and_files_cost_no_registration)
{
	char *common = map_file(memfd_create("common", 0), 0);
	struct ibv_mr *mr = NULL;
	for (int i = 0; i < 1100; i++) {
		int file = memfd_create("one of many", 0);
		mr = offer(map_file(file, 0), SIZE);
		OK(close(file));
		offer(common, SIZE);
	}
	works(mr);
	is_kept(common);
}

static void truncated(enum ibv_wr_opcode opcode)
{
	int file = memfd_create("shrinks", 0);
	struct ibv_mr *mr = offer(map_file(file, 0), SIZE);
	works(mr);
	OK(ftruncate(file, PAGE));
	OK(reach(opcode, mr, 0, PAGE));
	CHECK(reach(opcode, mr, 0, SIZE) != IBV_WC_SUCCESS);
}

CASE(a_truncated_file_fails_a_read)
{
	truncated(IBV_WR_RDMA_READ);
}

CASE(a_truncated_file_fails_a_write)
{
	truncated(IBV_WR_RDMA_WRITE);
}
