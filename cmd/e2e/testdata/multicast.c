/* Multicast, through verbs and through RDMA-CM. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "features.h"

static struct end member(struct end e, union ibv_gid gid)
{
	e = datagram_end(e);
	OK(ibv_attach_mcast(e.qp, &gid, 0));
	for (int i = 0; i < 4; i++)
		OK(post_recv(&e, 0, span(&e, 0, GRH)));
	return e;
}

static void hears(struct end *e, uint32_t immediate)
{
	struct ibv_wc wc = next_completion(e);
	EQUAL(wc.status, IBV_WC_SUCCESS);
	EQUAL(wc.imm_data, immediate);
}

CASE(each_member_gets_one_copy)
{
	union ibv_gid first = group(1), second = group(2);
	struct end a = open_end("vb0", 1), b = open_end("vb1", 1), sender = datagram_end(a);
	struct end near = member(a, first), far = member(b, first), leaver = member(b, first), other = member(b, second);
	OK(ibv_attach_mcast(far.qp, &first, 0));
	send_to_group(&sender, first, 1);
	hears(&near, 1);
	hears(&far, 1);
	hears(&leaver, 1);
	OK(memcmp(b.buffer + GRH - 4, first.raw + 12, 4));

	OK(ibv_detach_mcast(leaver.qp, &first, 0));
	OK(ibv_attach_mcast(leaver.qp, &second, 0));
	send_to_group(&sender, first, 2);
	send_to_group(&sender, second, 3);
	hears(&near, 2);
	hears(&far, 2);
	hears(&leaver, 3);
	hears(&other, 3);
}

CASE(mistakes_in_attaching)
{
	union ibv_gid gid = group(1), unicast;
	struct end a = open_end("vb0", 1), ud = datagram_end(a);
	OK(ibv_query_gid(a.context, PORT, GID_INDEX, &unicast));
	EQUAL(ibv_attach_mcast(a.qp, &gid, 0), EINVAL);
	EQUAL(ibv_attach_mcast(ud.qp, &unicast, 0), EINVAL);
	EQUAL(ibv_detach_mcast(ud.qp, &gid, 0), EINVAL);
	OK(ibv_attach_mcast(ud.qp, &gid, 0));
	EQUAL(ibv_destroy_qp(ud.qp), EBUSY);
	OK(ibv_detach_mcast(ud.qp, &gid, 0));
	OK(ibv_destroy_qp(ud.qp));
}

static struct sockaddr *address(const char *text)
{
	struct sockaddr_in *in = CHECK(calloc(1, sizeof(*in)));
	*in = (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text) };
	return (struct sockaddr *)in;
}

CASE(joining_and_leaving)
{
	struct rdma_event_channel *channel = CHECK(rdma_create_event_channel());
	struct rdma_cm_id *id, *reliable;
	struct rdma_cm_event *event;
	OK(rdma_create_id(channel, &id, NULL, RDMA_PS_UDP));
	REFUSED(rdma_join_multicast(id, address("239.1.1.1"), NULL) < 0, EINVAL);
	OK(rdma_bind_addr(id, address("127.0.0.2")));
	REFUSED(rdma_join_multicast(id, address("127.0.0.1"), NULL) < 0, EINVAL);
	OK(rdma_create_id(channel, &reliable, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(reliable, address("127.0.0.2")));
	REFUSED(rdma_join_multicast(reliable, address("239.1.1.1"), NULL) < 0, EINVAL);

	/* Leaving takes back an event that has not been read. */
	OK(rdma_join_multicast(id, address("239.1.1.1"), NULL));
	OK(rdma_join_multicast(id, address("239.1.1.2"), &id));
	OK(rdma_leave_multicast(id, address("239.1.1.1")));
	OK(rdma_get_cm_event(channel, &event));
	EQUAL(event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
	CHECK(event->param.ud.private_data == &id);
	EQUAL(event->param.ud.qp_num, 0xffffff);
	EQUAL(event->param.ud.qkey, RDMA_UDP_QKEY);
	EQUAL(event->param.ud.ah_attr.grh.sgid_index, GID_INDEX);
	union ibv_gid gid = group(2);
	OK(memcmp(&event->param.ud.ah_attr.grh.dgid, &gid, sizeof(gid)));
	OK(rdma_ack_cm_event(event));
	CHECK(!readable(channel->fd));
	OK(rdma_leave_multicast(id, address("239.1.1.2")));
	OK(rdma_destroy_id(id));
}
