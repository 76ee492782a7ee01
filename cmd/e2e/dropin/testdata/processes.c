/* Processes fork, lose their main thread and are killed, as on Linux. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "../../testdata/ids.h"

static struct end a, b;

static void child_passes(pid_t child)
{
	int status;
	EQUAL(waitpid(child, &status, 0), child);
	OK(status);
}

static void own_memory(struct end *e)
{
	e->buffer = map_pages(BUFFER, PROT_READ | PROT_WRITE);
	e->mr = CHECK(ibv_reg_mr(e->pd, e->buffer, BUFFER, ALL_ACCESS));
}

static void own_queues(struct end *e)
{
	e->channel = CHECK(ibv_create_comp_channel(e->context));
	e->cq = CHECK(ibv_create_cq(e->context, 2 * DEPTH, NULL, e->channel, 0));
	e->qp = create_qp(e->pd, e->cq);
	own_memory(e);
}

static void kill_driver(void)
{
	OK(system("verbena kill driver/roce >/dev/null"));
}

CASE(children_share_their_parents_context)
{
	pid_t children[4];
	open_loop(&a, &b);
	for (size_t i = 0; i < COUNT(children); i++) {
		if ((children[i] = i % 2 ? _Fork() : fork()) != 0)
			continue;
		own_queues(&a);
		own_queues(&b);
		connect_ends(&a, &b);
		for (int round = 0; round < 50; round++)
			exchange(&a, &b);
		_exit(0);
	}
	for (size_t i = 0; i < COUNT(children); i++) {
		exchange(&a, &b);
		child_passes(children[i]);
	}
	kill_driver();
	exchange(&a, &b);
}

/* The two have different bytes at one address, and one request has a piece of each. */
CASE(a_region_stays_the_memory_of_who_registered_it)
{
	open_loop(&a, &b);
	strcpy(a.buffer, "parent");
	pid_t child = fork();
	if (child == 0) {
		strcpy(a.buffer, "child");
		struct ibv_sge list[] = { span(&a, 0, 6), span(&a, 0, 6) };
		list[1].lkey = CHECK(ibv_reg_mr(a.pd, a.buffer, BUFFER, 0))->lkey;
		own_memory(&b);
		kill_driver();
		for (int count = 1; count <= 2; count++) {
			struct ibv_send_wr wr = { .sg_list = list, .num_sge = count, .opcode = IBV_WR_SEND }, *refused;
			OK(post_recv(&b, 0, span(&b, 0, LARGE)));
			OK(ibv_post_send(a.qp, &wr, &refused));
			COMPLETES(&b, IBV_WC_SUCCESS);
			OK(strcmp(b.buffer, count == 1 ? "parent" : "parentchild"));
		}
		_exit(0);
	}
	child_passes(child);
	OK(b.buffer[0]);
}

static void daemon_goes_on(bool parent_closes)
{
	int parent_lives[2], verdict[2];
	char byte;
	OK(pipe(verdict));
	pid_t parent = fork();
	if (parent == 0) {
		open_loop(&a, &b);
		OK(pipe(parent_lives));
		if (fork() != 0)
			_exit(parent_closes && (ibv_close_device(a.context) || ibv_close_device(b.context)));
		OK(close(parent_lives[1]));
		EQUAL(read(parent_lives[0], &byte, 1), 0);
		kill_driver();
		own_memory(&a);
		own_memory(&b);
		exchange(&a, &b);
		kill_driver();
		exchange(&a, &b);
		_exit(write(verdict[1], "y", 1) != 1);
	}
	OK(close(verdict[1]));
	child_passes(parent);
	EQUAL(read(verdict[0], &byte, 1), 1);
}

CASE(a_daemon_keeps_the_context_of_a_parent_that_exits)
{
	daemon_goes_on(false);
}

CASE(a_daemon_keeps_the_context_that_its_parent_closes)
{
	daemon_goes_on(true);
}

CASE(a_context_ends_at_once_with_its_last_close)
{
	open_loop(&a, &b);
	OK(system("true"));
	pid_t child = fork();
	if (child == 0)
		_exit(0);
	child_passes(child);
	OK(post_recv(&b, 0, span(&b, 0, SMALL)));
	struct ibv_cq *cq = b.cq;
	struct ibv_context *context = b.context;
	int (*poll_cq)(struct ibv_cq *, int, struct ibv_wc *) = context->ops.poll_cq;
	OK(close(b.channel->fd) || close(context->cmd_fd));
	struct ibv_wc wc;
	EQUAL(poll_cq(cq, 1, &wc), 1);
	EQUAL(wc.status, IBV_WC_WR_FLUSH_ERR);
}

static void *go_on(void *main_thread)
{
	OK(pthread_join(*(pthread_t *)main_thread, NULL));
	for (int opened_since = 0; opened_since < 2; opened_since++) {
		for (int round = 0; round < 100; round++)
			exchange(&a, &b);
		open_loop(&a, &b);
	}
	exit(0);
}

CASE(threads_go_on_after_the_main_one)
{
	static pthread_t main_thread, other;
	open_loop(&a, &b);
	main_thread = pthread_self();
	OK(pthread_create(&other, NULL, go_on, &main_thread));
	pthread_exit(NULL);
}

static void *wait_for_an_event(void *channel)
{
	struct rdma_cm_event *event;
	rdma_get_cm_event(channel, &event);
	FAIL("%s", "the wait has ended");
}

/* rping ends so, and its thread would exit with a failure. */
CASE(a_thread_goes_on_waiting_on_a_closed_channel)
{
	struct rdma_event_channel *channel = new_channel(), kept = *channel;
	pthread_t thread;
	OK(pthread_create(&thread, NULL, wait_for_an_event, &kept));
	usleep(200000);
	rdma_destroy_event_channel(channel);
	usleep(100000);
	OK(pthread_cancel(thread) || pthread_join(thread, NULL));
}

/*
 * A child that holds the context keeps the queue pair after its memory has
 * gone, which is otherwise a moment's race.
 */
static void dead_peer_is_silent(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct end *far = mmap(NULL, sizeof(*far), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct { struct target target; uint32_t qp; } *told = (void *)far;
	int ready[2], hold[2];
	char byte;
	a = open_end("vb0", 2 * DEPTH);
	OK(pipe(ready) || pipe(hold));
	pid_t server = fork();
	if (server == 0) {
		b = open_end("vb1", 2 * DEPTH);
		for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
			OK(move(&b, state, &a));
		OK(post_recv(&b, 0, span(&b, 0, BUFFER)));
		told->target = target_at(&b, 0);
		told->qp = b.qp->qp_num;
		OK(close(hold[1]));
		if (fork() != 0)
			EQUAL(write(ready[1], "", 1), 1);
		_exit(read(hold[0], &byte, 1) != 0);
	}
	EQUAL(read(ready[0], &byte, 1), 1);
	struct end peer = { .context = open_device("vb1"), .qp = &(struct ibv_qp){ .qp_num = told->qp } };
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = attr_for(state, &peer);
		attr.timeout = 12;
		OK(ibv_modify_qp(a.qp, &attr, mask_for(state)));
	}
	OK(kill(server, SIGKILL));
	EQUAL(waitpid(server, NULL, 0), server);
	OK(post(&a, opcode, span(&a, 0, length), told->target));
	COMPLETES(&a, IBV_WC_RETRY_EXC_ERR);
	OK(close(hold[1]));
}

CASE(a_killed_peer_looks_like_a_dead_host)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		dead_peer_is_silent(opcodes[i], SMALL);
		dead_peer_is_silent(opcodes[i], BUFFER);
	}
	dead_peer_is_silent(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	OK(rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){ .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC }));
	return id;
}

static void ask_to_connect(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(id, RESOLVE_MS));
	OK(rdma_connect(with_qp(take(channel, RDMA_CM_EVENT_ROUTE_RESOLVED)), NULL));
}

CASE(a_killed_peer_is_disconnected)
{
	struct rdma_event_channel *channel = new_channel();
	in_port_t port = rdma_get_src_port(new_listener(channel));
	pid_t client = fork();
	if (client == 0) {
		resolving(channel = new_channel(), port);
		ask_to_connect(channel);
		take(channel, RDMA_CM_EVENT_ESTABLISHED);
		pause();
	}
	OK(rdma_accept(with_qp(take(channel, RDMA_CM_EVENT_CONNECT_REQUEST)), NULL));
	take(channel, RDMA_CM_EVENT_ESTABLISHED);
	OK(kill(client, SIGKILL));
	take(channel, RDMA_CM_EVENT_DISCONNECTED);
}

static void connects_from_itself(const char *text)
{
	struct rdma_event_channel *server = new_channel(), *client = new_channel();
	struct rdma_cm_id *listener = new_id(server);
	struct sockaddr_in6 six = { .sin6_family = AF_INET6 };
	struct sockaddr_in four = { .sin_family = AF_INET };
	bool is_four = inet_pton(AF_INET, text, &four.sin_addr);
	CHECK(is_four || inet_pton(AF_INET6, text, &six.sin6_addr));
	struct sockaddr *address = is_four ? (struct sockaddr *)&four : (struct sockaddr *)&six;

	OK(rdma_bind_addr(listener, address) || rdma_listen(listener, 1));
	four.sin_port = six.sin6_port = rdma_get_src_port(listener);
	OK(rdma_resolve_addr(new_id(client), NULL, address, RESOLVE_MS));
	ask_to_connect(client);
	struct rdma_cm_id *served = with_qp(take(server, RDMA_CM_EVENT_CONNECT_REQUEST));
	OK(rdma_accept(served, NULL));
	struct rdma_cm_id *id = take(client, RDMA_CM_EVENT_ESTABLISHED);
	if (is_four)
		EQUAL(served->route.addr.dst_sin.sin_addr.s_addr, four.sin_addr.s_addr);
	else
		CHECK(IN6_IS_ADDR_LOOPBACK(&served->route.addr.dst_sin6.sin6_addr));

	a = (struct end){ .qp = id->qp, .cq = id->send_cq };
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED }, *refused;
	OK(ibv_post_send(a.qp, &wr, &refused));
	COMPLETES(&a, IBV_WC_SUCCESS);
}

CASE(loopback_is_reached_from_itself)
{
	connects_from_itself("127.0.0.1");
	connects_from_itself("::1");
}

CASE(a_device_that_returns_is_a_new_one)
{
	struct rdma_event_channel *channel = new_channel();
	for (int life = 0, last = -1; life < 3; life++) {
		struct rdma_cm_id *id = new_listener(channel);
		OK(ibv_dealloc_pd(CHECK(ibv_alloc_pd(id->verbs))));
		CHECK(ibv_get_device_index(id->verbs->device) > last);
		last = ibv_get_device_index(id->verbs->device);
		OK(system(life ? "verbena kill vb1 >/dev/null" : "verbena unplug vb1 >/dev/null && verbena replug vb1 >/dev/null"));
		OK(rdma_destroy_id(take(channel, RDMA_CM_EVENT_DEVICE_REMOVAL)));
	}
	EQUAL(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
}
