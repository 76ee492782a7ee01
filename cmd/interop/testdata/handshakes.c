/*
 * Takes connections to this host through seeded calls, wrong ones included, and
 * prints each call with the events that follow it at both ends.
 *
 * Usage: handshakes OWN_ADDRESS SEEDS [EXPECTED]. EXPECTED has a digit for each
 * call: how many events another host saw, which this one then waits for.
 */
#include "chance.h"

enum { CALLS = 8, FIRST_PORT = 24000, CLOSED_PORT = 23999 };
enum side { ACTIVE, PASSIVE, SIDES };

static struct sockaddr_in address = { .sin_family = AF_INET };
static struct rdma_event_channel *channels[SIDES], *aside;
static struct rdma_cm_id *ids[SIDES];
static char private_data[256], seen[SIDES][1024];
static const char *expected;
/* Linux goes on repeating a REQ or a REP that its own sender rejects, and rdma_destroy_id waits a minute for that. */
static bool awaits_answer[SIDES];

static struct rdma_cm_event *next_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event;
	NEED(poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, PATIENT_MS) == 1 && !rdma_get_cm_event(channel, &event));
	return event;
}

static struct rdma_cm_id *resolved(struct rdma_event_channel *channel, enum rdma_port_space space, int port)
{
	struct rdma_cm_id *id;
	address.sin_port = htons((uint16_t)port);
	NEED(!rdma_create_id(channel, &id, NULL, space) && !rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, PATIENT_MS));
	NEED(!rdma_ack_cm_event(next_event(channel)) && !rdma_resolve_route(id, PATIENT_MS) && !rdma_ack_cm_event(next_event(channel)));
	return id;
}

/* The CM takes a second connection with one queue pair number for a stale one. */
static struct rdma_conn_param parameters(int length)
{
	static uint32_t qpn = 1000;
	return (struct rdma_conn_param){ .private_data = private_data, .private_data_len = (uint8_t)length, .qp_num = ++qpn };
}

/* A request that is refused passes behind every message before it, there and back. */
static void let_messages_pass(void)
{
	struct rdma_cm_id *id = resolved(aside, RDMA_PS_UDP, CLOSED_PORT);
	struct rdma_conn_param none = parameters(0);
	NEED(!rdma_connect(id, &none) && !rdma_ack_cm_event(next_event(aside)) && !rdma_destroy_id(id));
}

/* note returns how many events it has noted. The end of timewait comes by a timer, and is left out. */
static int note(enum side side)
{
	struct rdma_cm_event *e = next_event(channels[side]);
	const struct rdma_conn_param *p = &e->param.conn;
	char *to = strchr(seen[side], 0);
	int counts = e->event != RDMA_CM_EVENT_TIMEWAIT_EXIT;
	if (counts) {
		awaits_answer[side] = false;
		to += sprintf(to, "; %s %s status %d private %d of %d", side == ACTIVE ? "active" : "passive", rdma_event_str(e->event) + strlen("RDMA_CM_EVENT_"),
			      e->status, p->private_data ? (int)strnlen(p->private_data, p->private_data_len) : 0, p->private_data_len);
		if (e->id->ps == RDMA_PS_TCP)
			sprintf(to, " reads %d %d retries %d %d flow %d shared %d", p->responder_resources, p->initiator_depth, p->retry_count, p->rnr_retry_count,
				p->flow_control, p->srq);
	}
	if (e->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		ids[PASSIVE] = e->id;
	rdma_ack_cm_event(e);
	return counts;
}

static void print_events(void)
{
	struct pollfd both[] = { { .fd = channels[ACTIVE]->fd, .events = POLLIN }, { .fd = channels[PASSIVE]->fd, .events = POLLIN } };
	int due = expected && *expected ? *expected++ - '0' : 0;
	seen[ACTIVE][0] = seen[PASSIVE][0] = 0;
	let_messages_pass();
	let_messages_pass();
	while (poll(both, SIDES, due > 0 ? PATIENT_MS / 4 : 0) > 0)
		due -= note(both[ACTIVE].revents ? ACTIVE : PASSIVE);
	if (due)
		expected = NULL; /* The hosts differ, so the later digits belong to other calls. */
	printf("%s%s\n", seen[ACTIVE], seen[PASSIVE]);
}

static struct rdma_conn_param some_parameters(int most)
{
	struct rdma_conn_param p = parameters(MOSTLY(below(20), most, most + 1, 255));
	p.responder_resources = (uint8_t)below(3);
	p.initiator_depth = (uint8_t)below(3);
	p.retry_count = (uint8_t)below(10);
	p.rnr_retry_count = (uint8_t)below(10);
	p.flow_control = (uint8_t)below(2);
	p.srq = (uint8_t)below(2);
	return p;
}

enum call { CONNECT, ACCEPT, ESTABLISH, DISCONNECT, REJECT, NOTIFY, QP_ATTR, LISTEN, DESTROY, KINDS };

static void make_call(enum call call, enum side side, bool datagram)
{
	static const char *const names[] = { "connect", "accept", "establish", "disconnect", "reject", "notify", "init_qp_attr", "listen", "destroy_id" };
	struct rdma_conn_param p = some_parameters(call == CONNECT ? (datagram ? 180 : 56) : datagram ? 136 : call == REJECT ? 148 : 196);
	struct ibv_qp_attr attr = { .qp_state = (enum ibv_qp_state)ONE_OF(IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS) };
	struct rdma_cm_id *id = ids[side];
	int result = 0, mask = 0;
	if (!id || (awaits_answer[side] && (call == ACCEPT || call == ESTABLISH || call == REJECT)))
		return;
	printf("%s %s %d", side == ACTIVE ? "active" : "passive", names[call], call == QP_ATTR ? (int)attr.qp_state : p.private_data_len);
	switch (call) {
	case CONNECT:
		result = rdma_connect(id, &p);
		break;
	case ACCEPT:
		result = rdma_accept(id, &p);
		break;
	case ESTABLISH:
		result = rdma_establish(id);
		break;
	case DISCONNECT:
		result = rdma_disconnect(id);
		break;
	case REJECT:
		result = rdma_reject(id, private_data, p.private_data_len);
		break;
	case NOTIFY:
		result = rdma_notify(id, IBV_EVENT_COMM_EST);
		break;
	case QP_ATTR:
		result = rdma_init_qp_attr(id, &attr, &mask);
		break;
	case LISTEN:
		result = rdma_listen(id, 1);
		break;
	default:
		result = rdma_destroy_id(id);
		ids[side] = NULL;
	}
	printf(" = %s", outcome_of(result ? errno : 0));
	awaits_answer[side] = call != DESTROY && (awaits_answer[side] || (!result && call <= ACCEPT && !datagram));
	if (mask)
		printf(" mask %#x", mask);
	print_events();
}

static void run_sequence(int seed)
{
	static const struct { enum call call; enum side side; } usual[] = {
		{ CONNECT, ACTIVE }, { ACCEPT, PASSIVE }, { ESTABLISH, ACTIVE }, { DISCONNECT, ACTIVE }, { DISCONNECT, PASSIVE },
	};
	struct rdma_cm_id *listener;
	srandom((unsigned)seed);
	enum rdma_port_space space = below(4) ? RDMA_PS_TCP : RDMA_PS_UDP;
	printf("seed %d space %#x\n", seed, space);
	ids[ACTIVE] = resolved(channels[ACTIVE], space, FIRST_PORT + seed);
	NEED(!rdma_create_id(channels[PASSIVE], &listener, NULL, space) && !rdma_bind_addr(listener, (struct sockaddr *)&address));
	NEED(!below(16) || !rdma_listen(listener, 1));
	for (size_t n = 0, step = 0; n < CALLS; n++) {
		if (step < COUNT(usual) && (step == 0 || below(3))) {
			make_call(usual[step].call, usual[step].side, space == RDMA_PS_UDP);
			step++;
		} else {
			enum side side = (enum side)below(SIDES);
			make_call((enum call)below(KINDS), side, space == RDMA_PS_UDP);
		}
	}
	make_call(DESTROY, PASSIVE, false);
	make_call(DESTROY, ACTIVE, false);
	NEED(!rdma_destroy_id(listener));
}

/* A listener with room for one unread request gets two for datagrams. */
static void overflow_backlog(void)
{
	struct rdma_cm_id *listener, *first = resolved(channels[ACTIVE], RDMA_PS_UDP, FIRST_PORT), *second = resolved(aside, RDMA_PS_UDP, FIRST_PORT);
	struct rdma_conn_param none = parameters(0);
	NEED(!rdma_create_id(channels[PASSIVE], &listener, NULL, RDMA_PS_UDP) && !rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
	NEED(!rdma_connect(first, &none) && poll(&(struct pollfd){ .fd = channels[PASSIVE]->fd, .events = POLLIN }, 1, PATIENT_MS) == 1 && !rdma_connect(second, &none));
	struct rdma_cm_event *e = next_event(aside);
	printf("seed none\nover the backlog: %s status %d\n", rdma_event_str(e->event), e->status);
}

int main(int argc, char **argv)
{
	NEED(argc >= 3);
	address.sin_addr.s_addr = inet_addr(argv[1]);
	expected = argv[3];
	setlinebuf(stdout);
	memset(private_data, 'p', sizeof(private_data));
	NEED((channels[ACTIVE] = rdma_create_event_channel()) && (channels[PASSIVE] = rdma_create_event_channel()) && (aside = rdma_create_event_channel()));
	for (int seed = 1; seed <= atoi(argv[2]); seed++)
		run_sequence(seed);
	overflow_backlog();
	return 0;
}
