/* What the files of this directory share. All of it is under one lock for the process. */
#ifndef VERBENA_SHADOW_H
#define VERBENA_SHADOW_H

#include "sanitize.h"

/* A trace_id names a backtrace for the life of the process. Zero is none. */
typedef uint16_t trace_id;

/* A table has a record of zeroes for every 24-bit index, and takes memory only where it is used. */
enum { TABLE_FANOUT = 4096 };
struct table {
	char *pages[TABLE_FANOUT];
};

/* A ring is our own mapping of a queue. The program can scribble on its header, so the shape is a copy. */
struct ring {
	char *memory;
	uint32_t size, mask, slot_log2;
};

struct region {
	uint32_t key;
	/* owner is the process whose memory it is. */
	pid_t owner;
	uint64_t address, length, iova;
	/* It was whole when the context had seen this many unmappings. */
	uint32_t whole_at;
};

/* A span has the process's own address. Its length is zero if it names no region. */
struct span {
	uint64_t address, digest;
	uint32_t length, key;
};

struct request {
	uint64_t id;
	/* landed counts the adapter's finished accesses at the post, and arrived the entries of the receive CQ. */
	uint64_t landed, arrived;
	uint32_t address_handle, spans;
	trace_id posted;
	uint8_t opcode;
	bool signaled, has_digests, done;
	struct span span[];
};

/* A queue has the requests from first up to end, and has read its ring up to seen. */
struct queue {
	struct ring ring;
	char *requests;
	uint32_t seen, granted, max_spans, request_size;
	uint64_t first, end;
};

struct cq {
	struct ring ring;
	/* Entries before claimed count as polled, and there have been polled of them. */
	uint32_t claimed, granted;
	uint64_t polled;
	/* unconsumed is how many of those the provider had yet to take as a resize began. */
	uint32_t unconsumed;
	bool resizing;
	trace_id created;
	uint64_t cookie;
};

struct qp {
	uint32_t handle, number, recv_cq, srq;
	bool is_datagram, signals_all, failed;
	struct queue send, recv;
	/* Requests from owning on still own their buffers, and READs from unfenced on have no fence after them. */
	uint64_t owning, unfenced;
	/* last_fill is one more than the latest READ or atomic. */
	uint64_t last_fill;
	/* A reply can come before its request has been read, so these are from before the posts that are under way. */
	uint64_t landed, arrived;
	uint32_t posting;
	/* forgotten counts the signalled requests that an overflow has pushed out. */
	uint64_t forgotten;
	/* The queue pairs that own buffers are in a list. */
	struct qp *next_owner, **owner_link;
	uint64_t cookie;
};

struct shadow {
	struct shadow *next;
	char *control;
	struct link *link;
	/* commanding lasts from a command until it has been followed, so that a handle is not reused in between. */
	pthread_mutex_t commanding;
	uint32_t device, serial;
	/* attached is the process that has shown the control page to the stack's sanitizer. */
	pid_t attached;
	/* uses is our copy of the control page's count, and abandoned is set once they have differed. */
	uint32_t uses;
	bool abandoned;
	uint32_t cq_limit, qp_limit, srq_limit;
	struct qp *owners;
	struct table cqs, qps, srqs, qp_by_number, regions, key_by_handle;
};

static inline _Atomic uint32_t *shared_word(const struct shadow *s, size_t offset)
{
	return (_Atomic uint32_t *)(s->control + offset);
}

static inline _Atomic uint64_t *shared_count(const struct shadow *s, size_t offset)
{
	return (_Atomic uint64_t *)(s->control + offset);
}

static inline bool overlaps(const struct span *s, uint64_t address, uint64_t length)
{
	return s->length && length && s->address < address + length && address < s->address + s->length;
}

/* state.c */

extern struct shadow *shadows;
extern pid_t this_process;

void lock(void);
/* holds_lock is for the exit, which can come from within a signal handler. */
bool holds_lock(void);
void unlock(void);
/* note_use says whether a shadow can still be trusted. It cannot once a forked process has used the context too. */
bool note_use(struct shadow *s);

/* table_at returns NULL for a record that has no memory, unless it may take some. */
void *table_at(struct table *t, uint32_t index, size_t size, bool make);
void table_free(struct table *t, size_t size);
#define RECORD(table, type, index, make) ((type *)table_at(&(table), index, sizeof(type), make))

/* These return NULL for what does not exist. */
struct cq *cq_of(struct shadow *s, uint32_t handle);
struct qp *qp_of(struct shadow *s, uint32_t handle);
struct queue *srq_of(struct shadow *s, uint32_t handle);
struct region *region_of(struct shadow *s, uint32_t key);

/* place is the part of a response that says where a ring lies. */
bool ring_map(struct ring *r, int fd, const void *place);
void ring_unmap(struct ring *r);
uint32_t ring_producer(const struct ring *r);
uint32_t ring_consumer(const struct ring *r);
char *ring_slot(const struct ring *r, uint32_t index);
/* gathered_in counts the entries that have not been polled. */
uint32_t gathered_in(const struct cq *cq);

/* traces.c */

void traces_prepare(void);
/* trace_here is quick for a caller that it has met, and caller may be NULL. */
trace_id trace_here(const void *caller);
void trace_copy(uint64_t *to, trace_id id);
/* trace_first_report says whether a site has yet to be reported for a kind, and notes that it now is. */
bool trace_first_report(trace_id site, uint32_t kind, bool doubtful);

/* report.c */

/* tell sends a message to the stack's sanitizer, and returns the flags of its answer. It closes pass, unless that is -1. */
uint32_t tell(struct shadow *s, struct sanitizer_message *m, int pass);
/* report tells of a misuse, once for each site. */
void report(struct shadow *s, struct sanitizer_message *m, trace_id site, trace_id call, trace_id earlier);
/* about starts a message on a request. span may be NULL. */
struct sanitizer_message about(uint32_t what, uint32_t qp_number, const struct request *r, const struct span *span);

/* buffers.c */

/* buffers_posted looks at a request's buffers, and takes their digests if the adapter is to read them. */
void buffers_posted(struct shadow *s, uint32_t qp_number, struct request *r, bool is_payload);
/* buffers_released reports those that have changed. */
void buffers_released(struct shadow *s, uint32_t qp_number, struct request *r);
/* may_have_reply says whether a peer has written to the program since a post. It may have polled that in memory. */
bool may_have_reply(const struct shadow *s, const struct request *r);

/* requests.c */

bool queue_open(struct queue *q, int fd, const void *place, uint32_t granted, uint32_t max_spans);
void queue_close(struct queue *q);
struct request *request_at(const struct queue *q, uint64_t index);
/* These read what has been posted since they last did. */
void read_sends(struct shadow *s, struct qp *qp, trace_id posted);
void read_receives(struct shadow *s, struct queue *q, uint32_t qp_number, trace_id posted);
/* release_buffers ends the ownership of the requests before end. */
void release_buffers(struct shadow *s, struct qp *qp, uint64_t end, bool check);
/* forget_requests is for a queue pair that has failed, or been reset. */
void forget_requests(struct shadow *s, struct qp *qp);

/* commands.c */

/* qp may be NULL. */
void forget_qp(struct shadow *s, struct qp *qp);

/* completions.c */

/* check_unpolled is for a queue that will not be polled again. */
void check_unpolled(struct shadow *s, struct cq *cq);

#endif
