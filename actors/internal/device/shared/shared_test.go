package shared_test

import (
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/device/shared"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/cm"
)

func TestEachMADThatAFullMailboxRefusesIsCounted(t *testing.T) {
	const sent = 20_000
	stalled, resume, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var arrived uint64
	port := node.SpawnTop(node.NewSystem(zap.NewNop()), nil, zap.NewNop(), func(node.Ref) actor.Actor {
		return actor.ReceiveFunc(func(ctx actor.Context) {
			switch ctx.Message().(type) {
			case *actor.Started:
				close(stalled)
				<-resume
			case *msg.SendMAD:
				arrived++
			case *msg.Inspect:
				close(done)
			}
		})
	})
	defer port.Stop()
	<-stalled
	device := shared.Device{Ports: []shared.Port{{Actor: port}}}
	for range sent {
		device.SendMAD(&msg.SendMAD{Send: cm.Send{To: cm.Addr{Port: 1}}})
	}
	port.Send(&msg.Inspect{})
	close(resume)
	<-done
	if dropped := device.Port(1).Counts.Dropped; arrived != 16_384 || arrived+dropped != sent {
		t.Errorf("of %d MADs, %d arrived and %d were counted as dropped", sent, arrived, dropped)
	}
}
