package root

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

// This file finds who is to raise an event on demand.

// eventNamed returns the value of an event of one kind, if it has that name.
func eventNamed[T interface {
	~uint32
	fmt.Stringer
}](name fault.EventName) (event T, found bool) {
	const beyondAll = 32
	for ; event < beyondAll; event++ {
		if strings.EqualFold(event.String(), string(name)) {
			return event, true
		}
	}
	return event, false
}

// targetOfEvent returns the nearest thing to a trigger that can have the event.
func targetOfEvent(name fault.EventName, on *msg.Consult) string {
	s, device := &on.Subject, msg.Device{Name: on.Subject.Device}
	var qp, port string
	if s.QP != 0 {
		qp = device.QPPath(s.QP)
	}
	if s.Port != 0 {
		port = device.PortPath(s.Port)
	}
	switch event, isAsync := eventNamed[ib.AsyncEvent](name); {
	case !isAsync:
		return cmp.Or(on.ID, qp, port, s.Device)
	case event.OfPort():
		return cmp.Or(port, s.Device)
	case event == ib.EventDeviceFatal:
		return s.Device
	}
	return cmp.Or(qp, s.Device)
}

func (j *injector) raise(a *action) {
	r, cause := j.root, a.cause
	cause.By = fmt.Sprint(strings.ToUpper(string(a.Event)), "; ", cause.By)
	ask := func(whom node.Ref, m msg.Raise) {
		done := a.Add()
		m.Pattern = a.Target
		node.Request(r.self, whom, func(reply node.Reply[[]string]) node.Message { m.Reply = reply; return &m }, func(raised []string, _ error) {
			for _, path := range raised {
				a.result.Names = append(a.result.Names, path)
				r.reporter.noteFault(path, a.Do, cause)
			}
			done()
		})
	}
	if event, isAsync := eventNamed[ib.AsyncEvent](a.Event); isAsync {
		for _, d := range r.devices.live() {
			ask(d.Actor, msg.Raise{Async: event})
		}
		return
	}
	event, _ := eventNamed[abi.CMEventType](a.Event)
	present := r.devices.present()
	for _, c := range r.clients.byID {
		if c.op != abi.OpOpenCM || c.stopped {
			continue
		}
		m := msg.Raise{CM: event}
		if i := slices.IndexFunc(present, func(s *slot) bool { return c.scope.Has(s.device.Name) }); i >= 0 {
			m.Device, m.Attr = present[i].device, present[i].attr()
		}
		ask(c.actor, m)
	}
}
