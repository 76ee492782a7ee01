//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/mad"
)

var briefPing = rping(3, 64)

// assertRejected waits for an rping client to report a REJ.
func assertRejected(t *testing.T, client *program, reason mad.RejectReason) {
	t.Helper()
	result, want := client.Wait(), fmt.Sprintf("RDMA_CM_EVENT_REJECTED, error %d\n", reason)
	if result.Status == 0 || !strings.Contains(result.Stdout+result.Stderr, want) {
		t.Fatalf("the client ended with status %d, want a failure with %q", result.Status, want)
	}
}

func TestNoListenerIsRejected(t *testing.T) {
	onEveryTopology(t, withOffload, func(t *testing.T, l link) {
		assertRejected(t, l.dial(briefPing, e2etest.FreePort(t)), mad.RejectBadServiceID)
		if reasons := l.near.stop().rejections(l.server); !slices.Contains(reasons, mad.RejectBadServiceID) {
			t.Errorf("the server's REJs have the reasons %v", reasons)
		}
	})
}

// acceptSlowly pauses a server until the client has repeated its REQ and got an
// MRA. The server is still paused when it returns the client.
func acceptSlowly(s trial) *program {
	s.t.Helper()
	s.serverProgram.pause()
	client := s.connect()
	client.awaitMessage(s.client, mad.AttrMRA)
	return client
}

// First the server is slow to accept, and then the client to confirm.
func TestSlowProgramsDrawMRAs(t *testing.T) {
	onEveryTopology(t, withOffload, func(t *testing.T, l link) {
		s := l.serve(briefPing)
		client := acceptSlowly(s)
		client.pause()
		s.serverProgram.resume()
		client.awaitMessage(l.server, mad.AttrMRA)
		client.resume()
		s.finish(client)

		// Linux has no timeline to show that it heeded an MRA.
		for m, state := range map[machine]cm.State{l.client: cm.MRAREQRcvd, l.server: cm.MRAREPRcvd} {
			if v, ours := m.(*verbena); ours && !v.reached(state) {
				t.Errorf("no id at %v reached %v", m.address(), state)
			}
		}
		packets := l.near.stop()
		for _, m := range []machine{l.server, l.client} {
			if packets.count(m, mad.AttrMRA) == 0 {
				t.Errorf("the capture has no MRA from %v", m.address())
			}
		}
	})
}

// A restarted stack has its old GUID and numbers its QPs from the start, so its
// first REQ names a QP that the server believes to be connected.
func TestRestartedClientIsStaleOnce(t *testing.T) {
	for _, kind := range []topology{linuxServer, overIPv4, overIPv6} {
		t.Run(kind.name, func(t *testing.T) {
			l := kind.make(t, withOffload)
			old := l.serve(rping(1_000_000, 64))
			oldClient := old.connect()
			oldClient.awaitMessage(l.server, mad.AttrRTU)
			oldClient.pause()
			s := l.serve(briefPing)

			if n := l.near.crash().count(l.client, mad.AttrDREQ); n > 0 {
				t.Fatalf("the killed stack sent %d DREQs", n)
			}
			if n := l.server.counter(cmCounter(cm.RxMsgs, mad.AttrDREQ)); n > 0 {
				t.Fatalf("the server received %d DREQs", n)
			}
			assertRejected(t, s.connect(), mad.RejectStale)
			// The server ends the old connection, of which the new stack knows nothing.
			s.serverProgram.awaitMessage(l.server, mad.AttrDREP)
			s.finish(s.connect())

			if reasons := l.near.stop().rejections(l.server); !slices.Equal(reasons, []mad.RejectReason{mad.RejectStale}) {
				t.Errorf("the server's REJs have the reasons %v", reasons)
			}
		})
	}
}
