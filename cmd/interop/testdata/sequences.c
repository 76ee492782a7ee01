/*
 * Makes seeded sequences of verbs and RDMA-CM calls, wrong ones included, and
 * prints each with its outcome, so that two hosts can be compared. Each sequence
 * has a process of its own. Usage: sequences OWN_ADDRESS FIRST_SEED SEEDS CALLS
 */
#include <sys/mman.h>
#include <sys/wait.h>

#include "chance.h"

enum { SLOTS = 2, PAGE = 4096, HUGE = 1 << 30, FIRST_PORT = 20000, UNUSED_GID = 3 };

static struct ibv_context *context;
static union ibv_gid own_gid;
static in_addr_t own_address;
static char *pages;
static int first_port;

static struct ibv_pd *pds[SLOTS];
static struct ibv_cq *cqs[SLOTS];
static struct ibv_mr *mrs[SLOTS];
static struct ibv_srq *srqs[SLOTS];
static struct ibv_qp *qps[SLOTS];
static struct ibv_ah *ahs[SLOTS];
static struct ibv_mw *mws[SLOTS];
static struct rdma_cm_id *ids[2 * SLOTS];
static struct rdma_event_channel *channel;

/* Each step makes one call if the objects for it exist, and returns how many it made. */
#define SAY(error, format, ...) ({ int outcome = (error); printf(format " = %s\n", ##__VA_ARGS__, outcome_of(outcome)); 1; })
#define MAKE(slot, call, ...) SAY(((slot) = (call)) ? 0 : errno, __VA_ARGS__)
#define DESTROY(slot, call) ({ int error = call(slot); if (!error) (slot) = NULL; SAY(error, #call); })
#define CM(call, ...) SAY((call) ? errno : 0, __VA_ARGS__)

static int step_pd(int i)
{
	return pds[i] ? DESTROY(pds[i], ibv_dealloc_pd) : MAKE(pds[i], ibv_alloc_pd(context), "alloc_pd");
}

static int step_cq(int i)
{
	int entries = MOSTLY(16, 0, -1, 1, HUGE), vector = MOSTLY(0, -1, HUGE);
	if (!cqs[i])
		return MAKE(cqs[i], ibv_create_cq(context, entries, NULL, NULL, vector), "create_cq %d %d", entries, vector);
	return below(2) ? DESTROY(cqs[i], ibv_destroy_cq) : SAY(ibv_resize_cq(cqs[i], entries), "resize_cq %d", entries);
}

/* Of the pages, the first two are writable, the third is read-only and the fourth is not mapped. */
static int step_mr(int i)
{
	struct ibv_pd *pd = pds[below(SLOTS)];
	int offset = MOSTLY(0, 8, 2 * PAGE, 3 * PAGE), length = MOSTLY(PAGE, 0, 1, 3 * PAGE, 4 * PAGE);
	int access = below(64) | MOSTLY(0, 1 << 12, IBV_ACCESS_RELAXED_ORDERING);
	if (mrs[i])
		return DESTROY(mrs[i], ibv_dereg_mr);
	return pd ? MAKE(mrs[i], ibv_reg_mr(pd, pages + offset, (size_t)length, (unsigned)access), "reg_mr %d %d %#x", offset, length, access) : 0;
}

static int step_mw(int i)
{
	struct ibv_pd *pd = pds[below(SLOTS)];
	int type = MOSTLY(1 + below(2), 0, 3);
	if (mws[i])
		return DESTROY(mws[i], ibv_dealloc_mw);
	return pd ? MAKE(mws[i], ibv_alloc_mw(pd, (enum ibv_mw_type)type), "alloc_mw %d", type) : 0;
}

static int step_srq(int i)
{
	struct ibv_pd *pd = pds[below(SLOTS)];
	struct ibv_srq_init_attr init = { .attr = { (uint32_t)MOSTLY(15, 0, HUGE), (uint32_t)MOSTLY(1, 0, HUGE), 0 } };
	struct ibv_srq_attr asked = init.attr;
	if (!srqs[i])
		return pd ? MAKE(srqs[i], ibv_create_srq(pd, &init), "create_srq %u %u", asked.max_wr, asked.max_sge) : 0;
	if (below(2))
		return DESTROY(srqs[i], ibv_destroy_srq);
	int limit = MOSTLY(1, 0, HUGE);
	return SAY(ibv_modify_srq(srqs[i], &(struct ibv_srq_attr){ .srq_limit = (uint32_t)limit }, IBV_SRQ_LIMIT), "modify_srq %d", limit);
}

static struct ibv_ah_attr some_address(void)
{
	struct ibv_ah_attr a = { .is_global = (uint8_t)MOSTLY(1, 0), .port_num = (uint8_t)MOSTLY(1, 0, 2), .grh = { .dgid = own_gid } };
	a.grh.sgid_index = (uint8_t)MOSTLY(1, 0, UNUSED_GID);
	return a;
}

static int step_ah(int i)
{
	struct ibv_pd *pd = pds[below(SLOTS)];
	struct ibv_ah_attr a = some_address();
	if (ahs[i])
		return DESTROY(ahs[i], ibv_destroy_ah);
	return pd ? MAKE(ahs[i], ibv_create_ah(pd, &a), "create_ah global %d port %d gid %d", a.is_global, a.port_num, a.grh.sgid_index) : 0;
}

static int step_qp(int i)
{
	struct ibv_pd *pd = pds[below(SLOTS)];
	struct ibv_qp_init_attr init = { .send_cq = cqs[below(SLOTS)] };
	init.recv_cq = cqs[below(SLOTS)];
	init.srq = srqs[below(SLOTS)];
	init.qp_type = (enum ibv_qp_type)ONE_OF(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
	init.cap.max_send_wr = (uint32_t)MOSTLY(8, 0, HUGE);
	init.cap.max_recv_wr = (uint32_t)MOSTLY(8, 0, HUGE);
	init.cap.max_send_sge = (uint32_t)MOSTLY(1, 0, HUGE);
	init.cap.max_inline_data = (uint32_t)MOSTLY(0, 64, HUGE);
	struct ibv_qp_cap c = init.cap;
	if (qps[i])
		return below(4) ? 0 : DESTROY(qps[i], ibv_destroy_qp);
	if (!pd || !init.send_cq || !init.recv_cq)
		return 0;
	return MAKE(qps[i], ibv_create_qp(pd, &init), "create_qp type %d shared %d %u %u %u %u", init.qp_type, !!init.srq, c.max_send_wr, c.max_recv_wr,
		    c.max_send_sge, c.max_inline_data);
}

static int usual_mask(enum ibv_qp_type type, int from, int to)
{
	int rc = type == IBV_QPT_RC ? ~0 : 0, connected = type == IBV_QPT_UD ? 0 : ~0;
	if (to == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	if (to == IBV_QPS_RTR)
		return (connected & (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)) | (rc & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	if (to == IBV_QPS_RTS && from == IBV_QPS_RTR)
		return IBV_QP_SQ_PSN | (rc & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
	return 0;
}

static int step_modify(int i)
{
	struct ibv_qp *qp = qps[i];
	if (!qp)
		return 0;
	int from = qp->state, to = MOSTLY(from < IBV_QPS_RTS ? from + 1 : ONE_OF(0, 3, 6), 0, 1, 2, 3, 6, 9);
	int mask = (IBV_QP_STATE | usual_mask(qp->qp_type, from, to)) ^
		   MOSTLY(0, IBV_QP_ACCESS_FLAGS, IBV_QP_PKEY_INDEX, IBV_QP_PORT, IBV_QP_QKEY, IBV_QP_AV, IBV_QP_PATH_MTU, IBV_QP_TIMEOUT, IBV_QP_RQ_PSN,
			  IBV_QP_MIN_RNR_TIMER, IBV_QP_SQ_PSN, IBV_QP_CAP, IBV_QP_DEST_QPN);
	struct ibv_qp_attr a = { .qp_state = (enum ibv_qp_state)to, .ah_attr = some_address(), .dest_qp_num = 9, .max_dest_rd_atomic = 1 };
	a.port_num = (uint8_t)MOSTLY(1, 0, 2);
	/* MTU code 0 is left out: Soft-RoCE takes it, and the specification does not. */
	a.path_mtu = (enum ibv_mtu)MOSTLY(IBV_MTU_1024, IBV_MTU_256, 6);
	a.timeout = (uint8_t)MOSTLY(14, 0, 31, 32);
	a.max_rd_atomic = (uint8_t)MOSTLY(1, 0, 255);
	return SAY(ibv_modify_qp(qp, &a, mask), "modify_qp type %d state %d to %d mask %#x port %d mtu %d timeout %d reads %d, global %d port %d gid %d", qp->qp_type,
		   from, to, mask, a.port_num, a.path_mtu, a.timeout, a.max_rd_atomic, a.ah_attr.is_global, a.ah_attr.port_num, a.ah_attr.grh.sgid_index);
}

static int step_query(int i)
{
	struct ibv_qp_attr a;
	struct ibv_qp_init_attr init;
	struct ibv_port_attr port;
	int number = ONE_OF(0, 1, 2);
	if (!qps[i])
		return below(4) ? 0 : SAY(ibv_query_port(context, (uint8_t)number, &port), "query_port %d", number);
	return SAY(ibv_query_qp(qps[i], &a, IBV_QP_STATE, &init), "query_qp: state %d", a.qp_state);
}

static int step_id(int i)
{
	int space = MOSTLY(RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_UDP, RDMA_PS_IB, 7);
	if (!ids[i])
		return CM(rdma_create_id(channel, &ids[i], NULL, (enum rdma_port_space)space), "create_id %d space %#x", i, space);
	if (below(4))
		return 0;
	struct rdma_cm_id *id = ids[i];
	ids[i] = NULL;
	return CM(rdma_destroy_id(id), "destroy_id %d", i);
}

/* Where is 0 for the wildcard, 1 for the device's address, and 2 for one that the host lacks. */
static struct sockaddr_in address_at(int where, int port)
{
	in_addr_t addresses[] = { INADDR_ANY, own_address, inet_addr("203.0.113.9") };
	return (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = port ? htons((uint16_t)(first_port + port)) : 0, .sin_addr.s_addr = addresses[where] };
}

static void await_event(void)
{
	struct rdma_cm_event *event;
	NEED(poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, PATIENT_MS) == 1 && !rdma_get_cm_event(channel, &event));
	printf("event = %s %d\n", rdma_event_str(event->event), event->status);
	rdma_ack_cm_event(event);
}

static int step_address(int i)
{
	int where = ONE_OF(0, 1, 1, 2), port = below(3), error;
	struct sockaddr_in address = address_at(where, port), own = address_at(1, 3);
	if (!ids[i])
		return 0;
	switch (below(4)) {
	case 0:
		return CM(rdma_bind_addr(ids[i], (struct sockaddr *)&address), "bind %d to %d port %d", i, where, port);
	case 1:
		return CM(rdma_listen(ids[i], port), "listen %d backlog %d", i, port);
	case 2:
		error = rdma_resolve_addr(ids[i], port ? (struct sockaddr *)&address : NULL, (struct sockaddr *)&own, PATIENT_MS) ? errno : 0;
		SAY(error, "resolve_addr %d from %d port %d", i, port ? where : -1, port);
		break;
	default:
		/* The library itself needs a device here. */
		if (!ids[i]->verbs)
			return 0;
		error = rdma_resolve_route(ids[i], port * PATIENT_MS) ? errno : 0;
		SAY(error, "resolve_route %d timeout %d", i, port * PATIENT_MS);
	}
	if (!error)
		await_event();
	return 1;
}

static int step_option(int i)
{
	static const int sizes[] = { 1, 4, 4, 1, 4 };
	int name = below(COUNT(sizes)), level = MOSTLY(RDMA_OPTION_ID, 7), size = MOSTLY(sizes[name], 1, 2, 4), value = below(2);
	if (!ids[i])
		return 0;
	return CM(rdma_set_option(ids[i], level, name, &value, (size_t)size), "set_option %d level %d name %d size %d value %d", i, level, name, size, value);
}

/* No id here has a connection, so each of these is a mistake. */
static int step_unconnected(int i)
{
	struct ibv_qp_attr a = { .qp_state = (enum ibv_qp_state)ONE_OF(IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS) };
	int state = a.qp_state, mask;
	if (!ids[i] || !ids[i]->verbs)
		return 0;
	switch (below(5)) {
	case 0:
		return CM(rdma_accept(ids[i], &(struct rdma_conn_param){ .qp_num = 9 }), "accept %d", i);
	case 1:
		return CM(rdma_reject(ids[i], NULL, 0), "reject %d", i);
	case 2:
		return CM(rdma_disconnect(ids[i]), "disconnect %d", i);
	case 3:
		return CM(rdma_notify(ids[i], IBV_EVENT_COMM_EST), "notify %d", i);
	default:
		return CM(rdma_init_qp_attr(ids[i], &a, &mask), "init_qp_attr %d state %d", i, state);
	}
}

static void run_sequence(int seed, int calls)
{
	static int (*const verbs[])(int) = { step_pd, step_cq, step_mr, step_mw, step_srq, step_ah, step_qp, step_qp, step_query, step_modify, step_modify, step_modify };
	static int (*const cm[])(int) = { step_id, step_address, step_address, step_address, step_option, step_unconnected };
	struct ibv_device **devices = ibv_get_device_list(NULL);
	NEED(devices && *devices && (context = ibv_open_device(*devices)) && !ibv_query_gid(context, 1, 1, &own_gid));
	NEED(channel = rdma_create_event_channel());
	pages = mmap(NULL, 5 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	/* Asking for a place of its own keeps later mappings out of the hole. */
	pages = mremap(pages, 5 * PAGE, 5 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)(1UL << 36));
	NEED(pages != MAP_FAILED && !mprotect(pages + 2 * PAGE, PAGE, PROT_READ) && !munmap(pages + 3 * PAGE, PAGE));
	first_port = FIRST_PORT + 4 * (seed % 1024);
	srandom((unsigned)seed);
	printf("seed %d\n", seed);
	for (int made = 0; made < calls;) {
		int (*step)(int) = seed % 2 ? cm[below(COUNT(cm))] : verbs[below(COUNT(verbs))];
		made += step(below(seed % 2 ? COUNT(ids) : SLOTS));
	}
}

int main(int argc, char **argv)
{
	NEED(argc == 5);
	own_address = inet_addr(argv[1]);
	for (int seed = atoi(argv[2]), status; seed < atoi(argv[2]) + atoi(argv[3]); seed++) {
		if (fork() == 0) {
			run_sequence(seed, atoi(argv[4]));
			exit(0);
		}
		NEED(wait(&status) > 0 && status == 0);
	}
	return 0;
}
