/*
 * What the library shares with the stack and the driver. Go packages core/abi
 * and core/queue define it, and a test holds these numbers to theirs.
 */
#ifndef VERBENA_PROTOCOL_H
#define VERBENA_PROTOCOL_H

#include <stdint.h>

#define FRAME_VERSION 1
#define FRAME_MAX 4096

#define OP_OPEN_VERBS 1
#define OP_OPEN_CM 2
#define OP_WRITE 4
#define OP_OPEN_CHANNEL 5
#define OP_CLOSE_CHANNEL 6
#define OP_OPEN_MAD 8
#define OP_IOCTL 9
#define OP_ADMIT 10
#define OP_JOIN_VERBS 11
#define OP_LEAVE 12
#define OP_OPEN_NETLINK 13
#define OP_DATA_VERB 14
#define OP_OPEN_SANITIZER 15
#define OP_SHOW_COUNTERS 16

#define WRITTEN_FOR_LINUX 1

#define VERB_ADVISE_MR 240
#define PREFETCH_WRITE 1
#define PREFETCH_PRESENT 2
#define ADVICE_WAITS 1

#define DATA_POST_SEND 0
#define DATA_POST_RECV 1
#define DATA_POST_SRQ_RECV 2
#define DATA_REQ_NOTIFY_CQ 3

#define CONTEXT_SECRET_BYTES 16

#define WANTS_PREPARED 1
#define PREPARED_REVOKED 4294967295
#define MAX_PREPARED 1024

#define SOCKET_VARIABLE "VERBENA_SOCKET"
#define ROOT_VARIABLE "VERBENA_ROOT"
#define KEY_VARIABLE "VERBENA_KEY"
#define VIEW_SOCKET_SUFFIX ".socket"

#define WATCH_SOCKET_SUFFIX ".watch"
#define WATCH_MAX_FRAMES 48
#define WATCH_BACKTRACE_SIGNAL 16

struct watch_report {
	uint32_t signal, thread;
};

struct request_header {
	uint16_t version, op;
	uint32_t file;
	uint64_t arg;
};

struct reply_header {
	uint32_t error, file;
	uint64_t pointer;
};

struct prepared_header {
	uint32_t code, id, argument, length;
};

#define CONTROL_SLOTS 131072
#define CONTROL_SLEEPING 0
#define CONTROL_ADAPTER_CPU 4
#define CONTROL_POLLER_CPU 8
#define CONTROL_RULED 64
#define CONTROL_SANITIZED 68
#define CONTROL_SHARING 72
#define CONTROL_SUMMARY 128
#define CONTROL_READY 256
#define CONTROL_QP 16640
#define CONTROL_ARM 540928
#define CONTROL_LOGGING 1065216
#define CONTROL_LOGGED 1065224
#define CONTROL_LANDED 1065232
#define CONTROL_UNMAPPINGS 1065280
#define CONTROL_USES 1065344
#define CONTROL_ACCESSES 1065472
#define CONTROL_BYTES 1114112

#define SHARE_FILES 1
#define SHARE_ALL 2
#define MAX_EXTENTS 8

struct extent {
	uint64_t start, length, offset;
};

struct backing {
	uint64_t inode;
	struct extent extents[MAX_EXTENTS];
};

#define LOGGED_ACCESSES 2048
#define ACCESS_KIND_SHIFT 62
#define ACCESS_READ 1
#define ACCESS_PEERS_WRITE 2

struct logged_access {
	uint64_t address;
	uint32_t length, key;
};

#define SANITIZER_ATTACH 1
#define SANITIZER_DETACH 2
#define SANITIZER_REGISTER 3
#define SANITIZER_DEREGISTER 4
#define SANITIZER_USE 5
#define SANITIZER_UNMAP 6
#define SANITIZER_FIRST_MISUSE 16
#define MISUSE_SEND_BUFFER_CHANGED 16
#define MISUSE_SEND_QUEUE_OVERFLOW 17
#define MISUSE_CQ_TOO_SMALL 18
#define MISUSE_REGION_IN_USE 19
#define MISUSE_MISSING_FENCE 21
#define MISUSE_RECEIVE_QUEUE_OVERFLOW 22
#define MISUSE_RECEIVE_POSTED_TWICE 23
#define MISUSE_ADDRESS_IN_USE 24
#define MISUSE_UNACKNOWLEDGED_EVENTS 25

#define SANITIZER_DOUBTFUL 1
#define SANITIZER_GONE 2
#define SANITIZER_ABORT 1
#define SANITIZER_WHOLE 2
#define SANITIZER_RECEIVE 128
#define SANITIZER_PATTERN 165
#define SANITIZER_FRAMES 24

struct sanitizer_message {
	uint32_t what, flags, device, context, qp, key, opcode, other_opcode, count, limit;
	uint64_t id, other_id, address, length;
	uint64_t call[SANITIZER_FRAMES], earlier[SANITIZER_FRAMES];
};

#define QP_MAY_SEND 1
#define QP_MAY_RECEIVE 2
#define QP_AWAITS_RECEIVE 4

#define SHARED_SLOT 0

#define MIN_INLINE 48
#define MAX_INLINE 512

#define ARM_SOLICITED 1
#define ARM_ALL 2

#define VERBS_MAJOR 231
#define VERBS_FIRST_MINOR 192
#define CM_MAJOR 10
#define CM_MINOR 58

#endif
