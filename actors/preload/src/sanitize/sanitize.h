/*
 * The part of `verbena run --sanitize` that must be in the program. It keeps a
 * shadow of each queue, in which a request lasts as long as a card could use it.
 * It reads requests and completions from the rings, whichever call put them there.
 */
#ifndef VERBENA_SANITIZE_H
#define VERBENA_SANITIZE_H

#include "../link/link.h"

/* A shadow belongs to one context. */
struct shadow;

/* sanitize_open returns NULL unless the stack sanitizes. */
struct shadow *sanitize_open(char *control, struct link *link, uint32_t device);
void sanitize_close(struct shadow *s);

/* These bracket each command. fd is the context's. */
void sanitize_command(struct shadow *s, const void *command, size_t size);
void sanitize_response(struct shadow *s, int fd, const void *command, size_t size, const void *response, bool succeeded);

/* This comes before each call of sanitize_sends, and before the post itself. */
void sanitize_before_sends(struct shadow *s, uint32_t qp);
/* These follow a post. caller is the address that it returns to. */
void sanitize_sends(struct shadow *s, uint32_t qp, const void *caller);
void sanitize_receives(struct shadow *s, uint32_t qp, const void *caller);
void sanitize_shared_receives(struct shadow *s, uint32_t srq, const void *caller);

/* A program may post receives until it is refused, so one too many is refused as on a card. */
uint32_t sanitize_receive_room(struct shadow *s, uint32_t qp);
void sanitize_receive_refused(struct shadow *s, uint32_t qp, uint64_t id, const void *caller);

/* sanitize_shmdt comes before that call, the only unmapping of which userfaultfd says nothing. */
void sanitize_shmdt(const void *address);

/* sanitize_poll takes up to room completions as polled, and returns how many. The caller then polls exactly those. */
int sanitize_poll(struct shadow *s, uint32_t cq, int room);

#endif
