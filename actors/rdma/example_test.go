package rdma_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/ib"
	_ "github.com/verbena-rdma/verbena/drivers/builtin"
)

// Connect two devices of a private stack, and send a message. In these
// examples, must and check panic on an error.
func Example() {
	ctx := context.Background()
	session := must(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	listener := must(session.NewListener(ctx, netip.MustParseAddrPort("127.0.0.2:7471")))

	received := make(chan string)
	go func() {
		server := must(listener.Next(ctx))
		qp := must(server.NewQP(rdma.QPConfig{}))
		buffer := must(server.Device().Alloc(4096, ib.AccessLocalWrite))
		check(qp.PostRecv(1, buffer.Span(0, 4096)))
		check(server.Accept(ctx, rdma.Params{}))
		completion := must(qp.RecvCQ().Next(ctx))
		received <- fmt.Sprintf("%s received %q", server.Device().Name(), buffer.Bytes()[:completion.Bytes])
	}()

	client := must(session.Resolve(ctx, netip.Addr{}, listener.Addr()))
	qp := must(client.NewQP(rdma.QPConfig{}))
	check(client.Connect(ctx, rdma.Params{}))
	check(qp.Post(rdma.Work{Op: ib.WRSend, Inline: []byte("hello")}))
	fmt.Println(client.Device().Name(), "completed", must(qp.SendCQ().Next(ctx)).Opcode)
	fmt.Println(<-received)
	check(client.Disconnect(ctx))
	// Output:
	// vb0 completed SEND
	// vb1 received "hello"
}

// Write to a peer's memory and read it back. The peer says where in its
// private data, and takes no further part.
func Example_writeAndRead() {
	ctx := context.Background()
	session := must(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	listener := must(session.NewListener(ctx, netip.MustParseAddrPort("127.0.0.2:7471")))

	accepted := make(chan error)
	go func() {
		server := must(listener.Next(ctx))
		must(server.NewQP(rdma.QPConfig{}))
		memory := must(server.Device().Alloc(4096, ib.AccessLocalWrite|ib.AccessRemoteWrite|ib.AccessRemoteRead))
		copy(memory.Bytes(), "hello, -----")
		where := must(binary.Append(nil, binary.BigEndian, memory.Remote(0)))
		accepted <- server.Accept(ctx, rdma.Params{PrivateData: where})
	}()

	client := must(session.Resolve(ctx, netip.Addr{}, listener.Addr()))
	qp := must(client.NewQP(rdma.QPConfig{}))
	check(client.Connect(ctx, rdma.Params{}))
	check(<-accepted)
	var remote rdma.Remote
	must(binary.Decode(client.PrivateData(), binary.BigEndian, &remote))

	local := must(client.Device().Alloc(4096, ib.AccessLocalWrite))
	size := copy(local.Bytes(), "world")
	check(qp.Post(rdma.Work{
		Op: ib.WRWrite, Local: []ib.SGE{local.Span(0, size)}, Remote: rdma.Remote{Addr: remote.Addr + 7, Key: remote.Key},
	}))
	must(qp.SendCQ().Next(ctx))
	check(qp.Post(rdma.Work{Op: ib.WRRead, Local: []ib.SGE{local.Span(0, 12)}, Remote: remote}))
	read := must(qp.SendCQ().Next(ctx))
	fmt.Printf("%s\n", local.Bytes()[:read.Bytes])
	// Output: hello, world
}

func ExampleJoin() {
	ctx := context.Background()
	running := must(stack.Start(ctx, stack.Options{}))
	defer running.Close()

	// Under `verbena run`, pass "" for the socket.
	session := must(rdma.Join(ctx, running.Socket()))
	defer session.Close()
	for _, name := range must(session.Devices(ctx)) {
		port := must(session.Device(ctx, name)).Attr().Port(1)
		fmt.Println(name, port.State, port.GIDs[1].Addr())
	}
	// Output:
	// vb0 ACTIVE 127.0.0.1
	// vb1 ACTIVE 127.0.0.2
}

func ExampleRejectError() {
	ctx := context.Background()
	session := must(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	listener := must(session.NewListener(ctx, netip.MustParseAddrPort("127.0.0.2:7471")))

	refused := make(chan error)
	go func() {
		request := must(listener.Next(ctx))
		refused <- errors.Join(request.Reject([]byte("too busy")), request.Close())
	}()

	client := must(session.Resolve(ctx, netip.Addr{}, listener.Addr()))
	defer client.Close()
	must(client.NewQP(rdma.QPConfig{}))
	err := client.Connect(ctx, rdma.Params{})
	if refusal, ok := errors.AsType[*rdma.RejectError](err); ok {
		fmt.Printf("reason %d: %s\n", refusal.Reason, bytes.TrimRight(refusal.PrivateData, "\x00"))
	}
	check(<-refused)
	// Output: reason 28: too busy
}
