package qp

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

// rule lists the attributes that a transition needs and those it allows.
type rule struct{ required, optional ib.QPAttrMask }

// ruleFor returns the rule of a transition, or false if there is no such move. It
// agrees with qp_state_table in Linux's verbs.c.
func ruleFor(service *service, from, to ib.QPState) (rule, bool) {
	only := func(wanted bool, mask ib.QPAttrMask) ib.QPAttrMask {
		if wanted {
			return mask
		}
		return 0
	}
	reliable := func(mask ib.QPAttrMask) ib.QPAttrMask { return only(service.reliable, mask) }
	connected := func(mask ib.QPAttrMask) ib.QPAttrMask { return only(service.connected, mask) }
	const (
		path    = ib.AttrAltPath | ib.AttrMigrationState
		retries = ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
		serving = ib.AttrMaxServedReads | ib.AttrMinRNRTimer
	)
	guard := connected(ib.AttrAccess) | only(!service.connected, ib.AttrQKey)
	running := ib.AttrCurrentState | guard | connected(path) | reliable(ib.AttrMinRNRTimer)

	type move struct{ from, to ib.QPState }
	switch (move{from, to}) {
	case move{ib.QPReset, ib.QPInit}:
		return rule{required: ib.AttrPKeyIndex | ib.AttrPort | guard}, true
	case move{ib.QPInit, ib.QPInit}:
		return rule{optional: ib.AttrPKeyIndex | ib.AttrPort | guard}, true
	case move{ib.QPInit, ib.QPReadyToReceive}:
		return rule{
			required: connected(ib.AttrAddress|ib.AttrPathMTU|ib.AttrDestQPN|ib.AttrRecvPSN) | reliable(serving),
			optional: ib.AttrPKeyIndex | guard | connected(ib.AttrAltPath),
		}, true
	case move{ib.QPReadyToReceive, ib.QPReadyToSend}:
		return rule{required: ib.AttrSendPSN | reliable(retries), optional: running}, true
	case move{ib.QPReadyToSend, ib.QPReadyToSend}, move{ib.QPSendDrain, ib.QPReadyToSend}:
		return rule{optional: running}, true
	case move{ib.QPSendError, ib.QPReadyToSend}:
		return rule{optional: ib.AttrCurrentState | guard}, true
	case move{ib.QPReadyToSend, ib.QPSendDrain}:
		return rule{optional: ib.AttrNotifyDrained}, true
	case move{ib.QPSendDrain, ib.QPSendDrain}:
		return rule{optional: ib.AttrPKeyIndex | guard | connected(ib.AttrAddress|path) |
			reliable(ib.AttrPort|retries|serving)}, true
	}
	return rule{}, to == ib.QPReset || to == ib.QPError && from != ib.QPReset
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), syscall.EINVAL)
}

// Modify sets the attributes that mask names. An error wraps the errno that
// Linux gives, and changes nothing.
func (q *QP) Modify(attr *ib.QPAttr, mask ib.QPAttrMask) error {
	from, to := q.Progress.State, q.Progress.State
	if mask&ib.AttrState != 0 {
		to = attr.State
	}
	rule, ok := ruleFor(q.service(), from, to)
	switch missing, extra := rule.required&^mask, mask&^(rule.required|rule.optional|ib.AttrState); {
	case !ok:
		return invalid("no transition from %v to %v", from, to)
	case missing != 0:
		return invalid("%v to %v needs %v", from, to, missing)
	case extra != 0:
		return invalid("%v to %v does not take %v", from, to, extra)
	case mask&ib.AttrCurrentState != 0 && attr.CurrentState != from:
		return invalid("the current state is %v, not %v", from, attr.CurrentState)
	}

	settings := q.Settings
	if to == ib.QPSendDrain && from != to {
		settings.Attr.NotifyDrained = false // Each drain asks for its own event.
	}
	merge(&settings.Attr, attr, mask)
	if err := q.resolve(&settings, mask); err != nil {
		return err
	}
	if err := q.resolveAlternate(&settings, attr, mask); err != nil {
		return err
	}
	switch from {
	case ib.QPReset:
		q.forget()
	case ib.QPSendError:
		q.forgetSends()
	}
	q.Settings = settings
	if mask&ib.AttrRecvPSN != 0 {
		q.Progress.ExpectedPSN = settings.Attr.RecvPSN
		q.Progress.AckPSN = q.Profile.PSNSpace.Add(settings.Attr.RecvPSN, -1)
	}
	if mask&ib.AttrSendPSN != 0 {
		psn := settings.Attr.SendPSN
		q.Progress.HeadPSN, q.Progress.UnackedPSN, q.Progress.UnsentPSN, q.sendQueue.tailPSN = psn, psn, psn, psn
		q.completer.window.reset(q.Profile)
	}
	if mask&(ib.AttrRetryCount|ib.AttrRNRRetry) != 0 {
		q.completer.restoreRetries()
	}
	if mask&ib.AttrMigrationState != 0 {
		q.setMigration(attr.Migration)
	}
	if to != from || to == ib.QPReset {
		q.enter(to)
	} else if mask&ib.AttrState != 0 && q.Carrier != nil {
		q.Carrier.Entered(to)
	}
	return nil
}

func merge(dst, src *ib.QPAttr, mask ib.QPAttrMask) {
	// Starting PSNs have 24 bits even on a link with wider ones.
	const psnMask = ib.PSN(ib.PSN24)
	set(mask&ib.AttrNotifyDrained, &dst.NotifyDrained, src.NotifyDrained)
	set(mask&ib.AttrAccess, &dst.Access, src.Access)
	set(mask&ib.AttrPKeyIndex, &dst.PKeyIndex, src.PKeyIndex)
	set(mask&ib.AttrPort, &dst.Port, src.Port)
	set(mask&ib.AttrQKey, &dst.QKey, src.QKey)
	set(mask&ib.AttrAddress, &dst.Address, src.Address)
	set(mask&ib.AttrPathMTU, &dst.PathMTU, src.PathMTU)
	set(mask&ib.AttrTimeout, &dst.Timeout, src.Timeout)
	set(mask&ib.AttrRetryCount, &dst.RetryCount, min(src.RetryCount, 7))
	set(mask&ib.AttrRNRRetry, &dst.RNRRetry, min(src.RNRRetry, ib.RetryForever))
	set(mask&ib.AttrRecvPSN, &dst.RecvPSN, src.RecvPSN&psnMask)
	set(mask&ib.AttrMaxReads, &dst.MaxReads, src.MaxReads)
	set(mask&ib.AttrMinRNRTimer, &dst.MinRNRTimer, src.MinRNRTimer&ib.MaxRNRTimer)
	set(mask&ib.AttrSendPSN, &dst.SendPSN, src.SendPSN&psnMask)
	set(mask&ib.AttrMaxServedReads, &dst.MaxServedReads, src.MaxServedReads)
	set(mask&ib.AttrDestQPN, &dst.DestQPN, src.DestQPN)
}

func set[T any](named ib.QPAttrMask, field *T, value T) {
	if named != 0 {
		*field = value
	}
}

// resolve checks merged attributes against the device, and fills in what
// follows from them.
func (q *QP) resolve(s *Settings, mask ib.QPAttrMask) error {
	attr, device := &s.Attr, q.Profile.Device
	depth := min(device.Limits.ReadDepth, MaxReadDepth)
	switch {
	case mask&ib.AttrPathMTU != 0 && !attr.PathMTU.Valid():
		return invalid("path MTU code %d", attr.PathMTU)
	case attr.Timeout > ib.MaxTimeCode:
		return invalid("timeout code %d", attr.Timeout)
	case attr.DestQPN > ib.MulticastQPN:
		return invalid("destination QP %#x has more than 24 bits", attr.DestQPN)
	case attr.MaxReads > depth || attr.MaxServedReads > depth:
		return invalid("read depths %d and %d, where the device allows %d", attr.MaxReads, attr.MaxServedReads, depth)
	}
	if mask&(ib.AttrPort|ib.AttrPKeyIndex) != 0 {
		port := device.Port(attr.Port)
		switch {
		case port == nil:
			return invalid("no port %d", attr.Port)
		case int(attr.PKeyIndex) >= len(port.PKeys):
			return invalid("no P_Key at index %d", attr.PKeyIndex)
		}
		s.PKey = port.PKeys[attr.PKeyIndex]
		if !q.service().connected {
			attr.PathMTU = port.MTU
		}
	}
	if mask&(ib.AttrAddress|ib.AttrPort) == 0 || attr.Address == (ib.Address{}) && mask&ib.AttrAddress == 0 {
		return nil
	}
	if attr.Address.Port != attr.Port {
		return invalid("the address is on port %d and the QP on port %d", attr.Address.Port, attr.Port)
	}
	var err error
	s.Route, err = RouteOf(device, &attr.Address)
	return err
}

// RouteOf checks an address against a device and returns the route it names.
func RouteOf(device *ib.DeviceAttr, a *ib.Address) (packet.Route, error) {
	port := device.Port(a.Port)
	if port == nil {
		return packet.Route{}, invalid("no port %d", a.Port)
	}
	route := packet.Route{SL: a.SL}
	if port.LinkLayer != ib.LinkEthernet {
		route.SLID, route.DLID = port.LID, a.DLID
		if !a.Global {
			return route, nil
		}
	}
	switch {
	case !a.Global:
		return route, invalid("a RoCE address needs a GID")
	case int(a.SGIDIndex) >= len(port.GIDs) || port.GIDs[a.SGIDIndex].IsZero():
		return route, invalid("no GID at index %d", a.SGIDIndex)
	case a.DGID.IsZero():
		return route, invalid("the destination GID is zero")
	}
	route.Source, route.Dest = port.GIDs[a.SGIDIndex], a.DGID
	route.FlowLabel, route.TrafficClass, route.HopLimit = a.FlowLabel&0xFFFFF, a.TrafficClass, a.HopLimit
	return route, nil
}

func (q *QP) enter(state ib.QPState) {
	q.Progress.State, q.Progress.Draining = state, state == ib.QPSendDrain
	switch state {
	case ib.QPReset:
		// Queued work is dropped without completions.
		q.Settings, q.Progress = Settings{}, Progress{}
		q.Progress.SendIndex, _ = q.SendRing.Producer()
		q.Progress.RecvIndex, _ = q.RecvRing.Producer()
		q.forget()
	case ib.QPError:
		q.Progress.Hidden, q.Progress.Inbound = Hidden{}, Inbound{}
		q.forget()
		q.completer.flushSends()
		q.responder.flushReceives()
		if q.Shared != nil {
			q.responder.leaveShared()
		}
	case ib.QPSendError:
		q.Progress.HeadPSN, q.Progress.UnackedPSN = q.Progress.UnsentPSN, q.Progress.UnsentPSN
		q.forgetSends()
		q.completer.flushSends()
	case ib.QPSendDrain:
		q.completer.checkDrained()
	}
	if q.Carrier != nil {
		q.Carrier.Entered(state)
	}
}

// Query returns the current attributes.
func (q *QP) Query() ib.QPAttr {
	attr := q.Settings.Attr
	attr.Draining = q.Progress.Draining
	attr.State, attr.CurrentState, attr.Migration = q.Progress.State, q.Progress.State, q.Progress.Migration
	return attr
}
