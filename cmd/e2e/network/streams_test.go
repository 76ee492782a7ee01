package network

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestTenThousandStreamsOnOneDevice(t *testing.T) {
	session, ctx := start(t, stack.Options{}), limited(t)
	listener := must.Get(session.Listen(ctx, "127.0.0.2:0"))
	defer listener.Close()
	var ends [10_000][2]net.Conn
	for i := range ends {
		ends[i] = [2]net.Conn{must.Get(session.Dial(ctx, listener.Addr().String())), must.Get(listener.Accept())}
	}
	for i, pair := range ends {
		sent, got := fmt.Sprint("stream ", i), make([]byte, 32)
		must.Get(io.WriteString(pair[i%2], sent))
		must.Equal(t, "what arrived", string(got[:must.Get(io.ReadAtLeast(pair[1-i%2], got, len(sent)))]), sent)
	}
}

func TestAcceptSaysWhyAStreamCouldNotBeMadeAndGoesOn(t *testing.T) {
	session, ctx := start(t, stack.Options{}), limited(t)
	listener := must.Get(session.Listen(ctx, "127.0.0.2:0"))
	defer listener.Close()
	must.Get(session.AddFault(ctx, must.Get(fault.Parse("on=verb.create_qp,device=vb1,nth=1,do=fail,errno=ENOMEM"))))
	if _, err := session.Dial(ctx, listener.Addr().String()); !errors.Is(err, rdma.ErrRejected) {
		t.Errorf("Dial gives %v", err)
	}
	_, err := listener.Accept()
	// net/http's server ends at any other error.
	if failure, ok := errors.AsType[*net.OpError](err); !ok || !errors.Is(err, syscall.ENOMEM) || !failure.Temporary() {
		t.Errorf("Accept gives %v", err)
	}
	must.Get(session.Dial(ctx, listener.Addr().String()))
	must.Get(listener.Accept())
}
