/*
 * ibv_advise_mr, the one verb that libibverbs sends only as an ioctl. It is
 * turned into a write for each range. Any other ioctl gets ENOTTY, and
 * libibverbs then writes the command itself.
 */
#include "device.h"

enum { OBJECT_MR = 7, METHOD_ADVISE = 2 };
enum { ATTRIBUTE_PD, ATTRIBUTE_ADVICE, ATTRIBUTE_FLAGS, ATTRIBUTE_RANGES, ATTRIBUTES };

struct attribute {
	uint16_t id, length;
	uint32_t unused;
	/* data is the value itself if that fits, and otherwise its address. */
	uint64_t data;
};

struct method {
	uint16_t length, object, method, count;
	uint64_t unused[2];
	struct attribute attributes[];
};

struct range {
	uint64_t address;
	uint32_t length, key;
};

struct advise_command {
	uint32_t code;
	uint16_t words, response_words;
	uint32_t pd, advice, flags, unused;
	struct range range;
};

/* Without the flag a card prefetches later, and tells nobody of a failure. */
static int prefetch(const struct advise_command *c)
{
	if (c->advice == PREFETCH_PRESENT || !c->range.length)
		return 0;
	return pages_usable(c->range.address, c->range.length, c->advice == PREFETCH_WRITE) || !(c->flags & ADVICE_WAITS) ? 0 : fail(EFAULT);
}

int verbs_ioctl(int fd, unsigned long request, void *argument)
{
	const struct method *m = argument;
	struct attribute given[ATTRIBUTES] = { 0 };
	const struct file *file = file_peek(fd, FILE_VERBS);
	(void)request;
	if (!file)
		return fail(EBADF);
	const struct file_ops *ops = file->ops;
	if (check_command(m, sizeof(*m)) < 0)
		return -1;
	if (m->object != OBJECT_MR || m->method != METHOD_ADVISE)
		return fail(ENOTTY);
	if (m->count != ATTRIBUTES || check_command(m->attributes, sizeof(given)) < 0)
		return fail(EINVAL);
	for (size_t i = 0; i < ATTRIBUTES; i++)
		given[m->attributes[i].id % ATTRIBUTES] = m->attributes[i];

	const struct range *ranges = (const struct range *)(uintptr_t)given[ATTRIBUTE_RANGES].data;
	size_t size = given[ATTRIBUTE_RANGES].length;
	if (!size || size % sizeof(*ranges))
		return fail(EINVAL);
	if (!pages_usable((uintptr_t)ranges, size, false))
		return fail(EFAULT);
	for (size_t i = 0; i < size / sizeof(*ranges); i++) {
		struct advise_command c = {
			.code = VERB_ADVISE_MR, .words = sizeof(c) / 4, .pd = (uint32_t)given[ATTRIBUTE_PD].data,
			.advice = (uint32_t)given[ATTRIBUTE_ADVICE].data, .flags = (uint32_t)given[ATTRIBUTE_FLAGS].data, .range = ranges[i],
		};
		if (ops->write(fd, &c, sizeof(c)) < 0 || prefetch(&c) < 0)
			return -1;
	}
	return 0;
}
