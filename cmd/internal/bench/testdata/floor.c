/*
 * The UDP wire's floor: a bare sender and receiver of the same packets on loopback,
 * with segmentation and receive offload. It prints GB/s of payload.
 */
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <sys/wait.h>
#include <time.h>

#define OWN_MAIN
#include "../../../e2e/testdata/check.h"

/* As on the wire, a packet has 16 bytes beside its payload, and about 128 may await an answer. */
enum { PAYLOAD = 4096, PACKET = PAYLOAD + 16, SEGMENTS = 15, BATCH = 4, WINDOW = 2, BATCHES = 10000 };

static char buffers[BATCH][SEGMENTS * PACKET];
static struct iovec parts[BATCH];
static struct mmsghdr batch[BATCH];

static int open_socket(struct sockaddr_in *address, int option, int value)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0), room = 8 << 20;
	*address = (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	OK(bind(fd, address, sizeof(*address)) || getsockname(fd, address, &(socklen_t){ sizeof(*address) }));
	OK(setsockopt(fd, SOL_UDP, option, &value, sizeof(value)) || setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof(room)));
	OK(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = 5 }, sizeof(struct timeval)));
	return fd;
}

static void receive_all(int fd)
{
	for (size_t bytes = 0, answered = 0; answered < BATCHES;) {
		int count = recvmmsg(fd, batch, BATCH, MSG_WAITFORONE, NULL);
		if (count < 0)
			FAIL("%s", "packets were lost; raise net.core.rmem_max");
		for (int i = 0; i < count; i++)
			bytes += batch[i].msg_len;
		for (; answered < bytes / sizeof(buffers); answered++)
			EQUAL(send(fd, "", 1, 0), 1);
	}
}

int main(void)
{
	struct sockaddr_in from, to;
	struct timespec began, ended;
	int sender = open_socket(&from, UDP_SEGMENT, PACKET), receiver = open_socket(&to, UDP_GRO, 1), status;
	char answer;
	OK(connect(sender, &to, sizeof(to)) || connect(receiver, &from, sizeof(from)));
	memset(buffers, 1, sizeof(buffers));
	for (int i = 0; i < BATCH; i++) {
		parts[i] = (struct iovec){ buffers[i], sizeof(buffers[i]) };
		batch[i].msg_hdr = (struct msghdr){ .msg_iov = &parts[i], .msg_iovlen = 1 };
	}
	if (fork() == 0) {
		receive_all(receiver);
		return 0;
	}
	OK(clock_gettime(CLOCK_MONOTONIC, &began));
	for (int i = 0; i < BATCHES + WINDOW; i++) {
		EQUAL(i < WINDOW ? 1 : recv(sender, &answer, 1, 0), 1);
		EQUAL(i < BATCHES ? sendmmsg(sender, batch, BATCH, 0) : BATCH, BATCH);
	}
	OK(clock_gettime(CLOCK_MONOTONIC, &ended));
	CHECK(wait(&status) > 0 && status == 0);
	printf("%.4f\n", (double)BATCHES * BATCH * SEGMENTS * PAYLOAD / (1e9 * (double)(ended.tv_sec - began.tv_sec) + (double)(ended.tv_nsec - began.tv_nsec)));
	return 0;
}
