/*
 * Loads a stack with many of something, and prints figures. The first device
 * is the requester and the last the responder.
 *
 *   crowd write|read PAIRS BYTES SECONDS   GB/s of all the pairs together
 *   crowd pings COUNT                      the median and the 99th percentile of a round trip, in ms
 *   crowd pause REGIONS                    the median pause after a kill of the driver, in ms
 *   crowd costs COUNT                      for each operation, the µs that one of COUNT takes
 *   crowd registers BYTES COUNT            the µs that it takes to register and deregister so much
 *   crowd contexts                         how many devices can be opened, and the errno after that
 */
#include <rdma/rdma_cma.h>
#include <time.h>

#define OWN_MAIN
#include "../../testdata/ids.h"

/* perftest's timeout: eight of them take half a second. */
enum { TIMEOUT = 14, OUTSTANDING = 2, MOST_ENTRIES = 65536 };

static struct end a, b;

static double now(void)
{
	struct timespec t;
	OK(clock_gettime(CLOCK_MONOTONIC, &t));
	return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

static struct end open_side(struct ibv_device *device, size_t bytes)
{
	struct end e = { .context = CHECK(ibv_open_device(device)), .buffer = map_pages(bytes, PROT_READ | PROT_WRITE) };
	e.pd = CHECK(ibv_alloc_pd(e.context));
	e.cq = CHECK(ibv_create_cq(e.context, MOST_ENTRIES, NULL, NULL, 0));
	e.mr = CHECK(ibv_reg_mr(e.pd, e.buffer, bytes, ALL_ACCESS));
	return e;
}

static void open_sides(size_t bytes)
{
	int count;
	struct ibv_device **list = CHECK(ibv_get_device_list(&count));
	a = open_side(list[0], bytes);
	b = open_side(list[count - 1], bytes);
}

static struct ibv_qp *small_qp(struct end *e, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = { .send_cq = e->cq, .recv_cq = e->cq, .srq = srq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = { 15, 1, 1, 1, 0 } };
	return CHECK(ibv_create_qp(e->pd, &init));
}

static void bring_up(struct end *e, const struct end *peer)
{
	struct ibv_port_attr port;
	OK(ibv_query_port(peer->context, PORT, &port));
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = attr_for(state, peer);
		attr.path_mtu = port.active_mtu;
		attr.timeout = TIMEOUT;
		attr.max_rd_atomic = attr.max_dest_rd_atomic = 16;
		attr.ah_attr.dlid = port.lid;
		attr.ah_attr.is_global = !port.lid;
		OK(ibv_modify_qp(e->qp, &attr, mask_for(state)));
	}
}

static struct ibv_qp *new_pair(void)
{
	a.qp = small_qp(&a, NULL);
	b.qp = small_qp(&b, NULL);
	bring_up(&a, &b);
	bring_up(&b, &a);
	return a.qp;
}

static void start(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t bytes)
{
	struct ibv_sge local = span(&a, 0, bytes);
	struct ibv_send_wr wr = { .wr_id = (uintptr_t)qp, .sg_list = &local, .num_sge = 1, .opcode = opcode, .wr.rdma = { (uintptr_t)b.buffer, b.mr->rkey } }, *refused;
	OK(ibv_post_send(qp, &wr, &refused));
}

static void transfer(enum ibv_wr_opcode opcode, int pairs, uint32_t bytes, double seconds)
{
	struct ibv_qp **qps = CHECK(calloc((size_t)pairs, sizeof(*qps)));
	int depth = pairs == 1 ? 15 : OUTSTANDING;
	double done = 0;
	open_sides(bytes);
	for (uint32_t i = 0; i < bytes; i++)
		(opcode == IBV_WR_RDMA_READ ? b : a).buffer[i] = (char)(i + i / 4096);
	for (int i = 0; i < pairs; i++)
		qps[i] = new_pair();
	puts("busy");
	double began = now();
	for (int i = 0; i < pairs * depth; i++)
		start(qps[i % pairs], opcode, bytes);
	for (int left = pairs * depth; left > 0; done += bytes) {
		struct ibv_wc wc = next_completion(&a);
		EQUAL(wc.status, IBV_WC_SUCCESS);
		if (now() < began + seconds)
			start((struct ibv_qp *)(uintptr_t)wc.wr_id, opcode, bytes);
		else
			left--;
	}
	printf("%.4f\n", done / (now() - began) / 1e9);
	OK(memcmp(a.buffer, b.buffer, bytes));
}

static int ascending(const void *x, const void *y)
{
	return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

/* time_each prints the median and the 99th percentile of a WRITE that follows a command, if there is one. */
static void time_each(int count, const char *command)
{
	double *times = CHECK(calloc((size_t)count, sizeof(*times)));
	struct ibv_qp *qp = new_pair();
	for (int i = 0; i < count; i++) {
		usleep(1000);
		double began = now();
		OK(command ? system(command) : 0);
		start(qp, IBV_WR_RDMA_WRITE, SMALL);
		COMPLETES(&a, IBV_WC_SUCCESS);
		times[i] = 1e3 * (now() - began);
	}
	qsort(times, (size_t)count, sizeof(*times), ascending);
	printf("%.4f %.4f\n", times[count / 2], times[count * 99 / 100]);
}

/* The regions must still work afterwards. */
static void pause_with(int regions)
{
	enum { KILLS = 9, SAMPLED = 1000 };
	struct ibv_mr **mrs = CHECK(calloc((size_t)regions + 1, sizeof(*mrs)));
	open_sides(BUFFER);
	for (int i = 0; i < regions; i++)
		mrs[i] = CHECK(ibv_reg_mr(b.pd, b.buffer, BUFFER, ALL_ACCESS));
	time_each(KILLS, "verbena kill driver/roce >/dev/null");
	for (int i = 0; i < regions; i += 1 + regions / SAMPLED) {
		b.mr = mrs[i];
		start(a.qp, IBV_WR_RDMA_WRITE, SMALL);
		COMPLETES(&a, IBV_WC_SUCCESS);
	}
}

#define TIME(name, ...)                                              \
	do {                                                         \
		double began = now();                                \
		for (int i = 0; i < count; i++) {                    \
			__VA_ARGS__;                                 \
		}                                                    \
		printf(name " %.1f\n", 1e6 * (now() - began) / count); \
	} while (0)

static void verb_costs(int count, void **objects)
{
	struct ibv_srq *srq = CHECK(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } }));
	struct ibv_comp_channel *channel = CHECK(ibv_create_comp_channel(a.context));
	struct ibv_qp_attr failed = { .qp_state = IBV_QPS_ERR };
	struct ibv_qp *peer = new_pair();
	struct ibv_ah_attr address = attr_for(IBV_QPS_RTR, &b).ah_attr;
	TIME("reg_mr", objects[i] = CHECK(ibv_reg_mr(a.pd, a.buffer, BUFFER, 0)));
	TIME("dereg_mr", OK(ibv_dereg_mr(objects[i])));
	TIME("create_ah", objects[i] = CHECK(ibv_create_ah(a.pd, &address)));
	TIME("destroy_ah", OK(ibv_destroy_ah(objects[i])));
	TIME("create_qp", objects[i] = small_qp(&a, srq));
	TIME("modify_qp", a.qp = objects[i]; bring_up(&a, &b); OK(ibv_modify_qp(a.qp, &failed, IBV_QP_STATE)));
	TIME("destroy_qp_with_unread_event", OK(ibv_destroy_qp(objects[i])));
	TIME("create_cq", objects[i] = CHECK(ibv_create_cq(a.context, 1, NULL, channel, 0)));
	for (int i = 0; i < count; i++) {
		struct end e = { .pd = a.pd, .cq = objects[i] };
		e.qp = small_qp(&e, NULL);
		OK(ibv_req_notify_cq(e.cq, 0) || move(&e, IBV_QPS_INIT, &b) || post_recv(&e, 0, span(&a, 0, SMALL)));
		OK(ibv_modify_qp(e.qp, &failed, IBV_QP_STATE) || ibv_destroy_qp(e.qp));
	}
	TIME("destroy_cq_with_unread_event", OK(ibv_destroy_cq(objects[i])));
	OK(ibv_destroy_qp(peer));
}

static void id_costs(int count, void **objects)
{
	struct rdma_event_channel *channel = new_channel(), *other = new_channel();
	TIME("listen", objects[i] = new_listener(channel));
	TIME("destroy_listener", OK(rdma_destroy_id(objects[i])));
	TIME("resolve_addr", objects[i] = resolving(channel, 1));
	TIME("migrate_id_with_unread_event", OK(rdma_migrate_id(objects[count - 1 - i], other)));
	TIME("create_and_destroy_channel", rdma_destroy_event_channel(new_channel()));
	TIME("destroy_id_with_unread_event", OK(rdma_destroy_id(objects[i])));
}

static void register_often(size_t bytes, int count)
{
	char *buffer = memset(map_pages(bytes, PROT_READ | PROT_WRITE), 1, bytes);
	open_sides(BUFFER);
	TIME("", OK(ibv_dereg_mr(CHECK(ibv_reg_mr(a.pd, buffer, bytes, ALL_ACCESS)))));
}

static void open_contexts(void)
{
	struct ibv_device *device = *CHECK(ibv_get_device_list(NULL));
	int count = 0;
	open_sides(BUFFER);
	struct ibv_qp *qp = new_pair();
	while (ibv_open_device(device))
		count++;
	printf("%d %s\n", count, strerrorname_np(errno));
	while (ibv_create_comp_channel(a.context))
		;
	EQUAL(errno, EMFILE);
	REFUSED(!rdma_create_event_channel(), EMFILE);
	OK(system("verbena kill driver/roce >/dev/null"));
	start(qp, IBV_WR_RDMA_WRITE, SMALL);
	COMPLETES(&a, IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	int count = argc > 2 ? atoi(argv[2]) : 0;
	setlinebuf(stdout);
	if (argc == 5) {
		transfer(strcmp(argv[1], "read") ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, count, (uint32_t)atoi(argv[3]), atof(argv[4]));
	} else if (argc == 4) {
		register_often((size_t)count, atoi(argv[3]));
	} else if (!strcmp(argv[1], "pings")) {
		open_sides(BUFFER);
		time_each(count, NULL);
	} else if (!strcmp(argv[1], "pause")) {
		pause_with(count);
	} else if (!strcmp(argv[1], "costs")) {
		void **objects = CHECK(calloc((size_t)count, sizeof(*objects)));
		open_sides(BUFFER);
		verb_costs(count, objects);
		id_costs(count, objects);
	} else {
		open_contexts();
	}
	return 0;
}
