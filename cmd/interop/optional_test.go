//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/ib"
)

func TestSharedQueuesAndWindows(t *testing.T) {
	program := e2etest.CompileC(t, "testdata/lender.c")
	lender := stock{
		commands: func(server machine) commands {
			address := server.address().String()
			return commands{server: []string{program, "-s", address}, client: []string{program, "-c", address}}
		},
		success: "lent and given back", payload: 3 * unaligned,
	}
	for _, kind := range []topology{linuxServer, linuxClient} {
		t.Run(kind.name, func(t *testing.T) {
			l := kind.make(t, withOffload)
			l.run(lender)
			l.run(pingpong("ibv_srq_pingpong", ib.RC, unaligned))
		})
	}
}

// Linux only sends: its Soft-RoCE never joins the IP group, and so hears nothing.
func TestMulticast(t *testing.T) {
	for _, kind := range []topology{linuxClient, overIPv4, overIPv6} {
		t.Run(kind.name, func(t *testing.T) {
			l, group := kind.make(t, withOffload), "239.1.1.1"
			if l.server.address().Is6() {
				group = "ff0e::1234"
			}
			mckey := func(m machine, more ...string) *program {
				return m.start(with(strings.Fields("stdbuf -oL mckey -C 10 -S 500 -m "+group+" -b "+m.address().String()), more...)...)
			}
			receiver := mckey(l.server)
			receiver.AwaitOutput("joined dgid")
			mckey(l.client, "-s").Pass()
			receiver.Pass()
			if received := l.server.counter(rxPayloadBytes); received != 10*500 {
				t.Errorf("%d bytes were received, want %d", received, 10*500)
			}
		})
	}
}
