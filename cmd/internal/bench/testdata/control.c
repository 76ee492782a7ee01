/* control ROW ADDRESS prints the microseconds that one call of the control path takes. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { ROUND_TRIPS = 20000, CALLS = 2000, CONNECTIONS = 300 };

static struct rdma_event_channel *active;
static struct rdma_cm_id *listener;
static struct ibv_pd *pd;
static struct ibv_qp_init_attr shape = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
static struct ibv_qp *qps[CALLS];
static int ends[2];

static void round_trip(int i)
{
	char frame[128] = { (char)i };
	MUST(write(ends[0], frame, sizeof(frame)) > 0 && read(ends[0], frame, sizeof(frame)) > 0);
}

static void start_echo(void)
{
	char frame[128];
	MUST(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	if (fork() == 0) {
		close(ends[0]);
		while (read(ends[1], frame, sizeof(frame)) > 0 && write(ends[1], frame, sizeof(frame)) > 0)
			;
		_exit(0);
	}
}

static void reg_mr(int i)
{
	static char pages[2][4096];
	MUST(ibv_reg_mr(pd, pages[i % 2], sizeof(pages[0]), IBV_ACCESS_LOCAL_WRITE));
}

static void create_qp(int i)
{
	MUST(qps[i] = ibv_create_qp(pd, &shape));
}

static void modify_qp(int i)
{
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	MUST(!ibv_modify_qp(qps[i], &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
}

static struct rdma_cm_id *next(struct rdma_event_channel *channel, enum rdma_cm_event_type wanted)
{
	for (struct rdma_cm_event *event;;) {
		MUST(!rdma_get_cm_event(channel, &event));
		struct rdma_cm_event copy = *event;
		rdma_ack_cm_event(event);
		if (copy.event == wanted)
			return copy.id;
		MUST(copy.event == RDMA_CM_EVENT_TIMEWAIT_EXIT);
	}
}

static void give_qp(struct rdma_cm_id *id, int end)
{
	static struct ibv_cq *cqs[2];
	struct ibv_qp_init_attr own = shape;
	MUST(cqs[end] || (cqs[end] = ibv_create_cq(id->verbs, 16, NULL, NULL, 0)));
	own.send_cq = own.recv_cq = cqs[end];
	MUST(!rdma_create_qp(id, NULL, &own));
}

/* One thread makes and ends a connection, taking each end in turn. */
static void connection(int i)
{
	struct rdma_cm_id *ids[2];
	(void)i;
	MUST(!rdma_create_id(active, &ids[0], NULL, RDMA_PS_TCP) && !rdma_resolve_addr(ids[0], NULL, rdma_get_local_addr(listener), 2000));
	MUST(!rdma_resolve_route(next(active, RDMA_CM_EVENT_ADDR_RESOLVED), 2000));
	give_qp(next(active, RDMA_CM_EVENT_ROUTE_RESOLVED), 0);
	MUST(!rdma_connect(ids[0], NULL));
	give_qp(ids[1] = next(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST), 1);
	MUST(!rdma_accept(ids[1], NULL));
	next(active, RDMA_CM_EVENT_ESTABLISHED);
	next(listener->channel, RDMA_CM_EVENT_ESTABLISHED);
	MUST(!rdma_disconnect(ids[0]));
	MUST(!rdma_disconnect(next(listener->channel, RDMA_CM_EVENT_DISCONNECTED)));
	next(active, RDMA_CM_EVENT_DISCONNECTED);
	for (int end = 0; end < 2; end++) {
		rdma_destroy_qp(ids[end]);
		MUST(!rdma_destroy_id(ids[end]));
	}
}

static void open_device(const char *address)
{
	struct sockaddr_in own = { .sin_family = AF_INET, .sin_addr = { inet_addr(address) } };
	MUST((active = rdma_create_event_channel()) && !rdma_create_id(rdma_create_event_channel(), &listener, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, (struct sockaddr *)&own) && !rdma_listen(listener, 1));
	MUST((pd = ibv_alloc_pd(listener->verbs)) && (shape.send_cq = shape.recv_cq = ibv_create_cq(listener->verbs, 16, NULL, NULL, 0)));
}

static double microseconds_each(void (*call)(int), int count)
{
	struct timespec from, to;
	clock_gettime(CLOCK_MONOTONIC, &from);
	for (int i = 0; i < count; i++)
		call(i);
	clock_gettime(CLOCK_MONOTONIC, &to);
	return ((double)(to.tv_sec - from.tv_sec) * 1e6 + (double)(to.tv_nsec - from.tv_nsec) / 1e3) / count;
}

static double measure(const char *row, const char *address)
{
	if (!strcmp(row, "round_trip")) {
		start_echo();
		return microseconds_each(round_trip, ROUND_TRIPS);
	}
	open_device(address);
	if (!strcmp(row, "reg_mr"))
		return microseconds_each(reg_mr, CALLS);
	if (!strcmp(row, "connection"))
		return microseconds_each(connection, CONNECTIONS);
	double creating = microseconds_each(create_qp, CALLS);
	return strcmp(row, "modify_qp") ? creating : microseconds_each(modify_qp, CALLS);
}

int main(int argc, char **argv)
{
	MUST(argc == 3);
	printf("%.2f\n", measure(argv[1], argv[2]));
	return 0;
}
