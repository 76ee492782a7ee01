package client

import (
	"testing"

	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// A channel that counts too few ids leaves some behind when it closes.
func TestADelayedRequestIsCountedOnItsListenersNewChannel(t *testing.T) {
	var (
		c        cmClient
		from, to channel
		err      error
	)
	if to.pipe, err = eventpipe.New("event channel"); err != nil {
		t.Fatal(err)
	}
	defer to.pipe.Close()
	var ids [3]*rdmaID
	for i := range ids {
		if ids[i], err = c.newID(&from, cm.PortSpaceTCP, ib.RC); err != nil {
			t.Fatal(err)
		}
	}
	listener, requests := ids[0], ids[1:]
	listener.requests = map[*rdmaID]struct{}{}
	for _, request := range requests {
		request.joinBacklog(listener)
	}

	listener.moveTo(&to)
	for _, request := range requests {
		request.deliver(&event{CMEvent: abi.CMEvent{Type: abi.ConnectRequest}, subject: request})
	}
	if from.ids != 0 || to.ids != 3 {
		t.Errorf("the old channel counts %d ids and the new one %d, want 0 and 3", from.ids, to.ids)
	}
}
