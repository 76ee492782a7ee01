/*
 * The tutorial's program. `greet` waits for one message, and `greet ADDRESS` sends it.
 * It has two mistakes on purpose, and passes all the same.
 */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char message[4096];

static void check(int failed, const char *what)
{
	if (failed) {
		perror(what);
		exit(1);
	}
}

static void serve(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id;
	struct ibv_wc done;
	check(rdma_listen(listener, 1) || rdma_get_request(listener, &id), "listen");
	struct ibv_mr *region = rdma_reg_msgs(id, message, sizeof(message));
	check(!region, "register");
	check(rdma_post_recv(id, NULL, message, sizeof(message), region) || rdma_accept(id, NULL), "accept");
	check(rdma_get_recv_comp(id, &done) != 1 || done.status, "receive");
	printf("received %u bytes\n", done.byte_len);
}

static void greet(struct rdma_cm_id *id)
{
	struct ibv_wc done;
	struct ibv_mr *region = rdma_reg_msgs(id, message, sizeof(message));
	struct ibv_sge all = { (uintptr_t)message, sizeof(message), region->lkey };
	check(rdma_connect(id, NULL), "connect");
	strcpy(message, "hello");
	check(rdma_post_sendv(id, NULL, &all, 1, IBV_SEND_SIGNALED), "send");
	strcpy(message, "the next message");
	check(rdma_get_send_comp(id, &done) != 1 || done.status, "send");
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_flags = argc > 1 ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP }, *address;
	struct ibv_qp_init_attr sizes = { .cap = { 1, 1, 1, 1, 0 } };
	struct rdma_cm_id *id;
	check(rdma_getaddrinfo(argc > 1 ? argv[1] : "0.0.0.0", "7471", &hints, &address), "look up");
	check(rdma_create_ep(&id, address, NULL, &sizes), "resolve");
	(argc > 1 ? greet : serve)(id);
	return 0;
}
