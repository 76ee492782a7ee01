/*
 * Posts seeded work requests between two queue pairs of one device, each with
 * at most one mistake, and prints a line for each: the completions, the states
 * and a digest of the memory. Usage: transfers SEED COUNT
 */
#include <time.h>

#include "chance.h"

enum { ROOM = 8192, GRH = 40, QKEY = 0x1234, MARK = 0x4B52414D, TESTED = 1, MARKER = 2 };
enum { REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC, ALL = IBV_ACCESS_LOCAL_WRITE | REMOTE };

enum mistake { NONE, LKEY, LOCAL_BOUNDS, LOCAL_RIGHTS, LOCAL_DOMAIN, RKEY, BOUNDS, RIGHTS, DOMAIN, QP_RIGHTS, NO_RECEIVE, SHORT_RECEIVE, RECEIVE_KEY, RECEIVE_RIGHTS, MISTAKES };
static const char *const mistakes[] = {
	"none", "lkey", "local-bounds", "local-rights", "local-domain", "rkey", "bounds", "rights", "domain", "qp-rights",
	"no-receive", "short-receive", "receive-key", "receive-rights",
};
static const char *const opcodes[] = { "write", "write-imm", "send", "send-imm", "read", "compare-swap", "fetch-add" };

/* Each end has its memory as a good region, one with no rights, and one in another domain. */
static struct end {
	_Alignas(8) unsigned char memory[ROOM];
	struct ibv_mr *good, *bare, *foreign;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
} sender, receiver;

static struct ibv_pd *pd;
static struct ibv_ah_attr own = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = 1, .hop_limit = 1 } };
static struct ibv_ah *ah;

static void open_end(struct end *e, struct ibv_pd *other)
{
	NEED(e->cq = ibv_create_cq(pd->context, 8, NULL, NULL, 0));
	NEED((e->good = ibv_reg_mr(pd, e->memory, ROOM, ALL)) && (e->foreign = ibv_reg_mr(other, e->memory, ROOM, ALL)));
	NEED(e->bare = ibv_reg_mr(pd, e->memory, ROOM, 0));
}

static void create_qp(struct end *e, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = { .send_cq = e->cq, .recv_cq = e->cq, .qp_type = type, .sq_sig_all = 1, .cap = { 4, 4, 2, 2, 64 } };
	NEED(e->qp = ibv_create_qp(pd, &init));
	for (size_t i = 0; i < ROOM; i++)
		e->memory[i] = (unsigned char)(e == &sender ? i * 7 + 1 : 0);
}

static void connect_qp(struct ibv_qp *qp, const struct ibv_qp *peer, unsigned rights)
{
	int rc = qp->qp_type == IBV_QPT_RC ? ~0 : 0, connected = qp->qp_type == IBV_QPT_UD ? 0 : ~0;
	struct ibv_qp_attr a = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY, .qp_access_flags = rights, .ah_attr = own, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num, .max_rd_atomic = 1, .max_dest_rd_atomic = 1, .min_rnr_timer = 1, .timeout = 20, .retry_cnt = 6,
	};
	NEED(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY)));
	a.qp_state = IBV_QPS_RTR;
	NEED(!ibv_modify_qp(qp, &a, IBV_QP_STATE | (connected & (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)) |
					    (rc & (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER))));
	a.qp_state = IBV_QPS_RTS;
	NEED(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | (rc & (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC))));
}

static void give_up_after(time_t began)
{
	NEED(time(NULL) - began < PATIENT_MS / 1000);
	usleep(50);
}

static struct ibv_wc next_completion(struct end *e)
{
	struct ibv_wc wc;
	for (time_t began = time(NULL); ibv_poll_cq(e->cq, 1, &wc) == 0;)
		give_up_after(began);
	return wc;
}

static int state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr a;
	NEED(!ibv_query_qp(qp, &a, IBV_QP_STATE, &(struct ibv_qp_init_attr){ 0 }));
	return a.qp_state;
}

static void await_failure(struct ibv_qp *qp)
{
	for (time_t began = time(NULL); state_of(qp) == IBV_QPS_RTS;)
		give_up_after(began);
}

static void post_receive(uint64_t id, struct ibv_sge buffer)
{
	struct ibv_recv_wr wr = { .wr_id = id, .sg_list = &buffer, .num_sge = 1 }, *refused;
	NEED(!ibv_post_recv(receiver.qp, &wr, &refused));
}

static struct ibv_wc perform(struct ibv_send_wr wr)
{
	struct ibv_send_wr *refused;
	if (sender.qp->qp_type == IBV_QPT_UD)
		wr.wr.ud = (typeof(wr.wr.ud)){ ah, receiver.qp->qp_num, QKEY };
	NEED(!ibv_post_send(sender.qp, &wr, &refused));
	return next_completion(&sender);
}

/* A datagram's routing header has fields that differ from one packet to the next. */
static unsigned digest(const struct end *e)
{
	unsigned sum = 0;
	for (size_t i = e->qp->qp_type == IBV_QPT_UD ? GRH : 0; i < ROOM; i++)
		sum = sum * 31 + e->memory[i];
	return sum;
}

static void print_receive(const struct ibv_wc *wc)
{
	printf(", receive %d", wc->status);
	if (!wc->status)
		printf(" opcode %d bytes %u flags %#x immediate %u", wc->opcode, wc->byte_len, wc->wc_flags, wc->wc_flags & IBV_WC_WITH_IMM ? wc->imm_data : 0);
}

/* A second message follows the first, so once it has arrived the first has had all its effects. */
static void await_arrival(void)
{
	post_receive(MARKER, (struct ibv_sge){ (uintptr_t)receiver.memory, GRH, receiver.good->lkey });
	perform((struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = MARK });
	struct ibv_wc wc;
	while (wc = next_completion(&receiver), wc.status || !(wc.wc_flags & IBV_WC_WITH_IMM) || wc.imm_data != MARK) {
		print_receive(&wc);
		if (wc.status) {
			await_failure(receiver.qp);
			return;
		}
	}
}

static bool applies(enum mistake m, enum ibv_qp_type type, enum ibv_wr_opcode op)
{
	bool sends = op == IBV_WR_SEND || op == IBV_WR_SEND_WITH_IMM;
	switch (m) {
	case LOCAL_RIGHTS:
		return op >= IBV_WR_RDMA_READ;
	case RKEY ... QP_RIGHTS:
		return !sends;
	case NO_RECEIVE:
		return type == IBV_QPT_RC && (sends || op == IBV_WR_RDMA_WRITE_WITH_IMM);
	case SHORT_RECEIVE ... RECEIVE_RIGHTS:
		return sends;
	default:
		return true;
	}
}

static void transfer(void)
{
	enum ibv_qp_type type = (enum ibv_qp_type)ONE_OF(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
	enum ibv_wr_opcode op = (enum ibv_wr_opcode)(type == IBV_QPT_RC ? below(7) : type == IBV_QPT_UC ? below(4) : 2 + below(2));
	enum mistake m;
	do
		m = below(4) ? (enum mistake)below(MISTAKES) : NONE;
	while (!applies(m, type, op));
	uint32_t length = (uint32_t)(op > IBV_WR_RDMA_READ ? 8 : ONE_OF(1, 33, 1024, type == IBV_QPT_UD ? 200 : 3000, m == NONE ? 0 : 64));
	uint32_t split = op > IBV_WR_RDMA_READ || m != NONE ? length : (uint32_t)below(length + 1), header = type == IBV_QPT_UD ? GRH : 0;
	printf("%s %s %u %s:", type == IBV_QPT_RC ? "RC" : type == IBV_QPT_UC ? "UC" : "UD", opcodes[op], length, mistakes[m]);

	create_qp(&sender, type);
	create_qp(&receiver, type);
	connect_qp(sender.qp, receiver.qp, 0);
	connect_qp(receiver.qp, sender.qp, m == QP_RIGHTS ? 0 : REMOTE);
	uintptr_t here = (uintptr_t)sender.memory + (m == LOCAL_BOUNDS ? ROOM : 8), there = (uintptr_t)receiver.memory + (m == BOUNDS ? ROOM : 8);
	uint32_t lkey = (m == LOCAL_RIGHTS ? sender.bare : m == LOCAL_DOMAIN ? sender.foreign : sender.good)->lkey ^ (m == LKEY);
	uint32_t rkey = (m == RIGHTS ? receiver.bare->lkey : m == DOMAIN ? receiver.foreign->rkey : receiver.good->rkey) ^ (m == RKEY);
	if (m != NO_RECEIVE)
		post_receive(TESTED, (struct ibv_sge){ (uintptr_t)receiver.memory, header + length - (m == SHORT_RECEIVE),
						       (m == RECEIVE_RIGHTS ? receiver.bare : receiver.good)->lkey ^ (m == RECEIVE_KEY) });

	struct ibv_sge list[] = { { here, split, lkey }, { here + split + 16, length - split, lkey } };
	struct ibv_send_wr wr = { .opcode = op, .sg_list = list, .num_sge = split < length ? 2 : 1, .imm_data = 7, .wr.rdma = { there, rkey } };
	if (op > IBV_WR_RDMA_READ)
		wr.wr.atomic = (typeof(wr.wr.atomic)){ there, (uint64_t)below(2), 5, rkey };
	if (m == NONE && op < IBV_WR_RDMA_READ && length <= 64 && below(2))
		wr.send_flags = IBV_SEND_INLINE;
	struct ibv_wc wc = perform(wr);
	printf(" send %d", wc.status);
	if (!wc.status) {
		printf(" opcode %d", wc.opcode);
		await_arrival();
	} else if (await_failure(sender.qp), wc.status >= IBV_WC_REM_INV_REQ_ERR && wc.status <= IBV_WC_REM_OP_ERR) {
		await_failure(receiver.qp);
		wc = next_completion(&receiver);
		print_receive(&wc);
	}
	printf(", states %d %d", state_of(sender.qp), state_of(receiver.qp));
	/* What a failed request leaves in memory is not defined. */
	if (m == NONE)
		printf(", memory %x %x", digest(&sender), digest(&receiver));
	puts("");
	NEED(!ibv_destroy_qp(sender.qp) && !ibv_destroy_qp(receiver.qp));
	while (ibv_poll_cq(sender.cq, 1, &wc) + ibv_poll_cq(receiver.cq, 1, &wc))
		;
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *other;
	NEED(argc == 3 && devices && *devices && (context = ibv_open_device(*devices)) && !ibv_query_gid(context, 1, 1, &own.grh.dgid));
	NEED((pd = ibv_alloc_pd(context)) && (other = ibv_alloc_pd(context)) && (ah = ibv_create_ah(pd, &own)));
	open_end(&sender, other);
	open_end(&receiver, other);
	srandom((unsigned)atoi(argv[1]));
	puts("begin");
	for (int count = atoi(argv[2]); count > 0; count--)
		transfer();
	return 0;
}
