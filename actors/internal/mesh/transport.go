package mesh

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbena-rdma/verbena/actors/internal/node"
)

// This file is how Verbena uses protoactor-go's remote package. That has an
// actor system of its own, so no message from outside can name a stack's actor.

const (
	gatewayName = "gateway"
	// A node is dialled by its name, which TLS then checks.
	scheme = "passthrough:///"
	// maxLetter has room for the actors and counters of the largest stack.
	maxLetter = 256 << 20
	// gRPC also ends a connection whose data has gone unacknowledged for this
	// long, so one across a partition is made anew rather than left to back off.
	networkTimeout = 3 * time.Second
	// keepaliveTime is the least that gRPC allows.
	keepaliveTime = 10 * time.Second
)

// transport is one life of a node's listener and connections.
type transport struct {
	Config
	mesh   node.Ref
	system *actor.ActorSystem
	remote *remote.Remote
	// ended ends the connections to other nodes.
	ended context.Context
	end   context.CancelFunc
}

// listen starts a transport, which tells mesh what it hears. It may block.
func listen(c Config, mesh node.Ref) (_ *transport, err error) {
	t := &transport{Config: c, mesh: mesh}
	t.ended, t.end = context.WithCancel(context.Background())
	// The library logs each failure to connect. The mesh reports them once.
	t.system = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	// The library's way to say that it cannot listen is to panic.
	defer func() {
		if cause := recover(); cause != nil {
			t.end()
			err = fmt.Errorf("%v", cause)
		}
	}()
	t.remote = remote.NewRemote(t.system, t.remoteConfig())
	if _, err := t.system.Root.SpawnNamed(actor.PropsFromFunc(t.receive), gatewayName); err != nil {
		return nil, err
	}
	t.remote.Start()
	// After the library, which must forget a dead connection before the mesh hears
	// of it. A message in between would go to that one, and start no other.
	t.system.EventStream.Subscribe(t.observe)
	return t, nil
}

func (t *transport) remoteConfig() *remote.Config {
	own := t.Addresses[t.Self]
	colon := strings.LastIndexByte(own, ':')
	port, _ := strconv.Atoi(own[colon+1:]) // The configuration has been checked.
	guard := newGuard(t)
	c := remote.Configure(own[:colon], port, remote.WithAdvertisedHost(scheme+t.Self),
		remote.WithEndpointWriterQueueSize(64), remote.WithEndpointWriterBatchSize(1),
		remote.WithServerOptions(
			grpc.Creds(guard), grpc.UnaryInterceptor(refuseCall), grpc.StreamInterceptor(guard.screen),
			grpc.ConnectionTimeout(networkTimeout), grpc.MaxRecvMsgSize(maxLetter),
			grpc.KeepaliveParams(keepalive.ServerParameters{Time: keepaliveTime, Timeout: networkTimeout}),
			grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: keepaliveTime / 2}),
		),
		remote.WithDialOptions(
			grpc.WithTransportCredentials(guard), grpc.WithContextDialer(t.dial), grpc.WithStreamInterceptor(t.openStream),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveTime, Timeout: networkTimeout}),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: networkTimeout,
			}),
		),
		// gRPC does the retrying. The library would sleep between its own tries.
		remote.WithCallOptions(grpc.WaitForReady(true)))
	c.MaxRetryCount = 1
	return c
}

func (t *transport) dial(ctx context.Context, name string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.Addresses[name])
	t.troubled(name, err)
	return conn, err
}

func (t *transport) troubled(peer string, err error) {
	if err != nil {
		t.mesh.Offer(&trouble{t, peer, err})
	}
}

// openStream ties a stream to the transport, since the library gives it no end.
func (t *transport) openStream(_ context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return open(t.ended, desc, conn, method, options...)
}

func (t *transport) observe(event any) {
	switch e := event.(type) {
	case *remote.EndpointConnectedEvent:
		t.mesh.Send(&connection{t, strings.TrimPrefix(e.Address, scheme), true})
	case *remote.EndpointTerminatedEvent:
		t.mesh.Send(&connection{t, strings.TrimPrefix(e.Address, scheme), false})
	}
}

// send queues a message, and starts to connect if there is no connection.
func (t *transport) send(to string, l message) {
	encoded, _ := json.Marshal(l) // It holds nothing that can fail.
	t.system.Root.Send(actor.NewPID(scheme+to, gatewayName), wrapperspb.Bytes(encoded))
}

// receive is the gateway, the one actor that other nodes can reach.
func (t *transport) receive(ctx actor.Context) {
	if encoded, ok := ctx.Message().(*wrapperspb.BytesValue); ok {
		in := &arrival{from: ctx.MessageHeader().Get(fromHeader)}
		if json.Unmarshal(encoded.GetValue(), &in.message) == nil {
			t.mesh.Offer(in)
		}
	}
}

// close does without the library's graceful shutdown, which can panic. What is
// left of its actors has no goroutine once their streams have ended.
func (t *transport) close() {
	t.end()
	t.remote.Shutdown(false)
}
