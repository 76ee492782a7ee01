/* Commands written by hand and wrong get Linux's errno, and change nothing. */
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma_abi.h>

#include "ids.h"

enum { NO_SUCH_HANDLE = 0x7654321, UNMAPPED = 8, CM_HEADER = 8 };

static struct end a, b;

struct verb {
	struct ib_uverbs_cmd_hdr header;
	union {
		uint64_t response;
		uint32_t handle;
	};
};

static ssize_t write_verb(struct verb verb, size_t size)
{
	return write(a.context->cmd_fd, &verb, size);
}

CASE(verbs_headers)
{
	uint32_t response;
	open_loop(&a, &b);
	const struct verb good = { { IB_USER_VERBS_CMD_ALLOC_PD, 4, 1 }, { (uintptr_t)&response } };
	EQUAL(write_verb(good, sizeof(good)), sizeof(good));
	for (size_t size = 0; size < sizeof(good); size++)
		REFUSED(write_verb(good, size) < 0, EINVAL);

	const struct {
		struct verb verb;
		int error;
	} wrong[] = {
		{ { { 0xfe, 4, 1 }, { good.response } }, EOPNOTSUPP },
		{ { { 0x10000 | IB_USER_VERBS_CMD_ALLOC_PD, 4, 1 }, { good.response } }, EINVAL },
		{ { { IB_USER_VERBS_CMD_ALLOC_PD, 0xffff, 1 }, { good.response } }, EINVAL },
		{ { { IB_USER_VERBS_CMD_ALLOC_PD, 4, 0 }, { good.response } }, ENOSPC },
		{ { { IB_USER_VERBS_CMD_REG_MR, 4, 3 }, { good.response } }, ENOSPC },
		{ { { IB_USER_VERBS_CMD_ALLOC_PD, 4, 1 }, { 0 } }, EFAULT },
		{ { { IB_USER_VERBS_CMD_ALLOC_PD, 4, 1 }, { UNMAPPED } }, EFAULT },
		{ { { IB_USER_VERBS_CMD_GET_CONTEXT, 4, 2 }, { good.response } }, EINVAL },
	};
	for (size_t i = 0; i < COUNT(wrong); i++) {
		printf("row %zu\n", i);
		REFUSED(write_verb(wrong[i].verb, sizeof(good)) < 0, wrong[i].error);
	}
	exchange(&a, &b);
}

CASE(verbs_handles)
{
	static const uint32_t commands[] = { IB_USER_VERBS_CMD_DEALLOC_PD, IB_USER_VERBS_CMD_DEREG_MR, IB_USER_VERBS_CMD_DESTROY_AH };
	open_loop(&a, &b);
	for (size_t i = 0; i < COUNT(commands); i++) {
		errno = 0;
		EQUAL(write_verb((struct verb){ { commands[i], 3, 0 }, { .handle = NO_SUCH_HANDLE } }, 12), -1);
		/* Which of the two depends on the kernel's version. */
		CHECK(errno == EINVAL || errno == ENOENT);
	}
	exchange(&a, &b);
}

CASE(unreadable_and_oversized_commands)
{
	struct rdma_event_channel *channel = new_channel();
	open_loop(&a, &b);
	char *closed = map_pages(BUFFER, PROT_NONE);
	const int fds[] = { a.context->cmd_fd, channel->fd };
	memset(a.buffer, 0xff, BUFFER);
	for (size_t i = 0; i < COUNT(fds); i++) {
		REFUSED(write(fds[i], a.buffer, BUFFER) < 0, EINVAL);
		REFUSED(write(fds[i], closed, 48) < 0, EFAULT);
	}
	exchange(&a, &b);
	OK(rdma_destroy_id(new_id(channel)));
}

CASE(cm_commands)
{
	struct rdma_event_channel *channel = new_channel();
	uint32_t response;
	struct ucma_abi_create_id create, good = {
		.cmd = UCMA_CMD_CREATE_ID, .in = sizeof(good) - CM_HEADER, .out = sizeof(response), .response = (uintptr_t)&response, .ps = RDMA_PS_TCP,
	};

	EQUAL(write(channel->fd, &good, sizeof(good)), sizeof(good));
	for (size_t size = 0; size < sizeof(good); size++)
		REFUSED(write(channel->fd, &good, size) < 0, EINVAL);
#define WITH(change, error)                                                        \
	create = good;                                                             \
	create.change;                                                             \
	REFUSED(write(channel->fd, &create, sizeof(create)) < 0, error)
	WITH(cmd = 1000, EINVAL);
	WITH(in = 0xffff, EINVAL);
	WITH(out = 0, ENOSPC);
	WITH(ps = 0x7777, EINVAL);
	WITH(response = UNMAPPED, EFAULT);

	struct ucma_abi_listen listen = { .cmd = UCMA_CMD_LISTEN, .in = sizeof(listen) - CM_HEADER, .id = NO_SUCH_HANDLE };
	REFUSED(write(channel->fd, &listen, sizeof(listen)) < 0, ENOENT);

	resolving(channel, htons(1));
	take(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

CASE(cm_commands_out_of_order)
{
	struct rdma_cm_id *id = new_id(new_channel());
	REFUSED(rdma_reject(id, NULL, 0) < 0, EINVAL);
	OK(bind_to(id, 0));
	REFUSED(rdma_resolve_route(id, RESOLVE_MS) < 0, EINVAL);
	REFUSED(bind_to(id, 0) < 0, EINVAL);
	OK(rdma_destroy_id(id));
}
