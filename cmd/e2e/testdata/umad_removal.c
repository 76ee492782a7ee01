/* Waits on a umad file, for the test to remove its device. */
#include "check.h"

#include <infiniband/umad.h>

CASE(removal_fails_every_call)
{
	uint8_t record[64 + 256] = { 0 };
	int fd = umad_open_port(getenv("NEAR") ?: "vb0", 1);
	EQUAL(umad_register(fd, 0x09, 1, 0, NULL), 0);
	puts("waiting");
	OK(umad_poll(fd, -1));
	REFUSED(read(fd, record, sizeof(record)) < 0, EIO);
	REFUSED(write(fd, record, sizeof(record)) < 0, EIO);
	REFUSED(umad_register(fd, 0x0A, 1, 0, NULL) < 0, EPIPE);
	OK(umad_close_port(fd));
}
