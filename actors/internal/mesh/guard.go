package mesh

import (
	"context"
	"errors"
	"net"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// This file stands between the network and the remote package, which trusts
// whoever connects and panics on what it does not expect.

const (
	// fromHeader carries the name in the sender's certificate to the gateway.
	fromHeader = "from"
	// maxHandshakes bounds what strangers can hold open.
	maxHandshakes = 128
)

var letterType = string(proto.MessageName(new(wrapperspb.BytesValue)))

// guard is mutual TLS that tells the mesh whom it has refused, and who has
// refused it.
type guard struct {
	credentials.TransportCredentials
	transport  *transport
	handshakes chan struct{}
}

func newGuard(t *transport) guard {
	return guard{credentials.NewTLS(t.Trust.config(t.peers())), t, make(chan struct{}, maxHandshakes)}
}

func (g guard) Clone() credentials.TransportCredentials { return g }

func (g guard) ServerHandshake(raw net.Conn) (conn net.Conn, info credentials.AuthInfo, err error) {
	select {
	case g.handshakes <- struct{}{}:
		conn, info, err = g.TransportCredentials.ServerHandshake(raw)
		<-g.handshakes
	default:
		err = errors.New("too many others are connecting")
	}
	if err != nil {
		g.transport.mesh.Offer(&refusal{raw.RemoteAddr(), err})
	}
	return conn, info, err
}

func (g guard) ClientHandshake(ctx context.Context, name string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := g.TransportCredentials.ClientHandshake(ctx, name, raw)
	if g.transport.troubled(name, err); err != nil {
		return nil, nil, err
	}
	return alertReader{conn, g.transport, name}, info, nil
}

// alertReader reports the server's refusal, which in TLS 1.3 comes only after
// the client's handshake is over.
type alertReader struct {
	net.Conn
	transport *transport
	peer      string
}

func (r alertReader) Read(b []byte) (int, error) {
	n, err := r.Conn.Read(b)
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		r.transport.troubled(r.peer, err)
	}
	return n, err
}

// refuseCall stands in for the library's unary calls, all of which panic.
func refuseCall(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
	return nil, status.Error(codes.Unimplemented, "a node takes only messages")
}

func (g guard) screen(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	caller, _ := grpcpeer.FromContext(stream.Context())
	from := peerOf(caller.AuthInfo.(credentials.TLSInfo).State, g.transport.peers())
	return handle(server, screened{stream, from, actor.NewPID(scheme+g.transport.Self, gatewayName)})
}

// screened lets through only handshakes, and messages for the gateway.
type screened struct {
	grpc.ServerStream
	from    string
	gateway *actor.PID
}

func (s screened) RecvMsg(into any) error {
	if err := s.ServerStream.RecvMsg(into); err != nil {
		return err
	}
	batch := into.(*remote.RemoteMessage).GetMessageBatch()
	for _, e := range batch.GetEnvelopes() {
		if !slices.Equal(batch.GetTypeNames(), []string{letterType}) || len(batch.GetTargets()) != 1 || batch.GetTargets()[0].GetId() != gatewayName {
			return status.Error(codes.InvalidArgument, "a node takes only messages")
		}
		// A target elsewhere would have the library pass the message on.
		batch.Targets[0] = s.gateway
		data := e.GetMessageData()
		e.Reset()
		e.MessageData, e.MessageHeader = data, &remote.MessageHeader{HeaderData: map[string]string{fromHeader: s.from}}
	}
	return nil
}
