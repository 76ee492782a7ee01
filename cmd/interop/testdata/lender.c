/*
 * Usage: lender -p PORT -s|-c ADDRESS
 *
 * The server lends a memory window. The client writes and reads through it,
 * gives it back with a SEND with invalidate, and is then refused. Both take
 * their receives from a shared queue.
 */
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                              \
	({                                                                            \
		__auto_type checked = (condition);                                    \
		if (!checked) {                                                       \
			fprintf(stderr, "line %d: %s: %m\n", __LINE__, #condition);   \
			exit(1);                                                      \
		}                                                                     \
		checked;                                                              \
	})

enum { SIZE = 4099, REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

static struct {
	struct offer {
		uint64_t address, key;
	} offer;
	char pattern[SIZE], lent[SIZE], inbox[SIZE];
} memory;
static struct rdma_cm_id *id;
static struct ibv_mr *mr;

static struct ibv_sge span(void *start, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)start, length, mr->lkey };
}

static struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	while (ibv_poll_cq(cq, 1, &wc) == 0)
		;
	return wc;
}

static enum ibv_wc_status work(struct ibv_send_wr wr, struct ibv_sge payload)
{
	struct ibv_send_wr *refused;
	wr.sg_list = &payload;
	wr.num_sge = payload.length > 0;
	CHECK(!ibv_post_send(id->qp, &wr, &refused));
	return next_completion(id->send_cq).status;
}

static void prepare(void)
{
	struct ibv_srq *srq = CHECK(ibv_create_srq(id->pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } }));
	struct ibv_qp_init_attr init = { .srq = srq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = { 4, 4, 1, 1, 0 } };
	CHECK(!rdma_create_qp(id, id->pd, &init));
	mr = CHECK(ibv_reg_mr(id->pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND));
	struct ibv_sge inbox = span(memory.inbox, SIZE);
	struct ibv_recv_wr wr = { .sg_list = &inbox, .num_sge = 1 }, *refused;
	CHECK(!ibv_post_srq_recv(srq, &wr, &refused));
}

static void serve(struct rdma_cm_id *listener)
{
	struct rdma_cm_event *event;
	CHECK(!rdma_listen(listener, 1) && !rdma_get_request(listener, &id));
	prepare();
	CHECK(!rdma_accept(id, NULL));
	struct ibv_mw *mw = CHECK(ibv_alloc_mw(id->pd, IBV_MW_TYPE_2));
	memory.offer = (struct offer){ (uintptr_t)memory.lent, ibv_inc_rkey(mw->rkey) };
	struct ibv_send_wr bind = { .opcode = IBV_WR_BIND_MW, .bind_mw = { mw, memory.offer.key, { mr, memory.offer.address, SIZE, REMOTE } } };
	CHECK(work(bind, span(NULL, 0)) == IBV_WC_SUCCESS);
	CHECK(work((struct ibv_send_wr){ .opcode = IBV_WR_SEND }, span(&memory.offer, sizeof(memory.offer))) == IBV_WC_SUCCESS);

	struct ibv_wc wc = next_completion(id->recv_cq);
	/* Soft-RoCE passes on the kernel's own flag, which is the bit below the library's. */
	CHECK(wc.status == IBV_WC_SUCCESS && wc.wc_flags & (IBV_WC_WITH_INV | IBV_WC_WITH_INV >> 1) && wc.invalidated_rkey == memory.offer.key);
	CHECK(!rdma_get_cm_event(id->channel, &event) && event->event == RDMA_CM_EVENT_DISCONNECTED);
	CHECK(!memcmp(memory.lent, memory.pattern, SIZE) && !memcmp(memory.inbox, memory.pattern, SIZE));
}

static void borrow(void)
{
	prepare();
	CHECK(!rdma_connect(id, NULL));
	CHECK(next_completion(id->recv_cq).status == IBV_WC_SUCCESS);
	memcpy(&memory.offer, memory.inbox, sizeof(memory.offer));
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { memory.offer.address, memory.offer.key } }, read = write;
	read.opcode = IBV_WR_RDMA_READ;
	CHECK(work(write, span(memory.pattern, SIZE)) == IBV_WC_SUCCESS);
	CHECK(work(read, span(memory.lent, SIZE)) == IBV_WC_SUCCESS);
	CHECK(work((struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = memory.offer.key }, span(memory.lent, SIZE)) == IBV_WC_SUCCESS);
	CHECK(work(write, span(memory.inbox, 8)) == IBV_WC_REM_ACCESS_ERR);
	puts("lent and given back");
}

int main(int argc, char **argv)
{
	CHECK(argc == 5);
	bool serves = strcmp(argv[3], "-s") == 0;
	struct rdma_addrinfo hints = { .ai_flags = RAI_NUMERICHOST | (serves ? RAI_PASSIVE : 0), .ai_port_space = RDMA_PS_TCP }, *address;
	CHECK(!rdma_getaddrinfo(argv[4], argv[2], &hints, &address) && !rdma_create_ep(&id, address, NULL, NULL));
	for (int i = 0; i < SIZE; i++)
		memory.pattern[i] = (char)(i % 251);
	if (serves)
		serve(id);
	else
		borrow();
	return 0;
}
