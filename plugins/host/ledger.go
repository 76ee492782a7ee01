package host

import (
	"cmp"
	"maps"
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// Ledger keeps the requests whose effects last, so that a driver's successor
// can be told them again. Queues are not among them: they change all the time,
// and are in the state file. The zero value is empty.
type Ledger struct {
	devices  map[plugins.DeviceID]AddDevice
	ports    map[portKey]plugins.SetPort
	contexts map[plugins.ContextID]*contextLedger
}

type portKey struct {
	device plugins.DeviceID
	num    ib.PortNum
}

type contextLedger struct {
	open plugins.OpenContext
	// keepable are the objects that a driver may keep itself.
	objects, keepable map[objectKey]plugins.Command
}

type objectKind uint8

const (
	processKind objectKind = iota
	channelKind
	fileKind
	regionKind
	extentsKind
	addressKind
	memberKind
	labelKind
)

type objectKey struct {
	kind  objectKind
	name  uint64
	group ib.GID
}

// Record notes a request that has succeeded.
func (l *Ledger) Record(r Request) {
	if l.devices == nil {
		l.devices, l.contexts = map[plugins.DeviceID]AddDevice{}, map[plugins.ContextID]*contextLedger{}
		l.ports = map[portKey]plugins.SetPort{}
	}
	switch r := r.(type) {
	case AddDevice:
		l.devices[r.Spec.ID] = r
	case RemoveDevice:
		delete(l.devices, r.Device)
		maps.DeleteFunc(l.ports, func(key portKey, _ plugins.SetPort) bool { return key.device == r.Device })
		maps.DeleteFunc(l.contexts, func(_ plugins.ContextID, c *contextLedger) bool { return c.open.Device == r.Device })
	case Execute:
		l.recordCommand(r.Command)
	}
}

// Change gives a successor other settings for a device's ports, and forgets
// what was made of those that differ.
func (l *Ledger) Change(spec plugins.DeviceSpec) (undo func()) {
	old, known := l.devices[spec.ID]
	if !known {
		return func() {}
	}
	ports := maps.Clone(l.ports)
	l.devices[spec.ID] = AddDevice{Spec: spec}
	maps.DeleteFunc(l.ports, func(key portKey, _ plugins.SetPort) bool {
		return key.device == spec.ID && spec.Ports[key.num-1] != old.Spec.Ports[key.num-1]
	})
	return func() {
		if _, still := l.devices[spec.ID]; still {
			l.devices[spec.ID] = old
			for key, port := range ports {
				if key.device == spec.ID {
					l.ports[key] = port
				}
			}
		}
	}
}

func (l *Ledger) recordCommand(command plugins.Command) {
	switch c := command.(type) {
	case plugins.SetPort:
		l.ports[portKey{c.Device, c.Port}] = c
	case plugins.OpenContext:
		l.contexts[c.Context] = &contextLedger{open: c, objects: map[objectKey]plugins.Command{}, keepable: map[objectKey]plugins.Command{}}
	case plugins.CloseContext:
		delete(l.contexts, c.Context)
	case plugins.AddProcess:
		l.set(c.Context, objectKey{kind: processKind, name: uint64(c.Process)}, c)
	case plugins.RemoveProcess:
		l.set(c.Context, objectKey{kind: processKind, name: uint64(c.Process)}, nil)
	case plugins.OpenChannel:
		l.set(c.Context, objectKey{kind: channelKind, name: uint64(c.Channel)}, c)
	case plugins.CloseChannel:
		l.set(c.Context, objectKey{kind: channelKind, name: uint64(c.Channel)}, nil)
	case plugins.RegisterMR:
		l.set(c.Context, objectKey{kind: regionKind, name: uint64(c.Key)}, c)
	case plugins.DeregisterMR:
		l.set(c.Context, objectKey{kind: regionKind, name: uint64(c.Key)}, nil)
		l.set(c.Context, objectKey{kind: extentsKind, name: uint64(c.Key)}, nil)
	case plugins.MapRegion:
		l.set(c.Context, objectKey{kind: extentsKind, name: uint64(c.Key)}, c)
	case plugins.AddFile:
		l.set(c.Context, objectKey{kind: fileKind, name: uint64(c.File)}, c)
	case plugins.RemoveFile:
		l.set(c.Context, objectKey{kind: fileKind, name: uint64(c.File)}, nil)
	case plugins.CreateAH:
		l.set(c.Context, objectKey{kind: addressKind, name: uint64(c.AH)}, c)
	case plugins.DestroyAH:
		l.set(c.Context, objectKey{kind: addressKind, name: uint64(c.AH)}, nil)
	case plugins.LabelQP:
		l.set(c.Context, objectKey{kind: labelKind, name: uint64(c.QP)}, c)
	case plugins.DestroyQP:
		l.set(c.Context, objectKey{kind: labelKind, name: uint64(c.QP)}, nil)
	case plugins.AttachMulticast:
		l.set(c.Context, objectKey{memberKind, uint64(c.QP), c.Group}, c)
	case plugins.DetachMulticast:
		l.set(c.Context, objectKey{memberKind, uint64(c.QP), c.Group}, nil)
	}
}

func (l *Ledger) set(context plugins.ContextID, key objectKey, made plugins.Command) {
	region, isRegion := made.(plugins.RegisterMR)
	switch c := l.contexts[context]; {
	case c == nil:
	case made == nil:
		delete(c.objects, key)
		delete(c.keepable, key)
	case isRegion && region.Backing == nil, key.kind == extentsKind, key.kind == addressKind:
		c.keepable[key] = made
	default:
		c.objects[key] = made
	}
}

// Replay returns the requests that rebuild what lasts, each after those that
// it depends on.
func (l *Ledger) Replay() []Request { return l.replay(true) }

// ReplayUnkept is Replay for plugins.Resume.RegionsKept.
func (l *Ledger) ReplayUnkept() []Request { return l.replay(false) }

func (l *Ledger) replay(all bool) []Request {
	var requests []Request
	for _, id := range slices.Sorted(maps.Keys(l.devices)) {
		requests = append(requests, l.devices[id])
	}
	for _, port := range l.ports {
		requests = append(requests, Execute{port})
	}
	for _, id := range slices.Sorted(maps.Keys(l.contexts)) {
		c := l.contexts[id]
		requests = append(requests, Execute{c.open})
		objects := c.objects
		if all {
			objects = maps.Clone(objects)
			maps.Copy(objects, c.keepable)
		}
		for _, key := range slices.SortedFunc(maps.Keys(objects), func(a, b objectKey) int {
			return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name), slices.Compare(a.group[:], b.group[:]))
		}) {
			requests = append(requests, Execute{objects[key]})
		}
	}
	return requests
}
