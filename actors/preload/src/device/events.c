/*
 * Reading from the sockets that hold events. The C library makes these calls,
 * so that they treat O_NONBLOCK, signals and cancellation as the kernel's own
 * files do.
 */
#include "device.h"

#include "../base/symbols.h"

IMPORT(ssize_t, read, int, void *, size_t);
IMPORT(ssize_t, recv, int, void *, size_t, int);

/*
 * A killed stack leaves one ECONNRESET in front of the last records. The end of
 * the file means that the device has gone, for which Linux gives EIO.
 */
#define UNTIL_GONE(call)                               \
	({                                             \
		ssize_t size = (call);                 \
		if (size < 0 && errno == ECONNRESET)   \
			size = (call);                 \
		size ?: fail(EIO);                     \
	})

ssize_t events_read(int fd, void *record, size_t room)
{
	return room ? UNTIL_GONE(NEXT(read)(fd, record, room)) : fail(EINVAL);
}

ssize_t events_await(int fd)
{
	char none;
	return UNTIL_GONE(NEXT(recv)(fd, &none, 0, MSG_PEEK | MSG_TRUNC));
}
