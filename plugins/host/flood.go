package host

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/plugins/internal/pb"
)

const (
	// A driver may raise two events for every queue pair at once, and more for
	// each command that it answers.
	eventBurst, eventRate, eventsPerReply = 1 << 18, 1000, 16
	// Ten thousand connections that are made at once stay within these.
	madBurst, madRate = 1 << 16, 20_000
	// warningPause spaces the reports of a flood that goes on.
	warningPause = time.Minute
)

// floodGate watches how much a driver sends unasked. Events cannot be dropped,
// so too many end the process. MADs and notices can, and are no fault of the
// driver's if a peer or a fault rule causes them, so those are only reported.
type floodGate struct {
	log               *zap.Logger
	events, droppable budget
	warned            time.Time
}

func newFloodGate(log *zap.Logger) *floodGate {
	return &floodGate{log: log, events: budget{burst: eventBurst, perSecond: eventRate}, droppable: budget{burst: madBurst, perSecond: madRate}}
}

func (g *floodGate) admit(response *pb.Response, now time.Time) error {
	switch response.GetBody().(type) {
	case *pb.Response_Reply:
		g.events.refund(eventsPerReply)
	case *pb.Response_Mad, *pb.Response_Notice:
		if !g.droppable.spend(now) && now.Sub(g.warned) >= warningPause {
			g.warned = now
			g.log.Warn("the driver floods the stack with MADs or notices; those that it has no room for are dropped")
		}
	default:
		if !g.events.spend(now) {
			return fmt.Errorf("%w: it floods the stack, with over %d events that no command has caused", ErrProtocol, eventBurst)
		}
	}
	return nil
}

// budget is a token bucket. It starts full.
type budget struct {
	burst, perSecond float64
	spent            float64
	last             time.Time
}

// spend takes one token, if there is one.
func (b *budget) spend(now time.Time) bool {
	b.refund(b.perSecond * now.Sub(b.last).Seconds())
	b.last = now
	if b.spent+1 > b.burst {
		return false
	}
	b.spent++
	return true
}

func (b *budget) refund(tokens float64) { b.spent = max(0, b.spent-tokens) }
