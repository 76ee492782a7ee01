/*
 * Prints how the host's one device answers questions about addresses, regions
 * and RDMA-CM, so that two hosts can be compared.
 * Usage: answers OWN PEER ABSENT UNROUTED
 */
#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define NEED(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { PAGE = 4096, RESOLVE_MS = 1500, PATIENT_MS = 60000 };

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct rdma_event_channel *channel;

static void answer(const char *question, const char *about, int error)
{
	printf("%s, %s: %s\n", question, about, strerror(error));
}

static struct sockaddr_in address_of(const char *text)
{
	return (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text) };
}

static union ibv_gid gid_of(const char *text)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, 0xff } };
	NEED(inet_pton(AF_INET, text, gid.raw + 12) == 1);
	return gid;
}

static void aim_at(const char *who, union ibv_gid gid)
{
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_UC };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .dest_qp_num = 99 };
	attr.ah_attr = (struct ibv_ah_attr){ .is_global = 1, .port_num = 1, .grh = { .dgid = gid, .sgid_index = 1, .hop_limit = 1 } };
	NEED(qp && !ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	answer("address handle", who, ibv_create_ah(pd, &attr.ah_attr) ? 0 : errno);
	attr.qp_state = IBV_QPS_RTR;
	int error = ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN);
	answer("RTR", who, error);
	if (!error && !ibv_query_qp(qp, &attr, IBV_QP_AV, &init))
		printf("hop limit, %s: %d\n", who, attr.ah_attr.grh.hop_limit);
}

static struct rdma_cm_id *next_event(const char *about)
{
	struct rdma_cm_event *event;
	NEED(!rdma_get_cm_event(channel, &event));
	struct rdma_cm_id *id = event->id;
	printf("event, %s: %s %d\n", about, rdma_event_str(event->event), event->status);
	rdma_ack_cm_event(event);
	return id;
}

static struct rdma_cm_id *resolve(const char *who, struct sockaddr_in address, int timeout)
{
	struct rdma_cm_id *id;
	NEED(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	int error = rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, timeout) ? errno : 0;
	answer("resolving", who, error);
	return error ? NULL : next_event(who);
}

static void fail_an_accept(struct sockaddr_in own)
{
	struct rdma_cm_id *listener;
	uint8_t timeout = 3;
	NEED(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	NEED(!rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof(timeout)));
	NEED(!rdma_bind_addr(listener, (struct sockaddr *)&own) && !rdma_listen(listener, 1));
	own.sin_port = rdma_get_src_port(listener);
	struct rdma_cm_id *client = resolve("the listener", own, PATIENT_MS);
	NEED(client && !rdma_resolve_route(client, PATIENT_MS) && next_event("route"));
	NEED(!rdma_connect(client, &(struct rdma_conn_param){ .qp_num = 99 }));

	struct rdma_cm_id *served = next_event("request");
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	int mask;
	NEED(!rdma_init_qp_attr(served, &attr, &mask));
	printf("ACK timeout, from the listener: %s\n", attr.timeout == timeout ? "yes" : "no");
	char too_long[200] = { 0 };
	struct rdma_conn_param param = { .qp_num = 98, .private_data = too_long, .private_data_len = sizeof(too_long) };
	answer("accept", "too much private data", rdma_accept(served, &param) ? errno : 0);
	next_event("after that");
}

/* The device's own interface is the one in which the bind succeeds. */
static void bind_link_local(union ibv_gid gid)
{
	struct sockaddr_in6 address = { .sin6_family = AF_INET6 };
	int working = 0;
	memcpy(&address.sin6_addr, &gid, sizeof(gid));
	for (struct if_nameindex *link = if_nameindex();; link++) {
		struct rdma_cm_id *id;
		NEED(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
		address.sin6_scope_id = link->if_index;
		int error = rdma_bind_addr(id, (struct sockaddr *)&address) ? errno : 0;
		working += !error && id->route.addr.src_sin6.sin6_scope_id == link->if_index;
		if (link->if_index <= 1)
			answer("binding a link-local address", link->if_index ? "on lo" : "with no scope id", error);
		if (!link->if_index)
			break;
	}
	printf("scope ids that bind: %d\n", working);
}

static void register_regions(void)
{
	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *closed = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const struct {
		const char *name;
		char *start;
		size_t length;
		unsigned access;
	} regions[] = {
		{ "zero-based", page, PAGE, IBV_ACCESS_ZERO_BASED }, { "empty", page + 8, 0, 0 }, { "empty at a page's start", page, 0, 0 },
		{ "unreadable", closed, PAGE, 0 }, { "unwritable", closed, PAGE, IBV_ACCESS_LOCAL_WRITE }, { "unmapped", (char *)PAGE, PAGE, 0 },
	};
	for (size_t i = 0; i < sizeof(regions) / sizeof(regions[0]); i++)
		answer("region", regions[i].name, (ibv_reg_mr)(pd, regions[i].start, regions[i].length, (int)regions[i].access) ? 0 : errno);
}

int main(int argc, char **argv)
{
	static const char *const names[] = { NULL, "itself", "its peer", "an absent host", "a host with no route" };
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	char path[PATH_MAX];
	union ibv_gid link_local;
	NEED(argc == 5 && devices && *devices && (context = ibv_open_device(*devices)));
	NEED((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 8, NULL, NULL, 0)) && (channel = rdma_create_event_channel()));

	for (int i = 1; i < argc; i++) {
		resolve(names[i], address_of(argv[i]), i == 2 ? PATIENT_MS : RESOLVE_MS);
		aim_at(names[i], gid_of(argv[i]));
	}
	NEED(!ibv_query_gid(context, 1, 0, &link_local));
	aim_at("another family", link_local);
	fail_an_accept(address_of(argv[1]));
	bind_link_local(link_local);
	register_regions();
	NEED(realpath((*devices)->ibdev_path, path));
	printf("sysfs: %.*s\n", (int)(strrchr(path, '/') - path), path);
	return 0;
}
