/* Which pages --pin moves, and that nothing is lost on the way. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "pages.h"

CASE(only_whole_pages_move_and_they_come_back)
{
	char *pages = filled(SIZE, 1);
	struct ibv_mr *mr = offer(pages + 10, SIZE - 20);
	CHECK(all_are(pages, SIZE, 1) && !is_moved(pages) && is_moved(pages + PAGE) && is_moved(pages + SIZE - PAGE - 1) && !is_moved(pages + SIZE - PAGE));
	works(mr);
	peer_writes(mr, 0, SIZE - 20, 2);
	OK(ibv_dereg_mr(mr));
	CHECK(!is_moved(pages + PAGE) && all_are(pages, 10, 1) && all_are(pages + 10, SIZE - 20, 2) && all_are(pages + SIZE - 10, 10, 1));
}

CASE(overlapping_regions_agree_in_any_order)
{
	enum { SPACE = 16 * PAGE, REGIONS = 12 };
	char *pages = filled(SPACE, 1), *copy = filled(SPACE, 1);
	struct ibv_mr *mrs[REGIONS] = { 0 };
	unsigned seed = 1;
	for (int step = 0; step < 1500; step++) {
		struct ibv_mr **mr = &mrs[rand_r(&seed) % REGIONS];
		size_t unit = rand_r(&seed) % 3 ? PAGE : 512, start = rand_r(&seed) % (SPACE / unit), length = 1 + rand_r(&seed) % (SPACE / unit - start);
		if (*mr && rand_r(&seed) % 2) {
			works(*mr);
			memset(copy + ((char *)(*mr)->addr - pages), *(char *)(*mr)->addr, (*mr)->length);
		} else if (*mr) {
			OK(ibv_dereg_mr(*mr));
			*mr = NULL;
		} else {
			*mr = offer(pages + start * unit, length * unit);
		}
		OK(memcmp(pages, copy, SPACE));
	}
	for (int i = 0; i < REGIONS; i++)
		OK(mrs[i] ? ibv_dereg_mr(mrs[i]) : 0);
	for (int i = 0; i < SPACE; i += PAGE)
		CHECK(!is_moved(pages + i));
}

CASE(pages_stay_while_a_region_reaches_them_by_address)
{
	char *pages = filled(SIZE, 1);
	struct ibv_mr *small = offer(pages + PAGE, SMALL), *large = offer(pages, SIZE);
	CHECK(is_moved(pages) && !is_moved(pages + PAGE) && is_moved(pages + 2 * PAGE));
	struct ibv_mr *on_demand = CHECK(ibv_reg_mr(far.pd, pages, SIZE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	OK(ibv_dereg_mr(large) || ibv_dereg_mr(small));
	CHECK(is_moved(pages));
	works(on_demand);
	replace(pages + SIZE - PAGE, PAGE, 2);
	CHECK(peer_reads(on_demand, SIZE - PAGE, PAGE, 2));
	OK(ibv_dereg_mr(on_demand));
	CHECK(!is_moved(pages));
}

static void *register_stack(void *unused)
{
	char frame[SIZE];
	struct ibv_mr *mr = offer(frame, SIZE);
	works(mr);
#ifndef __SANITIZE_ADDRESS__ /* It keeps such frames elsewhere. */
	CHECK(!is_moved(frame + SIZE / 2));
#endif
	OK(ibv_dereg_mr(mr));
	return unused;
}

CASE(stacks_and_files_stay_where_they_are)
{
	pthread_t thread;
	register_stack(NULL);
	OK(pthread_create(&thread, NULL, register_stack, NULL) || pthread_join(thread, NULL));
	int file = fileno(CHECK(tmpfile()));
	OK(ftruncate(file, SIZE));
	char *pages = mmap(NULL, SIZE, READ_WRITE, MAP_PRIVATE, file, 0);
	works(offer(pages, SIZE));
	CHECK(!is_moved(pages));
}

CASE(the_heap_survives_realloc_and_free)
{
	for (size_t size = SIZE; size <= 64 * SIZE; size *= 8) {
		char *bytes = memset(CHECK(malloc(size)), 1, size);
		struct ibv_mr *mr = offer(bytes, size);
		CHECK(is_moved(bytes + PAGE));
		bytes = CHECK(realloc(bytes, 4 * size));
		CHECK(all_are(bytes, size, 1));
		free(bytes);
		OK(ibv_dereg_mr(mr));
	}
}

static long pinned_bytes(void)
{
	char path[32], name[64];
	struct stat status;
	for (int fd = 0; fd < 2048; fd++)
		if (snprintf(path, sizeof(path), "/proc/self/fd/%d", fd) && readlink(path, memset(name, 0, sizeof(name)), sizeof(name) - 1) > 0 &&
		    strstr(name, "verbena-pinned") && stat(path, &status) == 0)
			return status.st_blocks * 512;
	FAIL("%s", "there is no file");
}

CASE(a_sparse_region_stays_sparse_and_its_memory_is_freed)
{
	const size_t huge = 5ULL << 30;
	char *pages = mmap(NULL, huge, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	open_loop(&near, &far);
	CHECK(peer_reads(far.mr, 0, BUFFER, 0));
	long before = pinned_bytes();
	memset(pages + huge - PAGE, 1, PAGE);
	struct ibv_mr *mr = CHECK(ibv_reg_mr(far.pd, pages, huge, IBV_ACCESS_REMOTE_READ));
	CHECK(peer_reads(mr, huge - PAGE, PAGE, 1));
	EQUAL(pinned_bytes(), before + PAGE);
	OK(ibv_dereg_mr(mr));
	EQUAL(pinned_bytes(), before);
	CHECK(all_are(pages + huge - PAGE, PAGE, 1));
}

static atomic_bool stops;

static void *count_up(void *pages)
{
	for (long round = 0; !stops; round++)
		for (int i = 0; i < SIZE; i += PAGE)
			EQUAL((*(volatile long *)((char *)pages + i))++, round);
	return NULL;
}

CASE(no_write_of_another_thread_is_lost)
{
	char *pages = filled(SIZE, 0);
	pthread_t writer;
	OK(pthread_create(&writer, NULL, count_up, pages));
	for (int i = 0; i < 300; i++) {
		struct ibv_mr *mr = offer(pages, SIZE);
		EQUAL(is_moved(pages), !getenv("WITHOUT_USERFAULTFD"));
		OK(ibv_dereg_mr(mr));
	}
	stops = true;
	OK(pthread_join(writer, NULL));
	CHECK(!is_moved(pages));
}

CASE(a_child_pins_its_own_pages)
{
	char *pages = filled(SIZE, 1);
	struct ibv_mr *parents = offer(pages, SIZE);
	int status;
	if (fork() == 0) {
		CHECK(!is_moved(pages));
		struct ibv_mr *own = offer(pages, SIZE);
		memset(pages, 2, SIZE);
		CHECK(is_moved(pages));
		near.mr = CHECK(ibv_reg_mr(near.pd, near.buffer, BUFFER, ALL_ACCESS));
		CHECK(peer_reads(own, 0, SIZE, 2) && peer_reads(parents, 0, SIZE, 1));
		_exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0);
	works(parents);
}

CASE(closing_the_device_gives_all_back)
{
	char *pages = filled(SIZE, 1);
	offer(pages, SIZE);
	OK(close(far.channel->fd) || ibv_close_device(far.context));
	CHECK(!is_moved(pages) && all_are(pages, SIZE, 1));
}

CASE(kept_pages_outlive_the_driver)
{
	char *pages = filled(SIZE, 1);
	struct ibv_mr *mr = offer(pages, SIZE);
	replace(pages, SIZE, 2);
	for (int i = 0; i < 2; i++) {
		OK(system("verbena kill driver/roce"));
		CHECK(peer_reads(mr, 0, SIZE, 1));
	}
}
