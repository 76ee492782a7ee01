package node

import "time"

// linger is how long a goroutine that has emptied a mailbox waits for another.
const linger = 20 * time.Millisecond

// dispatcher runs mailboxes on goroutines that have run one before. The
// library's starts a new one whenever a mailbox stops being empty, and growing
// that goroutine's stack takes longer than handling most messages.
type dispatcher struct{}

// lingering reaches a goroutine that is waiting, if there is one.
var lingering = make(chan func())

// Throughput is the library's own: how many messages pass between yields.
func (dispatcher) Throughput() int { return 300 }

func (dispatcher) Schedule(mailbox func()) {
	select {
	case lingering <- mailbox:
	default:
		go work(mailbox)
	}
}

func work(mailbox func()) {
	for idle := time.NewTimer(linger); ; {
		mailbox()
		idle.Reset(linger)
		select {
		case mailbox = <-lingering:
		case <-idle.C:
			return
		}
	}
}
