package driver

import (
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/mad"
)

// A restart takes milliseconds, and the connection manager seconds to repeat
// what is lost. So a datagram is kept until the process is known to have sent
// it, which the answer to any later request shows. Otherwise it goes to the
// successor, and at worst is sent twice.
const (
	maxKept      = 1024
	confirmAfter = 5 * time.Millisecond
)

type outbox struct {
	// kept is oldest first, and settled counts those that have left it.
	kept    []*msg.Transmit
	settled uint64
	// confirming is set from when a check is planned until it is answered.
	confirming bool
	timer      node.Timer
}

type confirm struct{}

func (d *driver) transmit(m *msg.Transmit) {
	o := &d.outbox
	if d.failure != nil || d.process == nil && len(o.kept) == maxKept || d.process != nil && !d.process.SendMAD(m.Datagram) {
		d.dropped++
		return
	}
	if d.process != nil && !repeatable((*mad.MAD)(&m.Datagram.MAD)) {
		return
	}
	if len(o.kept) == maxKept {
		o.settle(o.settled + 1)
	}
	o.kept = append(o.kept, m)
	d.planConfirm()
}

// repeatable reports whether a receiver knows a second copy for what it is. A
// LAP or a SIDR_REQ that has been answered would be taken for a new one.
func repeatable(m *mad.MAD) bool {
	return m.CheckCM() == nil && m.Attribute() != mad.AttrLAP && m.Attribute() != mad.AttrSIDRREQ
}

// count returns how many datagrams have ever been kept.
func (o *outbox) count() uint64 { return o.settled + uint64(len(o.kept)) }

// settle forgets the datagrams up to a count.
func (o *outbox) settle(count uint64) {
	if count > o.settled {
		clear(o.kept[:count-o.settled])
		o.kept, o.settled = o.kept[count-o.settled:], count
	}
}

func (d *driver) planConfirm() {
	if o := &d.outbox; d.process != nil && !o.confirming && len(o.kept) > 0 {
		o.confirming = true
		o.timer.Set(d.self, confirmAfter, &confirm{})
	}
}

func (d *driver) confirm() {
	if d.process == nil {
		return
	}
	o := &d.outbox
	count := o.count()
	d.ping(func() {
		o.settle(count)
		o.confirming = false
		d.planConfirm()
	})
}

// resend gives a new process the datagrams that may not have left.
func (d *driver) resend() {
	o := &d.outbox
	kept := slices.Clone(o.kept)
	o.settle(o.count())
	o.confirming = false
	for _, m := range kept {
		d.transmit(m)
	}
}
