/* Registering memory and deregistering it, which need this process's own view of its pages. */
#include "device.h"

#include "../base/valgrind.h"
#include "../pin/pin.h"

#include <sys/mman.h>

enum { REG_MR_ADDRESS = 16, REG_MR_LENGTH = 24, REG_MR_IOVA = 32, REG_MR_PD = 40, REG_MR_ACCESS = 44 };
enum { REGISTERED_HANDLE = 0, REGISTERED_KEY = 4, DEREG_MR_HANDLE = 8 };
/* Local write, remote write, remote atomic and window binding. */
enum { ACCESS_WRITES = 1 | 2 | 8 | 16 };
enum { ACCESS_ZERO_BASED = 32, ACCESS_ON_DEMAND = 64 };

/* Linux 6.1 pins pages for reading even if the program itself may not read them. */
static bool can_register(uint64_t address, uint64_t length, bool writable)
{
	KEEP_ERRNO;
	uint64_t into_page = address % (uint64_t)getpagesize();
	if (pages_usable(address, length, writable))
		return true;
	return !writable && address + length >= address && SYS(msync, address - into_page, length + into_page, MS_ASYNC) == 0;
}

/* Both checkers follow the program's mappings, and would take a move for the program's doing. */
static uint32_t sharing_of(const struct context *c)
{
	return c->shadow || under_valgrind() ? 0 : *control_word(c, CONTROL_SHARING, 0);
}

/* Opening the list would add a quarter to each registration. */
static int kept_mappings(struct context *c)
{
	struct hidden *none = NULL, *opened;
	int fd;
	if (!c->mappings && (fd = mappings_open()) >= 0 && (opened = hidden_adopt(fd)) && !atomic_compare_exchange_strong(&c->mappings, &none, opened))
		hidden_close(opened);
	return hidden_fd(c->mappings);
}

static int make_offer(struct context *c, pin_owner ticket, struct offer *o, uint64_t address, uint64_t length, bool may_share)
{
	KEEP_ERRNO;
	struct walk w;
	bool walks = may_share && sharing_of(c) && (ticket || !is_private(kept_mappings(c), address)) && walk_begin(&w);
	if (walks)
		offer_shared(o, &w, address, length);
	int result = ticket ? pin_hold(c, ticket, o, walks ? &w : NULL, address, length) : 0;
	if (walks)
		walk_end(&w);
	return result;
}

int region_register(struct context *c, struct exchange *x)
{
	const void *command = x->body[0].iov_base;
	const uint64_t address = u64_at(command, REG_MR_ADDRESS), length = u64_at(command, REG_MR_LENGTH);
	const uint32_t access = u32_at(command, REG_MR_ACCESS);
	x->request.arg = !(access & ACCESS_ON_DEMAND) && !can_register(address, length, access & ACCESS_WRITES);

	struct offer offer = { 0 };
	pin_owner ticket = sharing_of(c) == SHARE_ALL ? pin_ticket() : 0;
	bool is_noted = x->request.arg || make_offer(c, ticket, &offer, address, length, !(access & ACCESS_ON_DEMAND)) == 0;
	if (offer.count) {
		x->request.file = 1;
		x->body[1] = (struct iovec){ &offer.backing, sizeof(offer.backing) };
		x->pass = offer.fd;
		x->has_pass = x->lends_pass = true;
	}
	int result = is_noted ? link_exchange(&c->link, x) : fail(ENOMEM);
	if (offer.is_ours)
		close_quietly(offer.fd);
	if (result < 0) {
		if (ticket)
			pin_release(c, ticket);
		return -1;
	}

	const uint32_t handle = u32_at(x->stored, REGISTERED_HANDLE);
	if (ticket)
		pin_rename(c, ticket, handle);
	/* valgrind takes time for each byte, and an implicit region is all of them. */
	if (access & ACCESS_WRITES && length != UINT64_MAX)
		valgrind_take_as_set(address, length);
	/* A region that keeps its pages may later differ from what lies at its address. */
	if (!offer.count && address == u64_at(command, REG_MR_IOVA) && !(access & ACCESS_ZERO_BASED))
		region_add(c, u32_at(command, REG_MR_PD), handle, u32_at(x->stored, REGISTERED_KEY), address, length);
	return 0;
}

/* Another thread may be given the handle as soon as the stack has freed it. */
int region_deregister(struct context *c, struct exchange *x)
{
	const uint32_t handle = u32_at(x->body[0].iov_base, DEREG_MR_HANDLE);
	region_remove(c, handle);
	if (sharing_of(c) != SHARE_ALL)
		return link_exchange(&c->link, x);
	pin_owner ticket = pin_ticket();
	pin_rename(c, handle, ticket);
	int result = link_exchange(&c->link, x);
	if (result == 0)
		pin_release(c, ticket);
	else
		pin_rename(c, ticket, handle);
	return result;
}

void regions_forget(struct context *c)
{
	region_remove(c, 0);
	hidden_close(atomic_exchange(&c->mappings, NULL));
}

void regions_release(struct context *c)
{
	regions_forget(c);
	pin_release(c, 0);
}
