// Package wire holds what both ends of the driver protocol share: the
// handshake, the side socket, and conversions of core types.
package wire

import (
	"context"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/verbena-rdma/verbena/plugins/internal/pb"
)

const (
	// PluginName is the one plugin that a driver serves.
	PluginName = "driver"
	// BuiltinEnv names the registered driver that a re-executed program is to be.
	BuiltinEnv = "VERBENA_BUILTIN_DRIVER"
	// SideFD is the driver's end of the side socket.
	SideFD = 3
	// MaxQueuedMADs bounds the datagrams that wait to cross, each way.
	MaxQueuedMADs = 1 << 15
	// MaxMessage has room for the counters of the most ports that a stack can have.
	MaxMessage = 32 << 20
	// MaxMistakes is how many mistakes in one device's configuration are reported.
	MaxMistakes = 32
	// CapabilityVerbs is claimed by a driver that has queue pairs.
	CapabilityVerbs = "verbs"
	// Window is gRPC's for flow control. Left to find one, it sends a ping after
	// nearly every message.
	Window = 1 << 20
	// StopGrace is how long a driver has to flush its work and exit.
	StopGrace = 2 * time.Second
)

// Handshake carries the protocol's version.
var Handshake = plugin.HandshakeConfig{
	ProtocolVersion:  1,
	MagicCookieKey:   "VERBENA_DRIVER_COOKIE",
	MagicCookieValue: "verbena",
}

// Plugin joins the Driver service to go-plugin. Driver is nil in the stack.
type Plugin struct {
	plugin.NetRPCUnsupportedPlugin
	Driver pb.DriverServer
}

// Client is what the stack dispenses. Alive ends when the process exits.
type Client struct {
	pb.DriverClient
	Alive context.Context
}

// GRPCServer implements plugin.GRPCPlugin.
func (p *Plugin) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	pb.RegisterDriverServer(s, p.Driver)
	return nil
}

// GRPCClient implements plugin.GRPCPlugin.
func (*Plugin) GRPCClient(alive context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return Client{DriverClient: pb.NewDriverClient(conn), Alive: alive}, nil
}
