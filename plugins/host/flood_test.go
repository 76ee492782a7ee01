package host

import (
	"errors"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/verbena-rdma/verbena/plugins/internal/pb"
)

func TestWhatCountsAsAFlood(t *testing.T) {
	var (
		event  = &pb.Response{Body: &pb.Response_Event{}}
		reply  = &pb.Response{Body: &pb.Response_Reply{}}
		mad    = &pb.Response{Body: &pb.Response_Mad{}}
		notice = &pb.Response{Body: &pb.Response_Notice{}}
	)
	for name, c := range map[string]struct {
		round    []*pb.Response
		pause    time.Duration
		want     error
		warnings int
	}{
		"events":               {[]*pb.Response{event}, time.Microsecond, ErrProtocol, 0},
		"unknown messages":     {[]*pb.Response{{}}, time.Microsecond, ErrProtocol, 0},
		"steady events":        {[]*pb.Response{event}, time.Millisecond, nil, 0},
		"events with commands": {[]*pb.Response{reply, event, event}, 0, nil, 0},
		"MADs":                 {[]*pb.Response{mad}, time.Microsecond, nil, 1},
		"notices":              {[]*pb.Response{notice}, time.Microsecond, nil, 1},
		"steady MADs":          {[]*pb.Response{mad}, 100 * time.Microsecond, nil, 0},
	} {
		core, logged := observer.New(zap.WarnLevel)
		gate, now := newFloodGate(zap.New(core)), time.Unix(0, 0)
		var err error
		for i := 0; i < eventBurst+1000 && err == nil; i++ {
			now = now.Add(c.pause)
			for _, response := range c.round {
				err = errors.Join(err, gate.admit(response, now))
			}
		}
		if !errors.Is(err, c.want) || logged.Len() != c.warnings {
			t.Errorf("%s: got %v and %d warnings", name, err, logged.Len())
		}
	}
}
