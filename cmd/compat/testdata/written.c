/* Events that a program or its library writes. The calls are newer than Debian 12's headers. */
#include <dlfcn.h>

#include "../../e2e/testdata/ids.h"

enum { ADDRINFO_RESOLVED = 16, USER = 18, RESOLVE_BY_DNS = 0x20 };

CASE(program_writes_an_event)
{
	int (*write_event)(struct rdma_cm_id *, int, int, uint64_t) = CHECK(dlsym(RTLD_DEFAULT, "rdma_write_cm_event"));
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel);
	struct rdma_cm_event *event;
	uint64_t sent = 0x1122334455667788;
	OK(write_event(id, USER, -7, sent));
	OK(rdma_get_cm_event(channel, &event));
	CHECK(event->id == id && (int)event->event == USER && event->status == -7);
	OK(memcmp(&event->param, &sent, sizeof(sent)));
	OK(rdma_ack_cm_event(event) || rdma_destroy_id(id));
}

CASE(a_full_channel_takes_no_more)
{
	int (*write_event)(struct rdma_cm_id *, int, int, uint64_t) = CHECK(dlsym(RTLD_DEFAULT, "rdma_write_cm_event"));
	struct rdma_cm_id *id = new_id(new_channel());
	for (int i = 0; i < 16384; i++)
		OK(write_event(id, USER, 0, 0));
	REFUSED(write_event(id, USER, 0, 0), ENOMEM);
	OK(rdma_destroy_id(id));
}

CASE(library_resolves_a_name)
{
	int (*resolve)(struct rdma_cm_id *, const char *, const char *, struct rdma_addrinfo *) = CHECK(dlsym(RTLD_DEFAULT, "rdma_resolve_addrinfo"));
	struct rdma_event_channel *channel = new_channel();
	struct rdma_cm_id *id = new_id(channel);
	struct rdma_addrinfo hints = { .ai_flags = RESOLVE_BY_DNS, .ai_port_space = RDMA_PS_TCP };
	OK(resolve(id, "127.0.0.2", "7471", &hints));
	CHECK(take(channel, (enum rdma_cm_event_type)ADDRINFO_RESOLVED) == id);
}
