/* A peer that is not there is reported when its address is resolved, and not by later work. */
#include "ids.h"

enum { SHORT_MS = 20 };

static struct end a, b;

static void open_unconnected(void)
{
	a = open_end("vb0", DEPTH);
	b = open_end("vb1", DEPTH);
	OK(move(&a, IBV_QPS_INIT, &b));
}

static void set_link(const char *state)
{
	char line[64];
	snprintf(line, sizeof(line), "verbena link %s vb1/port/1", state);
	OK(system(line));
}

CASE(absent_peer)
{
	open_unconnected();
	struct ibv_qp_attr attr = attr_for(IBV_QPS_RTR, &b);
	attr.ah_attr.grh.dgid.raw[15] = 99;
	EQUAL(ibv_modify_qp(a.qp, &attr, mask_for(IBV_QPS_RTR)), ETIMEDOUT);
	EQUAL(state_of(&a), IBV_QPS_INIT);
	REFUSED(!ibv_create_ah(a.pd, &attr.ah_attr), ETIMEDOUT);
}

CASE(peer_of_another_family)
{
	open_unconnected();
	struct ibv_qp_attr attr = attr_for(IBV_QPS_RTR, &b);
	attr.ah_attr.grh.sgid_index = 0;
	EQUAL(ibv_modify_qp(a.qp, &attr, mask_for(IBV_QPS_RTR)), EINVAL);
	REFUSED(!ibv_create_ah(a.pd, &attr.ah_attr), EINVAL);
}

CASE(peer_whose_link_is_down)
{
	open_unconnected();
	set_link("down");
	EQUAL(move(&a, IBV_QPS_RTR, &b), ETIMEDOUT);

	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel);
	struct sockaddr_in address = vb1_address(1);
	struct rdma_cm_event *event;
	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, SHORT_MS));
	OK(rdma_get_cm_event(channel, &event));
	EQUAL(event->event, RDMA_CM_EVENT_ADDR_ERROR);
	EQUAL(event->status, -ETIMEDOUT);
	OK(rdma_ack_cm_event(event));

	/* A resolution waits for its peer, and one whose id has gone says nothing. */
	OK(rdma_destroy_id(resolving(channel, 1)));
	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, RESOLVE_MS));
	REFUSED(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, RESOLVE_MS), EINVAL);
	set_link("up");
	CHECK(take(channel, RDMA_CM_EVENT_ADDR_RESOLVED) == id);
	OK(move(&a, IBV_QPS_RTR, &b));
}
