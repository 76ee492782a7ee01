package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// listenSocket is a socket of the stack. The one that a program comes in by decides
// which devices it sees, so neither the preload library nor the Go API need
// know of scopes, and children inherit theirs with the environment.
type listenSocket struct {
	socket string
	scope  msg.Scope
	// view is the root of the files that describe those devices.
	view string
}

// open accepts connections on a socket until the server closes.
func (s *Server) open(d listenSocket) error {
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: d.socket})
	if err != nil {
		return fmt.Errorf("the stack's socket: %w", err)
	}
	context.AfterFunc(s.closing, func() { listener.Close() })
	// The policy decides who is admitted, and gives the others a reason.
	if s.Access.AdmitsOthers() {
		if err := os.Chmod(d.socket, 0o666); err != nil {
			return fmt.Errorf("the stack's socket: %w", err)
		}
	}
	s.goroutines.Go(func() { s.accept(listener, d) })
	return nil
}

// confine returns the socket of a scope, which it opens the first time.
func (s *Server) confine(ctx context.Context, scope msg.Scope) (socket string, err error) {
	view, err := node.Ask(ctx, s.Root, func(r node.Reply[msg.View]) node.Message { return &msg.OpenView{Scope: scope, Reply: r} })
	if err = cmp.Or(err, view.Err); err != nil {
		return "", err
	}
	scope = view.Scope
	d := listenSocket{socket: view.Root + abi.ViewSocketSuffix, scope: scope, view: view.Root}
	opening, _ := s.confined.LoadOrStore(scope, new(sync.OnceValue(func() error { return s.open(d) })))
	if err := (*opening.(*func() error))(); err != nil {
		s.confined.CompareAndDelete(scope, opening) // The next to ask tries again.
		return "", err
	}
	return d.socket, nil
}
