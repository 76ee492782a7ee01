package node

import "time"

// linger is how long a goroutine that has emptied a mailbox waits for another.
const linger = 20 * time.Millisecond

// dispatcher runs the mailboxes of one tree of actors on goroutines that have
// run one before. The library's starts a new one whenever a mailbox stops being
// empty, and growing that goroutine's stack takes longer than handling most
// messages.
type dispatcher struct {
	// lingering reaches a goroutine that is waiting, if there is one.
	lingering chan func()
	// None waits once the tree has stopped.
	treeStopped <-chan struct{}
}

// Throughput is the library's own: how many messages pass between yields.
func (*dispatcher) Throughput() int { return 300 }

func (d *dispatcher) Schedule(mailbox func()) {
	select {
	case d.lingering <- mailbox:
	default:
		go d.work(mailbox)
	}
}

func (d *dispatcher) work(mailbox func()) {
	for idle := time.NewTimer(linger); ; {
		mailbox()
		idle.Reset(linger)
		select {
		case mailbox = <-d.lingering:
		case <-d.treeStopped:
			return
		case <-idle.C:
			return
		}
	}
}
