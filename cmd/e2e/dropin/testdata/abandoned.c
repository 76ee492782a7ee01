/* Each case only polls, and passes if it is told that the stack and its driver have both been killed. */
#include "../../testdata/loop.h"

static struct end a, b;

CASE(polling)
{
	struct ibv_wc wc;
	int found;
	open_loop(&a, &b);
	OK(post_recv(&b, 0, span(&b, 0, SMALL)));
	puts("waiting");
	while ((found = ibv_poll_cq(b.cq, 1, &wc)) == 0)
		usleep(1000);
	EQUAL(found, -EIO);
	EQUAL(post_send(&b, span(&b, 0, SMALL)), EIO);
	EQUAL(post_recv(&b, 0, span(&b, 0, SMALL)), EIO);
}

CASE(polling_an_extended_queue)
{
	int error;
	a = open_end("vb0", 1);
	struct ibv_cq_ex *cq = CHECK(ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){ .cqe = DEPTH }));
	a.qp = create_qp(a.pd, ibv_cq_ex_to_cq(cq));
	OK(move(&a, IBV_QPS_INIT, &a));
	puts("waiting");
	while ((error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 })) == ENOENT)
		usleep(1000);
	EQUAL(error, EIO);
}
