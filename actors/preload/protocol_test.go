package preload

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

// agreed maps C expressions to the values that Go has for them.
var agreed = map[string]uintptr{
	"FRAME_VERSION": abi.Version,
	"FRAME_MAX":     abi.MaxFrame,

	"OP_OPEN_VERBS":    uintptr(abi.OpOpenVerbs),
	"OP_OPEN_CM":       uintptr(abi.OpOpenCM),
	"OP_WRITE":         uintptr(abi.OpWrite),
	"OP_OPEN_CHANNEL":  uintptr(abi.OpOpenChannel),
	"OP_CLOSE_CHANNEL": uintptr(abi.OpCloseChannel),
	"OP_OPEN_MAD":      uintptr(abi.OpOpenMAD),
	"OP_IOCTL":         uintptr(abi.OpIoctl),
	"OP_ADMIT":         uintptr(abi.OpAdmit),
	"OP_JOIN_VERBS":    uintptr(abi.OpJoinVerbs),
	"OP_LEAVE":         uintptr(abi.OpLeave),
	"WANTS_PREPARED":   abi.WantsPrepared,
	"PREPARED_REVOKED": uintptr(abi.PreparedRevoked),
	"MAX_PREPARED":     abi.MaxPrepared,
	"OP_OPEN_NETLINK":  uintptr(abi.OpOpenNetlink),

	"OP_SHOW_COUNTERS": uintptr(abi.OpShowCounters), "WRITTEN_FOR_LINUX": abi.WrittenForLinux,
	"VERB_ADVISE_MR": abi.AdviseMRCode, "ADVICE_WAITS": uintptr(abi.AdviceWaits),
	"PREFETCH_WRITE": uintptr(abi.PrefetchWrite), "PREFETCH_PRESENT": uintptr(abi.PrefetchPresent),

	"CONTROL_SHARING": queue.SharingOffset, "SHARE_FILES": uintptr(queue.ShareFiles), "SHARE_ALL": uintptr(queue.ShareAll),
	"MAX_EXTENTS": abi.MaxExtents, "sizeof(struct backing)": abi.BackingLen, "offsetof(struct extent, offset)": unsafe.Offsetof(abi.Extent{}.Offset),

	"OP_DATA_VERB":       uintptr(abi.OpDataVerb),
	"DATA_POST_SEND":     uintptr(abi.PostSend),
	"DATA_POST_RECV":     uintptr(abi.PostRecv),
	"DATA_POST_SRQ_RECV": uintptr(abi.PostSRQRecv),
	"DATA_REQ_NOTIFY_CQ": uintptr(abi.ReqNotifyCQ),

	"OP_OPEN_SANITIZER": uintptr(abi.OpOpenSanitizer),
	"CONTROL_SANITIZED": queue.SanitizedOffset, "CONTROL_LOGGING": queue.LoggingOffset, "CONTROL_LOGGED": queue.LoggedOffset,
	"CONTROL_LANDED": queue.LandedOffset, "CONTROL_UNMAPPINGS": queue.UnmappingsOffset, "CONTROL_USES": queue.UsesOffset,
	"CONTROL_ACCESSES": queue.AccessesOffset, "LOGGED_ACCESSES": queue.LoggedAccesses, "ACCESS_KIND_SHIFT": queue.AccessKindShift,
	"ACCESS_READ": uintptr(queue.Read), "ACCESS_PEERS_WRITE": uintptr(queue.PeersWrite), "sizeof(struct logged_access)": queue.AccessLen,

	"SANITIZER_ATTACH": uintptr(sanitize.Attach), "SANITIZER_DETACH": uintptr(sanitize.Detach), "SANITIZER_REGISTER": uintptr(sanitize.Register),
	"SANITIZER_DEREGISTER": uintptr(sanitize.Deregister), "SANITIZER_USE": uintptr(sanitize.Use), "SANITIZER_UNMAP": uintptr(sanitize.Unmap),
	"SANITIZER_FIRST_MISUSE": uintptr(sanitize.SendBufferChanged), "MISUSE_SEND_BUFFER_CHANGED": uintptr(sanitize.SendBufferChanged),
	"MISUSE_SEND_QUEUE_OVERFLOW": uintptr(sanitize.SendQueueOverflow), "MISUSE_CQ_TOO_SMALL": uintptr(sanitize.CQTooSmall),
	"MISUSE_REGION_IN_USE": uintptr(sanitize.RegionInUse), "MISUSE_MISSING_FENCE": uintptr(sanitize.MissingFence),
	"MISUSE_RECEIVE_QUEUE_OVERFLOW": uintptr(sanitize.ReceiveQueueOverflow), "MISUSE_RECEIVE_POSTED_TWICE": uintptr(sanitize.ReceivePostedTwice),
	"MISUSE_ADDRESS_IN_USE": uintptr(sanitize.AddressInUse), "MISUSE_UNACKNOWLEDGED_EVENTS": uintptr(sanitize.UnacknowledgedEvents),
	"SANITIZER_DOUBTFUL": uintptr(sanitize.Doubtful), "SANITIZER_GONE": uintptr(sanitize.Gone),
	"SANITIZER_ABORT": uintptr(sanitize.Abort), "SANITIZER_WHOLE": uintptr(sanitize.Whole),
	"SANITIZER_RECEIVE": uintptr(sanitize.Receive), "SANITIZER_PATTERN": queue.UndefinedByte, "SANITIZER_FRAMES": sanitize.MaxFrames,
	"sizeof(struct sanitizer_message)":           unsafe.Sizeof(sanitize.Message{}),
	"offsetof(struct sanitizer_message, limit)":  unsafe.Offsetof(sanitize.Message{}.Limit),
	"offsetof(struct sanitizer_message, length)": unsafe.Offsetof(sanitize.Message{}.Length),

	"WATCH_MAX_FRAMES":                      abi.MaxWatchFrames,
	"WATCH_BACKTRACE_SIGNAL":                abi.WatchBacktraceSignal,
	"sizeof(struct watch_report)":           unsafe.Sizeof(abi.WatchReport{}),
	"offsetof(struct watch_report, thread)": unsafe.Offsetof(abi.WatchReport{}.Thread),

	"CONTEXT_SECRET_BYTES": unsafe.Sizeof(abi.ContextSecret{}),

	"sizeof(struct request_header)":            abi.HeaderLen,
	"offsetof(struct request_header, version)": unsafe.Offsetof(abi.RequestHeader{}.Version),
	"offsetof(struct request_header, op)":      unsafe.Offsetof(abi.RequestHeader{}.Op),
	"offsetof(struct request_header, file)":    unsafe.Offsetof(abi.RequestHeader{}.File),
	"offsetof(struct request_header, arg)":     unsafe.Offsetof(abi.RequestHeader{}.Arg),
	"sizeof(struct reply_header)":              abi.HeaderLen,
	"offsetof(struct reply_header, error)":     unsafe.Offsetof(abi.ReplyHeader{}.Errno),
	"offsetof(struct reply_header, file)":      unsafe.Offsetof(abi.ReplyHeader{}.File),
	"offsetof(struct reply_header, pointer)":   unsafe.Offsetof(abi.ReplyHeader{}.Pointer),

	"CONTROL_SLOTS":       queue.MaxSlots,
	"CONTROL_SLEEPING":    queue.SleepingOffset,
	"CONTROL_ADAPTER_CPU": queue.AdapterCPUOffset,
	"CONTROL_POLLER_CPU":  queue.PollerCPUOffset,
	"CONTROL_RULED":       queue.RuledOffset,
	"CONTROL_SUMMARY":     queue.SummaryOffset,
	"CONTROL_READY":       queue.ReadyOffset,
	"CONTROL_QP":          queue.QPOffset,
	"CONTROL_ARM":         queue.ArmOffset,
	"CONTROL_BYTES":       queue.ControlBytes,

	"QP_MAY_SEND":       uintptr(queue.MaySend),
	"QP_MAY_RECEIVE":    uintptr(queue.MayReceive),
	"QP_AWAITS_RECEIVE": uintptr(queue.AwaitsReceive),
	"ARM_SOLICITED":     uintptr(queue.ArmSolicited),
	"ARM_ALL":           uintptr(queue.ArmAll),
	"MIN_INLINE":        queue.MinInline,
	"MAX_INLINE":        queue.MaxInline,
	"SHARED_SLOT":       uintptr(queue.SharedSlot),

	"VERBS_MAJOR":       sysfs.VerbsMajor,
	"VERBS_FIRST_MINOR": sysfs.FirstVerbsMinor,
	"CM_MAJOR":          uintptr(sysfs.CMNode.Major),
	"CM_MINOR":          uintptr(sysfs.CMNode.Minor),
}

var agreedStrings = map[string]string{
	"SOCKET_VARIABLE": abi.SocketEnv, "ROOT_VARIABLE": abi.RootEnv, "KEY_VARIABLE": abi.KeyEnv, "VIEW_SOCKET_SUFFIX": abi.ViewSocketSuffix,
	"WATCH_SOCKET_SUFFIX": abi.WatchSocketSuffix,
}

func TestHeaderAgreesWithGo(t *testing.T) {
	var source strings.Builder
	source.WriteString("#include <stddef.h>\n#include \"protocol.h\"\n")
	for expression, value := range agreed {
		fmt.Fprintf(&source, "_Static_assert(%s == %d, \"in Go, %[1]s is %[2]d\");\n", expression, value)
	}
	cc := exec.Command("cc", "-fsyntax-only", "-I", "src/base", "-x", "c", "-")
	cc.Stdin = strings.NewReader(source.String())
	if output, err := cc.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestEveryValueInTheHeaderIsChecked(t *testing.T) {
	header, err := os.ReadFile(filepath.Join("src", "base", "protocol.h"))
	if err != nil {
		t.Fatal(err)
	}
	for _, definition := range regexp.MustCompile(`(?m)^#define (\w+)[ \t]+(\S+)`).FindAllStringSubmatch(string(header), -1) {
		name, value := definition[1], definition[2]
		if _, checked := agreed[name]; !checked && value != strconv.Quote(agreedStrings[name]) {
			t.Errorf("%s is not held to Go's value", name)
		}
	}
}

func TestStructuresAgreeWithLibibverbs(t *testing.T) {
	members := map[string]string{
		"pd": "handle", "srq": "context handle", "cq": "context handle", "cq_ex": "handle start_poll next_poll end_poll", "qp": "pd handle",
		"qp_ex":    "wr_set_inline_data wr_set_inline_data_list wr_complete wr_abort",
		"data_buf": "address=addr length", "sge": "address=addr length key=lkey",
		"send_wr": "next list=sg_list count=num_sge opcode flags=send_flags target=wr",
		"recv_wr": "id=wr_id next",
		"context": "poll_cq=ops.poll_cq post_srq_recv=ops.post_srq_recv post_send=ops.post_send post_recv=ops.post_recv fd=cmd_fd",
	}
	var rename, restore, claims strings.Builder
	for name, list := range members {
		fmt.Fprintf(&rename, "#define ibv_%s our_%[1]s\n", name)
		fmt.Fprintf(&restore, "#undef ibv_%s\n", name)
		for member := range strings.FieldsSeq(list) {
			ours, theirs, _ := strings.Cut(member, "=")
			fmt.Fprintf(&claims, "_Static_assert(offsetof(struct our_%s, %s) == offsetof(struct ibv_%[1]s, %[3]s), \"%[1]s.%[2]s\");\n", name, ours, cmp.Or(theirs, ours))
		}
	}
	cc := exec.Command("cc", "-fsyntax-only", "-D_GNU_SOURCE", "-I", "src/provider", "-x", "c", "-")
	cc.Stdin = strings.NewReader(rename.String() + "#include \"ibverbs.h\"\n" + restore.String() + "#include <infiniband/verbs.h>\n" + claims.String())
	if output, err := cc.CombinedOutput(); err != nil {
		t.Errorf("cc, which needs libibverbs-dev: %v\n%s", err, output)
	}
}
