// Package server is the stack's socket. Its goroutines do whatever may block,
// so that no actor has to, and hold no state of the stack's.
package server

import (
	"context"
	"sync"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/access"
	"github.com/verbena-rdma/verbena/actors/internal/mesh"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/sanitizer"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

// Config is what a server starts with.
type Config struct {
	Socket string
	// View is the root of the files that describe the devices.
	View string
	Root node.Ref
	// Loop is the one that the root runs on.
	Loop   *eventloop.Loop
	Mesh   *mesh.Mesh
	Access access.Policy
	// Sanitizer is nil unless the stack sanitizes.
	Sanitizer *sanitizer.Sanitizer
	// Reload has the configuration read again, and returns the changes in words.
	Reload func(context.Context) ([]string, error)
	Log    *zap.Logger
}

// Server accepts connections.
type Server struct {
	Config
	// confined holds, for each scope but Everything, a function that opens its socket once.
	confined sync.Map
	// closing ends each connection, and abandoned the wait for its release.
	closing, abandoned    context.Context
	startClosing, abandon context.CancelFunc
	goroutines            sync.WaitGroup
	admitted, unadmitted  quota
}

// Listen starts a server.
func Listen(c Config) (*Server, error) {
	s := &Server{Config: c, admitted: make(quota, MaxConnections), unadmitted: make(quota, maxUnadmitted)}
	s.closing, s.startClosing = context.WithCancel(context.Background())
	s.abandoned, s.abandon = context.WithCancel(context.Background())
	for _, socket := range []string{c.View + abi.ViewSocketSuffix, c.Socket} {
		if err := s.open(listenSocket{socket: socket, view: c.View}); err != nil {
			s.startClosing()
			return nil, err
		}
	}
	return s, nil
}

// Close ends every connection and, until ctx ends, waits for the DREQs and REJs
// that this causes to reach the wire.
func (s *Server) Close(ctx context.Context) {
	defer s.abandon()
	defer context.AfterFunc(ctx, s.abandon)()
	s.startClosing()
	s.goroutines.Wait()
	// An inspection follows the same path as a MAD, and so waits for them all.
	_ = inspect(ctx, s.Root, new(abi.Answer))
}
