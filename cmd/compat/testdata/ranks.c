/* An MPI program that checks every result: collectives, messages and one-sided access. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 1 << 18, ADDITIONS = 50 };

static int rank, ranks;
static int mine[MOST], theirs[MOST];

static void expect(const char *what, int index, int got, int want)
{
	if (got == want)
		return;
	fprintf(stderr, "rank %d: %s: element %d is %d, not %d\n", rank, what, index, got, want);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static int value(int of, int index)
{
	return of * 1000003 + index;
}

static void fill(void)
{
	for (int i = 0; i < MOST; i++) {
		mine[i] = value(rank, i);
		theirs[i] = -1;
	}
}

static void reduce(int count)
{
	fill();
	MPI_Allreduce(mine, theirs, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		expect("allreduce", i, theirs[i], value(ranks * (ranks - 1) / 2, ranks * i));
}

static void pass_round(int count)
{
	int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
	fill();
	MPI_Sendrecv(mine, count, MPI_INT, right, count, theirs, count, MPI_INT, left, count, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++)
		expect("sendrecv", i, theirs[i], value(left, i));
}

static void exchange(void)
{
	int each = MOST / ranks;
	fill();
	MPI_Alltoall(mine, each, MPI_INT, theirs, each, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < each * ranks; i++)
		expect("alltoall", i, theirs[i], value(i / each, rank * each + i % each));
}

static void reach(void)
{
	int right = (rank + 1) % ranks, left = (rank + ranks - 1) % ranks, one = 1, before;
	MPI_Win window;
	fill();
	MPI_Win_create(theirs, sizeof(theirs), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(mine, MOST, MPI_INT, right, 0, MOST, MPI_INT, window);
	MPI_Win_fence(0, window);
	for (int i = 0; i < MOST; i++)
		expect("put", i, theirs[i], value(left, i));
	MPI_Get(mine, MOST, MPI_INT, left, 0, MOST, MPI_INT, window);
	MPI_Win_fence(0, window);
	for (int i = 0; i < MOST; i++)
		expect("get", i, mine[i], value((left + ranks - 1) % ranks, i));
	MPI_Win_fence(0, window);
	for (int i = 0; i < ADDITIONS; i++)
		MPI_Fetch_and_op(&one, &before, MPI_INT, 0, 0, MPI_SUM, window);
	MPI_Win_fence(0, window);
	if (rank == 0)
		expect("fetch and add", 0, theirs[0], value(left, ranks * ADDITIONS));
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int count = 1; count <= MOST; count *= 8) {
		reduce(count);
		pass_round(count);
	}
	exchange();
	reach();
	printf("rank %d of %d is right\n", rank, ranks);
	return MPI_Finalize();
}
