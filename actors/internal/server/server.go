// Package server is the stack's socket. Its goroutines do the blocking reads
// and writes, so that no actor has to, and hold no state of the stack's.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/mesh"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

const (
	// maxConnections bounds the clients. Each maps 16 GiB of addresses in its driver.
	maxConnections = 4096
	// acceptPause spaces attempts while the process has no descriptor left.
	acceptPause = 50 * time.Millisecond
)

// Config is what a server starts with.
type Config struct {
	Socket string
	// View is the root of the files that describe the devices.
	View string
	Root node.Ref
	Mesh *mesh.Mesh
	// Reload has the configuration read again, and returns the changes in words.
	Reload func(context.Context) ([]string, error)
	Log    *zap.Logger
}

// Server accepts connections.
type Server struct {
	Config
	// confined holds, for each scope but Everything, a function that opens its door once.
	confined sync.Map
	// closing ends each connection, and abandoned the wait for its release.
	closing, abandoned    context.Context
	startClosing, abandon context.CancelFunc
	goroutines            sync.WaitGroup
	seats                 chan struct{}
}

// Listen starts a server.
func Listen(c Config) (*Server, error) {
	s := &Server{Config: c, seats: make(chan struct{}, maxConnections)}
	s.closing, s.startClosing = context.WithCancel(context.Background())
	s.abandoned, s.abandon = context.WithCancel(context.Background())
	if err := s.open(door{socket: c.Socket, view: c.View}); err != nil {
		return nil, err
	}
	return s, nil
}

// Close ends every connection and, until ctx ends, waits for the farewells
// that this causes to reach the wire.
func (s *Server) Close(ctx context.Context) {
	defer s.abandon()
	defer context.AfterFunc(ctx, s.abandon)()
	s.startClosing()
	s.goroutines.Wait()
	// An inspection follows the same path as a MAD, and so waits for them all.
	_ = inspect(ctx, s.Root, new(abi.Answer))
}

func (s *Server) accept(listener *net.UnixListener, d door) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.Log.Warn("cannot accept a client", zap.Error(err))
			time.Sleep(acceptPause)
			continue
		}
		pid, err := s.admit(conn)
		if err != nil {
			s.Log.Warn("client refused", zap.Error(err))
			refuse(conn, err)
			conn.Close()
			continue
		}
		s.goroutines.Go(func() {
			s.serve(conn, pid, d)
			conn.Close()
			<-s.seats
		})
	}
}

// admit takes a seat for a connection, and returns the process behind it.
func (s *Server) admit(conn *net.UnixConn) (pid int, err error) {
	peer, err := fdpass.Peer(conn)
	if err != nil {
		return 0, err
	}
	if int(peer.Uid) != os.Geteuid() {
		return 0, fmt.Errorf("the stack belongs to user %d, not %d: %w", os.Geteuid(), peer.Uid, syscall.EACCES)
	}
	select {
	case s.seats <- struct{}{}:
		return int(peer.Pid), nil
	default:
		return 0, fmt.Errorf("the stack has its limit of %d clients: %w", maxConnections, syscall.EMFILE)
	}
}

// refuse answers a connection's first frame with an error. Closing a socket
// with a frame unread would reset it, and the client would not get the words.
func refuse(conn *net.UnixConn, cause error) {
	_ = conn.SetDeadline(time.Now().Add(acceptPause))
	_, files, _ := fdpass.Receive(conn, make([]byte, abi.MaxFrame))
	fdpass.CloseAll(files...)
	_ = fdpass.Send(conn, abi.AppendFailure(nil, cause)) // It is being turned away in any case.
}
