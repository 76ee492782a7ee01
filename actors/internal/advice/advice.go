// Package advice has the usual causes of failures, and their remedies, in words.
package advice

import (
	"cmp"
	"strings"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Split takes apart a text of the form "cause; remedy".
func Split(text string) (cause, remedy string) {
	cause, remedy, _ = strings.Cut(text, "; ")
	return cause, remedy
}

// OnErrno returns the remedy for a call that was refused with no better one.
func OnErrno(errno syscall.Errno) string {
	switch errno {
	case syscall.EADDRINUSE:
		return "choose another port, or end the program that has it"
	case syscall.EADDRNOTAVAIL:
		return "`verbena ps` lists the devices' addresses"
	case syscall.EBUSY:
		return "destroy what uses it first"
	case syscall.ENOMEM:
		return "free some objects, or raise the device's limits"
	case syscall.EOPNOTSUPP, syscall.ENOSYS:
		return "Verbena does not have that, though programs often only try it"
	}
	return ""
}

// OnStatus returns the remedy for work that has completed with an error.
func OnStatus(status ib.WCStatus) string {
	switch status {
	case ib.WCRetryExceeded:
		return "check that the peer's queue pair is in RTR or RTS, and that both ends agree on GID, QP number, PSN and P_Key"
	case ib.WCRNRRetryExceeded:
		return "post receives before the peer sends, or set rnr_retry to 7"
	case ib.WCLocalProtectionError:
		return "check the lkey, the range, and the access flags of the region"
	case ib.WCRemoteAccessError:
		return "check the rkey, the range, and the access flags of the peer's region and queue pair"
	case ib.WCLocalLengthError:
		return "compare the message's length with the receive's, and with the device's max_msg_sz"
	case ib.WCRemoteInvalidRequest, ib.WCRemoteOperationError:
		return "the peer's own error has the cause"
	}
	return ""
}

// OnRejection returns the remedy for a connection that the peer has rejected.
func OnRejection(reason mad.RejectReason) string {
	switch reason {
	case mad.RejectBadServiceID:
		return "start the server first, on the same stack, as `verbena run --server` does"
	case mad.RejectConsumer:
		return "look at the server, and at the address that it listens on"
	case mad.RejectStale:
		return "connect again"
	}
	return ""
}

// drops has a cause, and perhaps a remedy, for each counter under drops/.
var drops = map[string]string{
	"truncated":           "a packet was too short to read",
	"malformed":           "a packet could not be read",
	"unknown_opcode":      "a packet had an opcode that Verbena does not know",
	"icrc":                "a packet had a wrong ICRC; look for NAT on the way, or set offload = false at the sender",
	"no_such_qp":          "a packet was for a queue pair that does not exist; check dest_qp_num, and that the peer has not destroyed it",
	"qp_state":            "a packet was for a queue pair that is not ready to receive; move it to RTR before the peer sends",
	"opcode":              "a packet was for a queue pair of another type",
	"not_the_peer":        "a packet came from an address that its queue pair is not connected to; check the GIDs and sgid_index of both ends",
	"pkey":                "the P_Keys of the two ends differ; give both ports a common partition",
	"qkey":                "the Q_Keys of the two ends differ; send with the receiver's Q_Key",
	"out_of_sequence":     "a packet came after a gap in the PSNs; unless packets are being lost, check sq_psn against the peer's rq_psn",
	"stale_response":      "a response answered nothing that was outstanding",
	"forgotten_request":   "a repeated READ or atomic was no longer remembered",
	"no_receive":          "an unreliable message found no receive; post receives before the peer sends",
	"too_long":            "a message was longer than its receive or the MTU; a UD receive needs 40 more bytes for the GRH",
	"refused":             "a packet broke a rule of UC, or followed a request that RC had refused",
	"link_down":           "a packet met a link that was down",
	"not_a_mad":           "a packet for QP 1 was no management datagram",
	"mad_backlog":         "MADs came faster than the stack could take them",
	"no_route":            "no port has a packet's destination, or the host has no route there; check the GID and sgid_index",
	"exceeds_link_mtu":    "a packet was longer than the link's MTU; lower the port's mtu, or raise the interface's",
	"send_refused":        "the host refused to send a packet; check its firewall",
	"send_buffer_full":    "the socket's send buffer was full; raise net.core.wmem_max",
	"receive_buffer_full": "the socket's receive buffer was full; raise net.core.rmem_max",
	"mux_pkey":            "the P_Keys of the two ends differ; give both functions a common partition in pkeys",
	"mux_mapping_cap":     "the function has its limit of connections; raise max_mappings",
	"needs_grh":           "a packet for a shared LID had no GRH; give the program a GID index",
}

// OnDrop explains a reason for dropping packets.
func OnDrop(reason string) (cause, remedy string) {
	return Split(cmp.Or(drops[reason], "the driver dropped a packet; its manual explains this counter"))
}
