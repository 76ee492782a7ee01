/*
 * RDMA-CM's events. librdmacm waits in a destroy or a migration until the count
 * in the reply has been acknowledged, so a wrong count hangs it.
 */
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

#include "ids.h"

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	OK(rdma_create_qp(id, NULL, &init));
}

static struct rdma_cm_id *connecting(struct rdma_event_channel *channel, struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = resolving(channel, rdma_get_src_port(listener));
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(id, RESOLVE_MS));
	take(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	add_qp(id);
	OK(rdma_connect(id, NULL));
	return id;
}

CASE(destroy_with_unread_event)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = resolving(channel, htons(1));
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(id, RESOLVE_MS));
	await_readable(channel->fd);
	OK(rdma_destroy_id(id));
	CHECK(!readable(channel->fd));
}

CASE(destroy_listener_with_unread_request)
{
	struct rdma_event_channel *passive = new_channel(), *active = new_channel();
	struct rdma_cm_id *listener = new_listener(passive);
	connecting(active, listener);
	await_readable(passive->fd);
	OK(rdma_destroy_id(listener));
	CHECK(!readable(passive->fd));
	take(active, RDMA_CM_EVENT_REJECTED);
}

/* The answers to librdmacm's usual questions come with an event, and must not outlive the truth. */
CASE(rule_added_after_an_event_fires)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = resolving(channel, htons(1));
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	int mask;
	OK(rdma_init_qp_attr(id, &attr, &mask));
	OK(system("verbena fault add name=late,on=verb.init_qp_attr,do=fail,errno=ENOSPC"));
	REFUSED(rdma_init_qp_attr(id, &attr, &mask) < 0, ENOSPC);
	OK(system("verbena fault rm late"));
}

CASE(rule_on_query_route_fires)
{
	struct rdma_event_channel *channel = new_channel();
	OK(system("verbena fault add name=early,on=verb.query_route,do=fail,errno=ENOSPC"));
	resolving(channel, htons(1));
	take(channel, RDMA_CM_EVENT_ADDR_ERROR);
	OK(system("verbena fault rm early"));
}

CASE(killed_request_names_no_peer)
{
	struct rdma_event_channel *passive = new_channel(), *active = new_channel();
	connecting(active, new_listener(passive));
	struct rdma_cm_id *server = take(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	int mask;
	OK(rdma_init_qp_attr(server, &attr, &mask));
	CHECK(mask & IBV_QP_DEST_QPN);
	OK(system("verbena kill 'vb1/cm/*'"));
	await_readable(active->fd);
	OK(rdma_init_qp_attr(server, &attr, &mask));
	CHECK(!(mask & IBV_QP_DEST_QPN));
}

CASE(connection_outlives_its_listener)
{
	struct rdma_event_channel *passive = new_channel(), *active = new_channel();
	struct rdma_cm_id *listener = new_listener(passive), *client = connecting(active, listener);
	struct rdma_cm_id *server = take(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	OK(rdma_destroy_id(listener));
	add_qp(server);
	OK(rdma_accept(server, NULL));
	take(active, RDMA_CM_EVENT_ESTABLISHED);
	take(passive, RDMA_CM_EVENT_ESTABLISHED);

	rdma_destroy_qp(client);
	OK(rdma_destroy_id(client));
	CHECK(take(passive, RDMA_CM_EVENT_DISCONNECTED) == server);
	rdma_destroy_qp(server);
	OK(rdma_destroy_id(server));
}

CASE(rejection_carries_its_data)
{
	enum { CONSUMER_DEFINED = 28 };
	struct rdma_event_channel *passive = new_channel(), *active = new_channel();
	struct rdma_cm_event *event;
	connecting(active, new_listener(passive));
	OK(rdma_reject(take(passive, RDMA_CM_EVENT_CONNECT_REQUEST), "no", 3));
	OK(rdma_get_cm_event(active, &event));
	EQUAL(event->event, RDMA_CM_EVENT_REJECTED);
	EQUAL(event->status, CONSUMER_DEFINED);
	OK(strcmp(event->param.conn.private_data, "no"));
}

CASE(migration_moves_unread_events_and_keeps_the_count)
{
	struct rdma_event_channel *old = new_channel(), *new = new_channel();
	struct rdma_cm_id *id = resolving(old, htons(1));
	take(old, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(id, RESOLVE_MS));
	await_readable(old->fd);
	OK(rdma_migrate_id(id, new));
	CHECK(!readable(old->fd));
	CHECK(readable(new->fd));
	rdma_destroy_event_channel(old);
	CHECK(take(new, RDMA_CM_EVENT_ROUTE_RESOLVED) == id);
	OK(rdma_destroy_id(id));
}

CASE(migrated_listener_takes_its_requests_along)
{
	struct rdma_event_channel *old = new_channel(), *new = new_channel(), *active = new_channel();
	struct rdma_cm_id *listener = new_listener(old);
	connecting(active, listener);
	await_readable(old->fd);
	OK(rdma_migrate_id(listener, new));
	rdma_destroy_event_channel(old);
	OK(rdma_destroy_id(take(new, RDMA_CM_EVENT_CONNECT_REQUEST)));
	take(active, RDMA_CM_EVENT_REJECTED);
	OK(rdma_destroy_id(listener));
}

CASE(port_is_in_use_until_its_id_is_destroyed)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *listener = new_listener(channel), *other = new_id(channel);
	in_port_t port = rdma_get_src_port(listener);
	REFUSED(bind_to(other, port) < 0, EADDRINUSE);
	OK(rdma_destroy_id(listener));
	OK(bind_to(other, port));
}

CASE(get_event_without_blocking)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_event *event;
	stop_blocking(channel->fd);
	REFUSED(rdma_get_cm_event(channel, &event) < 0, EAGAIN);
	resolving(channel, htons(1));
	await_readable(channel->fd);
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK(!readable(channel->fd));
	REFUSED(rdma_get_cm_event(channel, &event) < 0, EAGAIN);
}

static _Atomic int ticks;

static void tick(int signal)
{
	(void)signal;
	ticks++;
}

/* The timer repeats, so one signal at least comes while the call waits. */
static void start_ticking(int flags)
{
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = tick, .sa_flags = flags }, NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 2000 }, { 0, 2000 } }, NULL));
}

CASE(get_event_is_interrupted_by_a_signal)
{
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_event *event;
	start_ticking(0);
	REFUSED(rdma_get_cm_event(channel, &event) < 0, EINTR);
	/* No other command may be. */
	while (ticks < 20)
		OK(rdma_destroy_id(new_id(channel)));
	start_ticking(SA_RESTART);
	resolving(channel, htons(1));
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static void *resolve_after_some_ticks(void *channel)
{
	while (ticks < 10)
		usleep(1000);
	return resolving(channel, htons(1));
}

CASE(get_event_restarts_and_lets_other_threads_work)
{
	struct rdma_event_channel *channel = new_channel();
	pthread_t thread;
	start_ticking(SA_RESTART);
	OK(pthread_create(&thread, NULL, resolve_after_some_ticks, channel));
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(pthread_join(thread, NULL));
}

static void *wait_for_ever(void *channel)
{
	return take(channel, RDMA_CM_EVENT_ESTABLISHED);
}

CASE(get_event_can_be_cancelled)
{
	struct rdma_event_channel *channel = new_channel();
	for (useconds_t pause = 0; pause < 2000; pause += 100) {
		pthread_t thread;
		void *result;
		OK(pthread_create(&thread, NULL, wait_for_ever, channel));
		usleep(pause);
		OK(pthread_cancel(thread));
		OK(pthread_join(thread, &result));
		CHECK(result == PTHREAD_CANCELED);
	}
	resolving(channel, htons(1));
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}
