/* The link to the stack's sanitizer, which names frames, prints reports, and sees pages being unmapped. */
#include "shadow.h"

#include "../base/valgrind.h"

#include <stdlib.h>

enum { USER_MODE_ONLY = 1 };

static struct link sanitizer;
static pid_t linked;

/* Only a process itself can make the descriptor by which another hears of its unmappings. */
static int open_unmappings(void)
{
	if (under_valgrind())
		return -1;
	long fd = SYS(userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY);
	return (int)(fd < 0 && errno == EINVAL ? SYS(userfaultfd, O_CLOEXEC | O_NONBLOCK) : fd);
}

static void connect_once(void)
{
	if (linked == this_process)
		return;
	linked = this_process;
	link_drop(&sanitizer);
	if (link_open(&sanitizer) == 0) {
		struct exchange x = { .request = { .op = OP_OPEN_SANITIZER }, .pass = open_unmappings() };
		x.has_pass = x.pass >= 0;
		link_exchange(&sanitizer, &x);
	}
}

uint32_t tell(struct shadow *s, struct sanitizer_message *m, int pass)
{
	struct exchange x = { .request = { .op = OP_WRITE }, .body = { { m, sizeof(*m) } }, .pass = pass, .has_pass = pass >= 0 };
	connect_once();
	m->device = s->device;
	m->context = s->serial;
	/* A stack that has ended has nothing to say against a region. */
	if (link_exchange(&sanitizer, &x) < 0)
		return SANITIZER_WHOLE;
	if (x.file & SANITIZER_ABORT) {
		unlock();
		abort();
	}
	return x.file;
}

void report(struct shadow *s, struct sanitizer_message *m, trace_id site, trace_id call, trace_id earlier)
{
	if (!trace_first_report(site, m->what, m->flags & SANITIZER_DOUBTFUL))
		return;
	trace_copy(m->call, call ?: trace_here(NULL));
	trace_copy(m->earlier, earlier);
	tell(s, m, -1);
}

struct sanitizer_message about(uint32_t what, uint32_t qp_number, const struct request *r, const struct span *span)
{
	span = span ?: &(struct span){ 0 };
	return (struct sanitizer_message){
		.what = what, .qp = qp_number, .opcode = r->opcode, .id = r->id, .key = span->key, .address = span->address, .length = span->length,
	};
}
