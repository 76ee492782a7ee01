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
	"github.com/verbena-rdma/verbena/core/must"
	_ "github.com/verbena-rdma/verbena/drivers/builtin"
)

// Connect two devices of a private stack, and send a message. In these
// examples, must and check panic on an error.
func Example() {
	ctx := context.Background()
	session := must.Get(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	listener := must.Get(session.NewListener(ctx, netip.MustParseAddrPort("127.0.0.2:7471")))

	received := make(chan string)
	go func() {
		server := must.Get(listener.Next(ctx))
		qp := must.Get(server.NewQP(rdma.QPConfig{}))
		buffer := must.Get(server.Device().Alloc(4096, ib.AccessLocalWrite))
		must.Do(qp.PostRecv(1, buffer.Span(0, 4096)))
		must.Do(server.Accept(ctx, rdma.Params{}))
		completion := must.Get(qp.RecvCQ().Next(ctx))
		received <- fmt.Sprintf("%s received %q", server.Device().Name(), buffer.Bytes()[:completion.Bytes])
	}()

	client := must.Get(session.Resolve(ctx, netip.Addr{}, listener.Addr()))
	qp := must.Get(client.NewQP(rdma.QPConfig{}))
	must.Do(client.Connect(ctx, rdma.Params{}))
	must.Do(qp.Post(rdma.Work{Op: ib.WRSend, Inline: []byte("hello")}))
	fmt.Println(client.Device().Name(), "completed", must.Get(qp.SendCQ().Next(ctx)).Opcode)
	fmt.Println(<-received)
	must.Do(client.Disconnect(ctx))
	// Output:
	// vb0 completed SEND
	// vb1 received "hello"
}

// Write to a peer's memory and read it back. The peer says where in its
// private data, and takes no further part.
func Example_writeAndRead() {
	ctx := context.Background()
	session := must.Get(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	listener := must.Get(session.NewListener(ctx, netip.MustParseAddrPort("127.0.0.2:7471")))

	accepted := make(chan error)
	go func() {
		server := must.Get(listener.Next(ctx))
		must.Get(server.NewQP(rdma.QPConfig{}))
		memory := must.Get(server.Device().Alloc(4096, ib.AccessLocalWrite|ib.AccessRemoteWrite|ib.AccessRemoteRead))
		copy(memory.Bytes(), "hello, -----")
		where := must.Get(binary.Append(nil, binary.BigEndian, memory.Remote(0)))
		accepted <- server.Accept(ctx, rdma.Params{PrivateData: where})
	}()

	client := must.Get(session.Resolve(ctx, netip.Addr{}, listener.Addr()))
	qp := must.Get(client.NewQP(rdma.QPConfig{}))
	must.Do(client.Connect(ctx, rdma.Params{}))
	must.Do(<-accepted)
	var remote rdma.Remote
	must.Get(binary.Decode(client.PrivateData(), binary.BigEndian, &remote))

	local := must.Get(client.Device().Alloc(4096, ib.AccessLocalWrite))
	size := copy(local.Bytes(), "world")
	must.Do(qp.Post(rdma.Work{
		Op: ib.WRWrite, Local: []ib.SGE{local.Span(0, size)}, Remote: rdma.Remote{Addr: remote.Addr + 7, Key: remote.Key},
	}))
	must.Get(qp.SendCQ().Next(ctx))
	must.Do(qp.Post(rdma.Work{Op: ib.WRRead, Local: []ib.SGE{local.Span(0, 12)}, Remote: remote}))
	read := must.Get(qp.SendCQ().Next(ctx))
	fmt.Printf("%s\n", local.Bytes()[:read.Bytes])
	// Output: hello, world
}

func ExampleJoin() {
	ctx := context.Background()
	running := must.Get(stack.Start(ctx, stack.Options{}))
	defer running.Close()

	// Under `verbena run`, pass "" for the socket.
	session := must.Get(rdma.Join(ctx, running.Socket()))
	defer session.Close()
	for _, name := range must.Get(session.Devices(ctx)) {
		port := must.Get(session.Device(ctx, name)).Attr().Port(1)
		fmt.Println(name, port.State, port.GIDs[1].Addr())
	}
	// Output:
	// vb0 ACTIVE 127.0.0.1
	// vb1 ACTIVE 127.0.0.2
}

func ExampleRejectError() {
	ctx := context.Background()
	session := must.Get(rdma.Start(ctx, stack.Options{}))
	defer session.Close()
	listener := must.Get(session.NewListener(ctx, netip.MustParseAddrPort("127.0.0.2:7471")))

	refused := make(chan error)
	go func() {
		request := must.Get(listener.Next(ctx))
		refused <- errors.Join(request.Reject([]byte("too busy")), request.Close())
	}()

	client := must.Get(session.Resolve(ctx, netip.Addr{}, listener.Addr()))
	defer client.Close()
	must.Get(client.NewQP(rdma.QPConfig{}))
	err := client.Connect(ctx, rdma.Params{})
	if refusal, ok := errors.AsType[*rdma.RejectError](err); ok {
		fmt.Printf("reason %d: %s\n", refusal.Reason, bytes.TrimRight(refusal.PrivateData, "\x00"))
	}
	must.Do(<-refused)
	// Output: reason 28: too busy
}
