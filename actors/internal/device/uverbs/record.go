package uverbs

import (
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/handles"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
)

type kind uint8

const (
	pdKind kind = iota
	mrKind
	ahKind
	channelKind
	cqKind
	qpKind
	srqKind
	mwKind
	kinds
)

func (k kind) String() string {
	return [kinds]string{
		"protection domain", "memory region", "address handle", "completion channel", "completion queue", "queue pair",
		"shared receive queue", "memory window",
	}[k]
}

// limit is how many of a kind a device allows. Handles must also fit the
// control page, and keys their 24 bits, whatever the driver claims.
func (k kind) limit(l ib.Limits) uint32 {
	const slots, keys = queue.MaxSlots - 1, 1<<23 - 1
	return [kinds]uint32{l.PDs, min(l.MRs, keys), l.AHs, l.CQs, min(l.CQs, slots), min(l.QPs, slots), min(l.SRQs, slots), min(l.Windows, keys)}[k]
}

// record is what the device knows of any verbs object.
type record struct {
	kind    kind
	handle  abi.Handle
	number  msg.ResourceNumber
	creator *process
	// needs are the objects that this one was made from. None can be destroyed
	// while it has dependents.
	needs      []*record
	dependents map[*record]struct{}
}

func (r *record) base() *record { return r }

// name is the object's handle, as the driver knows it.
func (r *record) name() plugins.Handle { return plugins.Handle(r.handle) }

// object is a pointer to a struct that embeds record.
type object[T any] interface {
	*T
	base() *record
}

// add records a new object, if the device allows another.
func add[T any, P object[T]](c *context, table *handles.Table[T], o P, k kind, needs ...*record) error {
	d, r := c.device, o.base()
	switch limit := k.limit(d.Info.Attr.Limits); {
	case limit == 0:
		return msg.Errorf(syscall.EOPNOTSUPP, "%s has no object of the kind %v", d.Info.Name, k)
	case d.inUse[k] >= limit:
		return msg.Errorf(syscall.ENOMEM, "%s has its limit of %d of the kind %v", d.Info.Name, limit, k)
	}
	d.inUse[k]++
	*r = record{kind: k, handle: table.Add(o), number: d.nextNumber[k], creator: c.caller, needs: needs}
	d.nextNumber[k]++
	for _, needed := range needs {
		if needed.dependents == nil {
			needed.dependents = map[*record]struct{}{}
		}
		needed.dependents[r] = struct{}{}
	}
	return nil
}

// forget undoes add.
func forget[T any, P object[T]](c *context, table *handles.Table[T], o P) {
	r := o.base()
	for _, needed := range r.needs {
		delete(needed.dependents, r)
	}
	table.Remove(r.handle)
	c.device.inUse[r.kind]--
}

// find returns the object that a command wants to use.
func find[T any](table *handles.Table[T], k kind, h abi.Handle) (*T, error) {
	if o := table.Get(h); o != nil {
		return o, nil
	}
	return nil, msg.Errorf(syscall.EINVAL, "no %v has handle %d", k, h)
}

// findUnused returns the object that a command wants to destroy.
func findUnused[T any, P object[T]](table *handles.Table[T], k kind, h abi.Handle) (P, error) {
	o := P(table.Get(h))
	if o == nil {
		return nil, msg.Errorf(syscall.ENOENT, "no %v has handle %d", k, h)
	}
	for dependent := range o.base().dependents {
		return nil, msg.Errorf(syscall.EBUSY, "%v %d is in use by %v %d", k, h, dependent.kind, dependent.handle)
	}
	return o, nil
}
