/* The socket to the stack. */
#ifndef VERBENA_LINK_H
#define VERBENA_LINK_H

#include "../base/protocol.h"
#include "../table/hidden.h"

#include <sys/uio.h>

/* A link is one connection. It carries one exchange at a time, and zeroes make a closed one. */
struct link {
	pthread_mutex_t lock;
	struct hidden *_Atomic socket;
};

struct exchange {
	struct request_header request;
	struct iovec body[2];
	/* pass is a descriptor to send along and close, if has_pass. If lends_pass, it is the program's and optional. */
	int pass;
	bool has_pass, lends_pass;
	/* loud prints the stack's words for a refusal, which errno cannot carry. */
	bool loud;
	/* prepared, unless null, has room for the answers that come with an event. file is then their length. */
	void *prepared;

	/* The reply: a new channel's handle, and descriptors, or -1. */
	uint32_t file;
	int received[2];
	/* stored is where the response went. */
	void *stored;
};

/* connect_to_stack returns a socket that is ready for its first frame, and exchange_on uses such a socket. */
int connect_to_stack(void);
int exchange_on(int socket, struct exchange *x);

/* watch_begin makes the process known to `verbena explore`, if that runs it. */
void watch_begin(void);

/* peek_briefly looks at a socket's next message, and fails with EAGAIN unless one comes at once. */
long peek_briefly(int socket, void *data, size_t size);

int link_open(struct link *link);
int link_exchange(struct link *link, struct exchange *x);
/* link_is_down says whether the stack has hung up. */
bool link_is_down(struct link *link);

/* link_close returns once the stack has released all that the link held. */
void link_close(struct link *link);
/* link_leave is link_close, unless a forked child still has the socket. */
void link_leave(struct link *link);
/* link_drop closes only this process's copy of the socket. */
void link_drop(struct link *link);

#endif
