package rdma_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

// connected returns both ends of a new connection from vb0 to vb1. The
// server's queue pair has the given configuration, and the client the given parameters.
func connected(ctx context.Context, session *rdma.Session, config rdma.QPConfig, params rdma.Params) (client, server *rdma.Endpoint) {
	listener := must.Get(session.NewListener(ctx, netip.MustParseAddrPort("127.0.0.2:0")))
	defer listener.Close()
	accepted := make(chan error)
	go func() {
		server = must.Get(listener.Next(ctx))
		must.Get(server.NewQP(config))
		accepted <- server.Accept(ctx, rdma.Params{})
	}()
	client = must.Get(session.Resolve(ctx, netip.Addr{}, listener.Addr()))
	must.Get(client.NewQP(rdma.QPConfig{}))
	must.Do(errors.Join(client.Connect(ctx, params), <-accepted))
	return client, server
}

// A private stack has two devices, unless it is given a configuration.
func ExampleSession() {
	ctx := context.Background()
	session := must.Get(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	fmt.Println(must.Get(session.Devices(ctx)))

	_, err := session.Resolve(ctx, netip.Addr{}, netip.MustParseAddrPort("192.0.2.9:7471"))
	fmt.Println(err)
	// Output:
	// [vb0 vb1]
	// resolving 192.0.2.9:7471: the peer is unreachable: no device reaches 192.0.2.9 because the wire is local; use the address of one of the stack's devices, or set wire = "udp"
}

// Two connections take their receives from one queue, which says when it runs low.
func ExampleSRQ() {
	ctx := context.Background()
	session := must.Get(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	device := must.Get(session.Device(ctx, "vb1"))
	srq, cq := must.Get(device.NewSRQ(16, 1)), must.Get(device.NewCQ(256))
	buffers := must.Get(device.Alloc(2*64, ib.AccessLocalWrite))
	for i := range 2 {
		must.Do(srq.PostRecv(uint64(i), buffers.Span(i*64, 64)))
	}
	must.Do(srq.SetLimit(1))

	for _, text := range []string{"first", "second"} {
		client, server := connected(ctx, session, rdma.QPConfig{SRQ: srq, RecvCQ: cq}, rdma.Params{})
		must.Do(client.QP().Post(rdma.Work{Op: ib.WRSend, Inline: []byte(text)}))
		c := must.Get(cq.Next(ctx))
		fmt.Println(string(buffers.Bytes()[c.ID*64:][:c.Bytes]), c.QP == server.QP().Number())
	}
	for event := (rdma.Event{}); event.SRQ != srq; {
		if event = must.Get(device.NextEvent(ctx)); event.SRQ == srq {
			fmt.Println(event.Type)
		}
	}
	// Output:
	// first true
	// second true
	// SRQ_LIMIT_REACHED
}

// A peer may write five bytes of a region, until it gives the window back.
func ExampleWindow() {
	ctx := context.Background()
	session := must.Get(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	client, server := connected(ctx, session, rdma.QPConfig{}, rdma.Params{})
	memory := must.Get(server.Device().Register([]byte("hello, -----"), ib.AccessLocalWrite|ib.AccessBindWindow))
	window := must.Get(server.Device().NewWindow(ib.WindowType2))
	lent := must.Get(server.QP().Bind(0, window, memory.Span(7, 5), ib.AccessRemoteWrite))
	must.Get(server.QP().SendCQ().Next(ctx))
	must.Do(server.QP().PostRecv(0))

	write := rdma.Work{Op: ib.WRWrite, Inline: []byte("world"), Remote: lent}
	for _, work := range []rdma.Work{write, {Op: ib.WRSendInvalidate, Invalidate: lent.Key}, write} {
		must.Do(client.QP().Post(work))
		c, _ := client.QP().SendCQ().Next(ctx)
		fmt.Println(c.Status)
	}
	fmt.Println(string(memory.Bytes()), must.Get(server.QP().RecvCQ().Next(ctx)).Invalidated == lent.Key)
	// Output:
	// SUCCESS
	// SUCCESS
	// REM_ACCESS_ERR
	// hello, world true
}

// One datagram reaches every queue pair of a group, the sender's own included.
func ExampleQP_Join() {
	const qkey, headerLen = 0x1234, 40
	ctx, group := context.Background(), netip.MustParseAddr("239.1.1.1")
	session := must.Get(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	var (
		qps     []*rdma.QP
		buffers []*rdma.Region
	)
	for _, name := range []string{"vb0", "vb1"} {
		device := must.Get(session.Device(ctx, name))
		qp, buffer := must.Get(device.NewQP(rdma.QPConfig{Type: ib.UD})), must.Get(device.Alloc(128, ib.AccessLocalWrite))
		must.Do(qp.Modify(ib.QPAttr{State: ib.QPInit, Port: 1, QKey: qkey}, ib.AttrState|ib.AttrPKeyIndex|ib.AttrPort|ib.AttrQKey))
		must.Do(qp.Modify(ib.QPAttr{State: ib.QPReadyToReceive}, ib.AttrState))
		must.Do(qp.Modify(ib.QPAttr{State: ib.QPReadyToSend}, ib.AttrState|ib.AttrSendPSN))
		must.Do(qp.Join(group))
		must.Do(qp.PostRecv(0, buffer.Span(0, 128)))
		qps, buffers = append(qps, qp), append(buffers, buffer)
	}

	address := must.Get(must.Get(session.Device(ctx, "vb0")).NewAddress(ib.Address{Port: 1, Global: true, SGIDIndex: 1, DGID: ib.GIDOf(group)}))
	must.Do(qps[0].Post(rdma.Work{Op: ib.WRSend, Inline: []byte("hello, all"), To: rdma.Destination{Address: address, QP: ib.MulticastQPN, QKey: qkey}}))
	for i, qp := range qps {
		c := must.Get(qp.RecvCQ().Next(ctx))
		fmt.Println(string(buffers[i].Bytes()[headerLen:c.Bytes]), qp.Leave(group), qp.Close())
	}
	// Output:
	// hello, all <nil> <nil>
	// hello, all <nil> <nil>
}

// With RDMA-CM's own settings, a dead peer would take 17 seconds to notice.
func ExampleParams() {
	ctx := context.Background()
	session := must.Get(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	client, _ := connected(ctx, session, rdma.QPConfig{}, rdma.Params{AckTimeout: 10 * time.Millisecond, Retries: 2, RNRRetries: rdma.NoRetries, RNRWait: time.Millisecond})
	attr := must.Get(client.QP().Query())
	fmt.Println(attr.Timeout.Duration(), attr.RetryCount, attr.RNRRetry, attr.MinRNRTimer.Duration())

	must.Get(session.AddFault(ctx, must.Get(fault.Parse("on=packet,do=drop"))))
	must.Do(client.QP().Post(rdma.Work{Op: ib.WRWrite}))
	_, err := client.QP().SendCQ().Next(ctx)
	fmt.Println(errors.Is(err, ib.WCRetryExceeded))
	// Output:
	// 16.777216ms 2 0 1.28ms
	// true
}

func ExampleSession_Listen() {
	ctx := context.Background()
	session := must.Get(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	listener := must.Get(session.Listen(ctx, "127.0.0.2:7471"))
	defer listener.Close()
	go func() {
		conn := must.Get(listener.Accept())
		defer conn.Close()
		fmt.Fprint(conn, "hello over RDMA")
	}()
	conn := must.Get(session.Dial(ctx, "127.0.0.2:7471"))
	defer conn.Close()
	fmt.Println(string(must.Get(io.ReadAll(conn))))
	// Output: hello over RDMA
}
