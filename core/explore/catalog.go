package explore

import (
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

// This file says which faults fit which moments.

const (
	// lateness is twice the shortest protocol timer, so that what is late is also sent again.
	lateness = 100 * time.Millisecond
	// outage is shorter than seven transport retries at their fastest.
	outage = 200 * time.Millisecond
)

// effort ranks faults by how seldom they show a bug. It scales a trial's cost.
type effort float64

const (
	likely   effort = 1
	possible effort = 1.5
	unlikely effort = 2.5
	// onRequest marks what hardware does not do, or what does not heal.
	onRequest effort = 3
)

// option is a fault that fits a moment. Its rule has only the action's keys.
type option struct {
	rule   fault.Rule
	effort effort
}

var (
	allocatingVerbs = []string{
		"get_context", "alloc_pd", "reg_mr", "alloc_mw", "create_channel", "create_cq", "resize_cq", "create_qp", "create_srq",
		"create_typed_srq", "create_ah", "attach_multicast", "create_id", "resolve_addr", "resolve_route", "connect", "accept", "join_multicast",
	}
	postingVerbs = []string{"post_send", "post_recv", "post_srq_recv"}
	// racingVerbs are those that a peer or an event can overtake.
	racingVerbs = slices.Concat(postingVerbs, []string{"req_notify_cq", "modify_qp", "listen", "connect", "accept", "disconnect", "destroy_qp"})
	// watchedVerbs are all that have an option.
	watchedVerbs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(allocatingVerbs, racingVerbs, []string{"bind"}))))
)

// optionsAt returns the faults that fit a moment.
func optionsAt(m *moment) (options []option) {
	offer := func(fits bool, e effort, rule fault.Rule) {
		if fits {
			options = append(options, option{rule, e})
		}
	}
	class, name := m.on.Split()
	is := func(names ...string) bool { return slices.Contains(names, name) }
	late := fault.Rule{Do: fault.Delay, Delay: lateness}
	errno := func(e syscall.Errno) fault.Rule { return fault.Rule{Do: fault.Fail, Errno: e} }
	retriesExceeded := fault.Rule{Do: fault.Fail, Status: ib.WCRetryExceeded}
	down := fault.Rule{Do: fault.Down, Target: m.port, For: outage}
	unplug := fault.Rule{Do: fault.Unplug, Target: m.device, For: outage}

	switch class {
	case fault.Verb:
		offer(is(allocatingVerbs...), likely, errno(syscall.ENOMEM))
		offer(is(postingVerbs...), possible, errno(syscall.ENOMEM))
		offer(m.resolves, likely, errno(syscall.ETIMEDOUT))
		offer(is("bind", "listen"), likely, errno(syscall.EADDRINUSE))
		offer(is("req_notify_cq"), onRequest, errno(syscall.EIO))
		offer(is(racingVerbs...), possible, late)
	case fault.CM:
		offer(true, likely, fault.Rule{Do: fault.Drop})
		offer(is("req", "rep", "sidr_req"), likely, fault.Rule{Do: fault.Reject})
		offer(true, possible, late)
		offer(true, unlikely, fault.Rule{Do: fault.Duplicate})
		offer(true, unlikely, down)
		offer(true, onRequest, fault.Rule{Do: fault.Reorder})
		offer(true, onRequest, fault.Rule{Do: fault.Corrupt})
	case fault.Packet:
		isRequest := !strings.HasSuffix(name, "ack") && !strings.Contains(name, "response") && !strings.HasPrefix(name, "tid_")
		offer(true, possible, fault.Rule{Do: fault.Drop})
		offer(m.reliable && isRequest, likely, retriesExceeded)
		offer(m.reliable && strings.HasPrefix(name, "send_"), unlikely, fault.Rule{Do: fault.RNR})
		offer(true, unlikely, late)
		offer(m.reliable && isRequest, unlikely, fault.Rule{Do: fault.Duplicate})
		offer(isRequest, unlikely, down)
		offer(isRequest, possible, unplug)
		offer(true, onRequest, fault.Rule{Do: fault.Reorder})
		offer(true, onRequest, fault.Rule{Do: fault.Corrupt})
		offer(isRequest, onRequest, fault.Rule{Do: fault.Overrun})
		offer(isRequest, onRequest, fault.Rule{Do: fault.MoveGID, Target: m.port})
	case fault.Completion:
		offer(true, possible, late)
		offer(m.reliable && is("send"), likely, retriesExceeded)
		offer(is("recv"), possible, fault.Rule{Do: fault.Raise, Event: "qp_fatal"})
	case fault.Event:
		offer(is("addr_resolved", "route_resolved"), likely, errno(syscall.ETIMEDOUT))
		offer(is("connect_request", "established", "disconnected", "rejected", "multicast_join"), possible, late)
		offer(is("established"), possible, fault.Rule{Do: fault.Raise, Event: "addr_change"})
	case fault.State:
		offer(is("req_sent", "req_rcvd", "rep_sent", "established", "dreq_sent"), possible, unplug)
		offer(is("req_rcvd", "rep_rcvd", "established"), onRequest, fault.Rule{Do: fault.Kill})
	}
	offer(m.program != "" && (class == fault.Verb || class == fault.Completion), onRequest, fault.Rule{Do: fault.Stop, For: outage})
	return options
}

// unnoticeable reports whether a correct program is bound to survive a fault at
// a moment, provided that the protocol has not given up.
func unnoticeable(rule fault.Rule, m *moment) bool {
	class, _ := rule.On.Split()
	repaired := slices.Contains([]fault.Action{fault.Drop, fault.Delay, fault.Duplicate, fault.Reorder, fault.Corrupt, fault.RNR}, rule.Do)
	return repaired && (class != fault.Packet || m != nil && m.reliable)
}
