/*
 * A libibumad program. Its two ends are the devices that NEAR and FAR name, by
 * default vb0 and vb1, and it uses their GID slot GID, by default 1. cmd/interop
 * runs the same cases on Linux's rxe0, which shows that Linux does what they expect.
 */
#include "check.h"

#include <endian.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <sys/ioctl.h>
#include <time.h>

/* The library and the kernel both define this one. */
#define ib_user_mad kernel_user_mad
#include <rdma/ib_user_mad.h>

enum { VENDOR = 0x31, PLAIN_VENDOR = 0x09, CM = 0x07, OUI = 0x021234 };
enum { GET = 0x01, SET = 0x02, SEND = 0x03, GET_RESPONSE = 0x81 };
enum { MAD_SIZE = 256, PATIENCE_MS = 60000 };

struct record {
	struct ib_user_mad_hdr header;
	uint8_t base_version, class, class_version, method;
	uint16_t status, unused;
	uint64_t tid;
	uint8_t attribute[8], rmpp[12], reserved, oui[3], data[216];
};
_Static_assert(sizeof(struct record) == 64 + MAD_SIZE, "a header and a MAD");

static const char *near(void)
{
	return getenv("NEAR") ?: "vb0";
}

static const char *far(void)
{
	return getenv("FAR") ?: "vb1";
}

static int gid_slot(void)
{
	return atoi(getenv("GID") ?: "1");
}

static int open_port(const char *device)
{
	int fd = umad_open_port(device, 1);
	CHECK(fd >= 0);
	return fd;
}

static const char *port_file(const char *device, const char *name)
{
	static char text[128];
	snprintf(text, sizeof(text), "/sys/class/infiniband/%s/ports/1/%s", device, name);
	FILE *file = CHECK(fopen(text, "r"));
	CHECK(fgets(text, sizeof(text), file));
	fclose(file);
	return text;
}

static union umad_gid gid_of(const char *device)
{
	union umad_gid gid;
	char name[32];
	snprintf(name, sizeof(name), "gids/%d", gid_slot());
	const char *text = port_file(device, name);
	for (int i = 0; i < 8; i++)
		gid.raw_be16[i] = htobe16(strtoul(text + 5 * i, NULL, 16));
	return gid;
}

/* It is 0 on RoCE. */
static uint16_t lid_of(const char *device)
{
	return strtoul(port_file(device, "lid"), NULL, 0);
}

static int try_register(int fd, struct umad_reg_attr attr)
{
	uint32_t id;
	return umad_register2(fd, &attr, &id);
}

/* A server gets the requests of one method, and a client only responses. */
#define SERVER(class, method) ((struct umad_reg_attr){ class, 1, .method_mask = { 1ULL << (method) }, .oui = OUI })
#define CLIENT ((struct umad_reg_attr){ 0 })

/* agent returns a file whose agent 0 is as asked. */
static int agent(const char *device, struct umad_reg_attr attr)
{
	int fd = open_port(device);
	OK(try_register(fd, attr));
	return fd;
}

static struct record request(uint8_t class, uint8_t method, uint64_t tid)
{
	struct record r = {
		.header = { .qpn = htobe32(1), .lid = htobe16(lid_of(far())), .grh_present = !lid_of(far()), .gid_index = gid_slot(), .hop_limit = 64 },
		.base_version = 1, .class = class, .class_version = 1, .method = method, .tid = htobe64(tid),
		.oui = { OUI >> 16, (OUI >> 8) & 0xFF, OUI & 0xFF },
	};
	memcpy(r.header.gid, gid_of(far()).raw, 16);
	for (size_t i = 0; i < sizeof(r.data); i++)
		r.data[i] = i + tid;
	return r;
}

static int send_mad(int fd, struct record r, int timeout_ms, int retries)
{
	return umad_send(fd, 0, &r, MAD_SIZE, timeout_ms, retries);
}

static struct record receive(int fd, int size)
{
	struct record r;
	int length = MAD_SIZE;
	EQUAL(umad_recv(fd, &r, &length, PATIENCE_MS), 0);
	EQUAL(length, size);
	return r;
}

static void echo(int client, int server, uint8_t class, uint64_t tid)
{
	struct record sent = request(class, GET, tid);
	OK(send_mad(client, sent, PATIENCE_MS, 0));
	struct record seen = receive(server, MAD_SIZE);
	EQUAL(be16toh(seen.header.lid), lid_of(near()));
	if (sent.header.grh_present)
		OK(memcmp(seen.header.gid, gid_of(near()).raw, 16));
	EQUAL(seen.header.length, sizeof(seen));
	EQUAL(be32toh(seen.header.qpn), 1);
	seen.method = GET_RESPONSE;
	OK(send_mad(server, seen, 0, 0));
	struct record back = receive(client, MAD_SIZE);
	OK(umad_status(&back));
	EQUAL(back.method, GET_RESPONSE);
	EQUAL(back.tid, seen.tid);
	OK(memcmp(back.data, sent.data, sizeof(sent.data)));
}

CASE(a_vendor_class_is_echoed)
{
	long get[16 / sizeof(long)] = { 1 << GET };
	int client = open_port(near()), server = open_port(far());
	struct record any = request(VENDOR, GET, 0);
	EQUAL(umad_register_oui(client, VENDOR, 0, any.oui, NULL), 0);
	EQUAL(umad_register_oui(server, VENDOR, 0, any.oui, get), 0);
	for (int tid = 1; tid <= 100; tid++)
		echo(client, server, VENDOR, tid);
	echo(agent(near(), CLIENT), agent(far(), SERVER(PLAIN_VENDOR, GET)), PLAIN_VENDOR, 1);
}

CASE(requests_go_by_class_vendor_and_method)
{
	struct umad_reg_attr rival = SERVER(VENDOR, GET);
	rival.oui++;
	int others[] = { agent(far(), rival), agent(far(), SERVER(VENDOR, SET)), agent(far(), SERVER(VENDOR + 1, GET)) };
	echo(agent(near(), CLIENT), agent(far(), SERVER(VENDOR, GET)), VENDOR, 1);
	for (size_t i = 0; i < COUNT(others); i++)
		EQUAL(umad_poll(others[i], 0), -ETIMEDOUT);
}

CASE(a_method_has_one_agent_at_a_time)
{
	int first = agent(far(), SERVER(VENDOR, GET)), second = open_port(far());
	EQUAL(try_register(second, SERVER(VENDOR, GET)), EINVAL);
	OK(umad_unregister(first, 0));
	REFUSED(umad_unregister(first, 0) < 0, EINVAL);
	OK(try_register(second, SERVER(VENDOR, GET)));
	EQUAL(try_register(first, SERVER(VENDOR, GET)), EINVAL);
	OK(umad_close_port(second));
	OK(try_register(first, SERVER(VENDOR, GET)));
}

CASE(registrations_are_checked)
{
	int fd = open_port(near());
	struct umad_reg_attr cm = SERVER(CM, SEND), flagged = SERVER(VENDOR, GET), segmented = SERVER(PLAIN_VENDOR, GET);
	cm.mgmt_class_version = 2;
	flagged.flags = 2;
	segmented.rmpp_version = 1;
	EQUAL(try_register(fd, SERVER(0x01, GET)), EPROTONOSUPPORT);
	EQUAL(try_register(fd, cm), EINVAL);
	EQUAL(try_register(fd, flagged), EINVAL);
	EQUAL(try_register(fd, segmented), EINVAL);
	EQUAL(try_register(fd, SERVER(0x50, GET)), EINVAL);
	REFUSED(ioctl(fd, IB_USER_MAD_REGISTER_AGENT2, NULL) < 0, EFAULT);
	for (int i = 0; i < 32; i++)
		OK(try_register(fd, CLIENT));
	EQUAL(try_register(fd, CLIENT), ENOMEM);
	REFUSED(ioctl(fd, IB_USER_MAD_ENABLE_PKEY) < 0, EINVAL);
}

CASE(the_high_half_of_a_tid_is_replaced)
{
	int server = agent(far(), SERVER(VENDOR, SEND));
	OK(send_mad(agent(near(), CLIENT), request(VENDOR, SEND, 0x1122334455667788), 0, 0));
	uint64_t tid = be64toh(receive(server, MAD_SIZE).tid);
	EQUAL((uint32_t)tid, 0x55667788);
	EQUAL(tid >> 56, 0);
}

static long now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

CASE(an_unanswered_request_is_repeated_and_given_back)
{
	int client = agent(near(), CLIENT), server = agent(far(), SERVER(VENDOR, SEND));
	struct record sent = request(VENDOR, SEND, 7);
	long began = now_ms();
	OK(send_mad(client, sent, 100, 2));
	struct record back = receive(client, 24);
	EQUAL(umad_status(&back), ETIMEDOUT);
	CHECK(now_ms() - began >= 280);
	for (int i = 0; i < 3; i++)
		EQUAL(receive(server, MAD_SIZE).tid, back.tid);
	EQUAL(umad_poll(server, 0), -ETIMEDOUT);

	OK(send_mad(client, sent, PATIENCE_MS, 0));
	REFUSED(send_mad(client, sent, 0, 0) < 0, EINVAL);
}

CASE(an_unclaimed_get_is_refused)
{
	int client = agent(near(), CLIENT);
	OK(send_mad(client, request(VENDOR, GET, 1), PATIENCE_MS, 0));
	struct record back = receive(client, MAD_SIZE);
	EQUAL(back.method, GET_RESPONSE);
	EQUAL(be16toh(back.status), 0x0C);
}

CASE(a_short_read_leaves_the_mad_queued)
{
	int server = agent(far(), SERVER(VENDOR, SEND));
	struct record sent = request(VENDOR, SEND, 1), got;
	REFUSED(read(server, &got, sizeof(got)) < 0, EAGAIN);
	OK(send_mad(agent(near(), CLIENT), sent, 0, 0));
	OK(umad_poll(server, PATIENCE_MS));
	REFUSED(read(server, &got, 100) < 0, EINVAL);
	EQUAL(read(server, &got, sizeof(got)), sizeof(got));
	OK(memcmp(got.data, sent.data, sizeof(got.data)));
}

CASE(writes_are_checked)
{
	int client = agent(near(), CLIENT), server = agent(far(), SERVER(VENDOR, SEND));
	struct record good = request(VENDOR, SEND, 1), bad[4] = { good, good, good, good };
	bad[0].header.grh_present = 0;
	bad[1].header.id = 32;
	bad[2].header.id = 1;
	bad[3].header.gid_index = 200;
	REFUSED(write(client, &bad[0], sizeof(good)) < 0, EINVAL);
	REFUSED(write(client, &bad[1], sizeof(good)) < 0, EINVAL);
	REFUSED(write(client, &bad[2], sizeof(good)) < 0, EIO);
	/* Linux's table has that slot, empty, and Verbena's is shorter. */
	CHECK(write(client, &bad[3], sizeof(good)) < 0 && (errno == ENODATA || errno == EINVAL));
	REFUSED(write(client, bad, 64 + 35) < 0, EINVAL);
	REFUSED(write(client, bad, 64 + 257) < 0, EINVAL);

	EQUAL(write(client, &good, 64 + 40), 64 + 40);
	static const uint8_t zeros[sizeof(good.data)];
	struct record padded = receive(server, MAD_SIZE);
	OK(memcmp(padded.data, zeros, sizeof(zeros)));
}

/* Without ENABLE_PKEY, which libibumad always asks for, a header has 56 bytes. */
CASE(the_short_header_still_works)
{
	struct ib_user_mad_reg_req registration = { .qpn = 1 };
	struct record sent = request(VENDOR, GET, 1);
	uint8_t old[56 + MAD_SIZE];
	int fd = open("/dev/infiniband/umad0", O_RDWR);
	OK(ioctl(fd, IB_USER_MAD_REGISTER_AGENT, &registration));
	sent.header.timeout_ms = PATIENCE_MS;
	memcpy(mempcpy(old, &sent, 56), &sent.base_version, MAD_SIZE);
	EQUAL(write(fd, old, sizeof(old)), sizeof(old));
	EQUAL(read(fd, old, sizeof(old)), sizeof(old));
	EQUAL(old[56 + 3], GET_RESPONSE);
}

CASE(a_backlog_keeps_its_order)
{
	enum { BACKLOG = 2000 };
	int client = agent(near(), CLIENT), server = agent(far(), SERVER(VENDOR, SEND)), prompt = agent(far(), SERVER(VENDOR, GET));
	struct record r = request(VENDOR, SEND, 0);
	for (int tid = 0; tid < BACKLOG; tid++) {
		r.tid = htobe64(tid);
		OK(send_mad(client, r, 0, 0));
		/* The wire may lose what is sent faster than it is taken. */
		if (tid % 50 == 0)
			echo(client, prompt, VENDOR, BACKLOG + tid);
	}
	for (int tid = 0; tid < BACKLOG; tid++)
		EQUAL((uint32_t)be64toh(receive(server, MAD_SIZE).tid), tid);
}
