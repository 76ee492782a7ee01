/* RDMA-CM ids. */
#ifndef IDS_H
#define IDS_H

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "loop.h"

enum { RESOLVE_MS = 60000 };

static inline struct sockaddr_in vb1_address(in_port_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = port, .sin_addr.s_addr = inet_addr("127.0.0.2") };
}

static inline struct rdma_event_channel *new_channel(void)
{
	return CHECK(rdma_create_event_channel());
}

static inline struct rdma_cm_id *new_id(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;
	OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static inline int bind_to(struct rdma_cm_id *id, in_port_t port)
{
	struct sockaddr_in address = vb1_address(port);
	return rdma_bind_addr(id, (struct sockaddr *)&address);
}

static inline struct rdma_cm_id *new_listener(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id = new_id(channel);
	OK(bind_to(id, 0));
	OK(rdma_listen(id, 8));
	return id;
}

/* resolving returns an id for which ADDR_RESOLVED is on its way. */
static inline struct rdma_cm_id *resolving(struct rdma_event_channel *channel, in_port_t port)
{
	struct rdma_cm_id *id = new_id(channel);
	struct sockaddr_in address = vb1_address(port);
	OK(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, RESOLVE_MS));
	return id;
}

/* take acknowledges the next event, and returns its id. */
static inline struct rdma_cm_id *take(struct rdma_event_channel *channel, enum rdma_cm_event_type want)
{
	struct rdma_cm_event *event;
	OK(rdma_get_cm_event(channel, &event));
	EQUAL(event->event, want);
	struct rdma_cm_id *id = event->id;
	OK(rdma_ack_cm_event(event));
	return id;
}

#endif
