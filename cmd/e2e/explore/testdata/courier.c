/*
 * One thread carries four parcels from vb0 to vb1 over a queue pair that it
 * connects by hand, and builds both ends anew after any failure. `courier` is
 * meant to be correct. `courier BUG` has one bug, which only faults can show:
 *
 *   late-arm      after a failure, arms its CQ when the completion has already come
 *   unacked       leaves a completion event unacknowledged when a send fails
 *   no-timeout    polls for ever for a parcel whose send was refused
 *   leak          forgets a region when it gives up on a send
 *   freed         reads a freed parcel after a failure, which only a sanitizer sees
 *   hasty         posts two sends after a refused one, to a queue that holds one
 *   overflow      recurses without end when a region is refused
 *   third-strike  has room to note only two failures
 *   three-kinds   crashes once a region, a queue pair and a send have each failed
 *
 * `courier patient` and `courier restless` are correct too. After a failure they
 * wait for 3 s, in one sleep and in many.
 */
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PARCELS = 4, ATTEMPTS = 100, PATIENCE_MS = 1000 };
enum { NO_REGION = 1, NO_QP = 2, NO_SEND = 4 };

struct end {
	struct ibv_context *device;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	union ibv_gid gid;
	long *parcel;
};

static const char *planted = "";
static int failures, kinds_of_failure;
static int *volatile nowhere;

static bool bug(const char *name)
{
	return !strcmp(planted, name);
}

static __attribute__((noinline)) int ask_again(int times)
{
	volatile int frame[64] = { times };
	return times < 0 ? 0 : ask_again(times + 1) + frame[0];
}

static bool open_end(struct end *e, const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	for (int i = 0; list && list[i]; i++)
		if (!strcmp(ibv_get_device_name(list[i]), name))
			e->device = ibv_open_device(list[i]);
	if (list)
		ibv_free_device_list(list);
	if (!e->device || ibv_query_gid(e->device, 1, 1, &e->gid) || !(e->pd = ibv_alloc_pd(e->device)) ||
	    !(e->channel = ibv_create_comp_channel(e->device)) || !(e->cq = ibv_create_cq(e->device, 8, NULL, e->channel, 0)))
		return false;
	e->parcel = calloc(1, sizeof(long));
	if (!(e->mr = ibv_reg_mr(e->pd, e->parcel, sizeof(long), IBV_ACCESS_LOCAL_WRITE))) {
		kinds_of_failure |= NO_REGION;
		return bug("overflow") && ask_again(0);
	}
	e->qp = ibv_create_qp(e->pd, &(struct ibv_qp_init_attr){ .send_cq = e->cq, .recv_cq = e->cq, .cap = { 1, 2, 1, 1, 0 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 });
	kinds_of_failure |= e->qp ? 0 : NO_QP;
	return e->qp;
}

static void close_end(struct end *e)
{
	if (e->qp)
		ibv_destroy_qp(e->qp);
	if (e->mr)
		ibv_dereg_mr(e->mr);
	if (e->cq)
		ibv_destroy_cq(e->cq);
	if (e->channel)
		ibv_destroy_comp_channel(e->channel);
	if (e->pd)
		ibv_dealloc_pd(e->pd);
	if (e->device)
		ibv_close_device(e->device);
	free(e->parcel);
}

static bool aim(struct end *e, struct end *peer)
{
	struct ibv_qp_attr a = {
		.port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp->qp_num, .min_rnr_timer = 1, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh = { .dgid = peer->gid, .sgid_index = 1, .hop_limit = 1 } },
	};
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	for (a.qp_state = IBV_QPS_INIT; a.qp_state <= IBV_QPS_RTS; a.qp_state++)
		if (ibv_modify_qp(e->qp, &a, IBV_QP_STATE | masks[a.qp_state]))
			return false;
	return true;
}

/* completes waits for the event of an armed CQ, and takes its completion. */
static __attribute__((noinline)) bool completes(struct end *e, int patience_ms)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *cookie;
	if (poll(&(struct pollfd){ e->channel->fd, POLLIN, 0 }, 1, patience_ms) < 1 || ibv_get_cq_event(e->channel, &cq, &cookie))
		return false;
	bool succeeded = ibv_poll_cq(cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS;
	if (succeeded || !bug("unacked"))
		ibv_ack_cq_events(cq, 1);
	return succeeded;
}

static bool carry(struct end *from, struct end *to, long parcel)
{
	struct ibv_sge out = { (uintptr_t)from->parcel, sizeof(long), from->mr->lkey }, in = { (uintptr_t)to->parcel, sizeof(long), to->mr->lkey };
	struct ibv_send_wr *refused_send, send = { .sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND };
	struct ibv_recv_wr *refused_receive, receive = { .sg_list = &in, .num_sge = 1 };
	bool arms_late = failures && bug("late-arm");

	*from->parcel = parcel;
	if (ibv_req_notify_cq(from->cq, 0) || (!arms_late && ibv_req_notify_cq(to->cq, 0)) || ibv_post_recv(to->qp, &receive, &refused_receive))
		return false;
	if (ibv_post_send(from->qp, &send, &refused_send)) {
		for (int tries = 0; bug("hasty") && tries < 2; tries++)
			ibv_post_send(from->qp, &send, &refused_send);
		while (bug("no-timeout") && !ibv_poll_cq(to->cq, 1, &(struct ibv_wc){ 0 }))
			;
		return false;
	}
	if (!completes(from, PATIENCE_MS)) {
		kinds_of_failure |= NO_SEND;
		if (bug("leak"))
			from->mr = NULL;
		return false;
	}
	if (arms_late)
		ibv_req_notify_cq(to->cq, 0);
	return completes(to, arms_late ? -1 : PATIENCE_MS) && *to->parcel == parcel;
}

static __attribute__((noinline)) void note_failure(const long *parcel)
{
	failures++;
	if ((bug("third-strike") && failures == 3) || (bug("three-kinds") && kinds_of_failure == (NO_REGION | NO_QP | NO_SEND)))
		*nowhere = failures;
	if (bug("freed") && parcel)
		fprintf(stderr, "parcel %ld is lost\n", *parcel);
	for (int naps = bug("restless") ? 300 : 1; naps > 0; naps--)
		usleep(bug("patient") ? 3000000 : 10000);
}

int main(int argc, char **argv)
{
	planted = argc > 1 ? argv[1] : "";
	for (long carried = 0; failures < ATTEMPTS;) {
		struct end from = { 0 }, to = { 0 };
		if (open_end(&from, "vb0") && open_end(&to, "vb1") && aim(&from, &to) && aim(&to, &from))
			while (carried < PARCELS && carry(&from, &to, carried + 1))
				carried++;
		long *volatile parcel = from.parcel;
		close_end(&from);
		close_end(&to);
		if (carried == PARCELS)
			return 0;
		note_failure(parcel);
	}
	return 1;
}
