// Package rdma is RDMA for Go programs, with no cgo and no installed software.
//
// [Start] runs a private stack inside the program, and [Join] uses one that is
// running already. On either, [Session.NewListener] and [Session.Resolve] give
// the two ends of a connection, each with a [QP] to post work to and a [CQ] to
// collect its completions from. Posting and polling go through shared memory,
// and allocate nothing.
//
// Every type may be used from many goroutines. A call that can wait for a peer
// takes a context. Errors match the variables below, and an error from the
// stack also matches the errno that Linux would give.
package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/verbena-rdma/verbena/actors/internal/link"
	"github.com/verbena-rdma/verbena/actors/rdma/internal/shadow"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/abi"
)

// Errors that errors.Is matches.
var (
	// ErrNoStack says that there is no stack to join.
	ErrNoStack = errors.New("no stack is running")
	// ErrNoDevice says that the stack has no device of that name.
	ErrNoDevice = errors.New("no such device")
	// ErrLost says that the stack has ended or the device has been removed.
	ErrLost = link.ErrLost
	// ErrClosed says that the object, or what it belongs to, has been closed.
	ErrClosed = net.ErrClosed
	// ErrQueueFull says that a work queue has no room until some work completes.
	ErrQueueFull = errors.New("the work queue is full")
	// ErrUnreachable says that there is no way to the peer, or no answer from it.
	ErrUnreachable = errors.New("the peer is unreachable")
	// ErrRejected is matched by a [*RejectError].
	ErrRejected = errors.New("the peer refused the connection")
	// ErrDisconnected says that a connection has ended.
	ErrDisconnected = errors.New("the connection has ended")
)

// Session is a program's use of a stack.
type Session struct {
	socket string
	// opening starts each of its connections.
	opening []byte
	// own is the stack, if the session started it.
	own *stack.Stack

	// closed is written under mu.
	closed  atomic.Bool
	mu      sync.Mutex
	devices map[string]*Device
	cm      *manager
	// shadows is nil until a device of a stack that sanitizes has been opened.
	shadows *shadow.Session
}

func newSession(socket string, own *stack.Stack) *Session {
	opening := abi.Append(nil, abi.Opening{Session: abi.SessionID(rand.Uint64())})
	return &Session{socket: socket, opening: opening, own: own, devices: map[string]*Device{}}
}

// Start runs a private stack, which ends with the session. Import
// drivers/builtin for its drivers.
func Start(ctx context.Context, options stack.Options) (*Session, error) {
	own, err := stack.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	return newSession(own.Socket(), own), nil
}

// Join uses the stack at socket or, if that is empty, the one that
// VERBENA_SOCKET names, as it does under `verbena run`.
func Join(ctx context.Context, socket string) (*Session, error) {
	if socket = cmp.Or(socket, os.Getenv(abi.SocketEnv)); socket == "" {
		return nil, fmt.Errorf("%w: %s is not set", ErrNoStack, abi.SocketEnv)
	}
	if _, err := link.Ask(ctx, socket, abi.Query{}); err != nil {
		if dial, ok := errors.AsType[*net.OpError](err); ok && ctx.Err() == nil {
			return nil, fmt.Errorf("%w at %s: %w", ErrNoStack, socket, dial.Err)
		}
		return nil, err
	}
	return newSession(socket, nil), nil
}

// Socket returns the path at which other programs can join the stack.
func (s *Session) Socket() string { return s.socket }

// Close releases everything made through the session.
func (s *Session) Close() error {
	s.mu.Lock()
	cm, devices, shadows := s.cm, s.devices, s.shadows
	s.cm, s.devices = nil, nil
	wasClosed := s.closed.Swap(true)
	s.mu.Unlock()
	if wasClosed {
		return ErrClosed
	}

	if cm != nil {
		cm.close()
	}
	for _, d := range devices {
		d.close()
	}
	if shadows != nil {
		shadows.Close()
	}
	if s.own != nil {
		return s.own.Close()
	}
	return nil
}

func (s *Session) ask(ctx context.Context, q abi.Query) (*abi.Answer, error) {
	answer, err := link.Ask(ctx, s.socket, q)
	if s.closed.Load() {
		return nil, ErrClosed
	}
	if _, ok := errors.AsType[*net.OpError](err); ok && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", ErrLost, err)
	}
	return answer, err
}

// Devices returns the names of the stack's devices.
func (s *Session) Devices(ctx context.Context) ([]string, error) {
	answer, err := s.ask(ctx, abi.Query{})
	if err != nil {
		return nil, err
	}
	var names []string
	for _, d := range answer.Devices {
		names = append(names, d.Name)
	}
	return names, nil
}

// Device opens a device, or returns it if the session has it open.
func (s *Session) Device(ctx context.Context, name string) (*Device, error) {
	d, err := s.device(ctx, func(d abi.Device) bool { return d.Name == name })
	if err != nil {
		return nil, fmt.Errorf("device %q: %w", name, err)
	}
	return d, nil
}

func (s *Session) device(ctx context.Context, wanted func(abi.Device) bool) (*Device, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return nil, ErrClosed
	}
	for _, d := range s.devices {
		if wanted(d.info) && !d.isLost() {
			return d, nil
		}
	}
	answer, err := s.ask(ctx, abi.Query{})
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(answer.Devices, wanted)
	if i < 0 {
		return nil, ErrNoDevice
	}
	d, err := openDevice(ctx, s, answer.Devices[i])
	if err != nil {
		return nil, err
	}
	// An earlier life's buffers stay mapped, since the program may still read them.
	d.predecessor, s.devices[d.Name()] = s.devices[d.Name()], d
	return d, nil
}

// Actor is one of the stack's actors, as `verbena ps` lists it.
type Actor = abi.Actor

// Status is a stack's actors and counters at one time.
type Status struct {
	Actors []Actor
	// Counters are by actor path, such as "vb0/port/1", and then by name.
	Counters map[string]map[string]uint64
}

// Status asks every actor how it is.
func (s *Session) Status(ctx context.Context) (*Status, error) {
	answer, err := s.ask(ctx, abi.Query{Inspect: true})
	if err != nil {
		return nil, err
	}
	return &Status{Actors: answer.Actors, Counters: answer.Counters}, nil
}

// Step is one entry of the timeline that `verbena events` prints.
type Step = abi.Event

// Timeline returns the connections' messages and changes of state, from after
// the step with that serial number. The stack keeps the latest 32768.
func (s *Session) Timeline(ctx context.Context, after uint64) ([]Step, error) {
	answer, err := s.ask(ctx, abi.Query{Events: true, After: after})
	if err != nil {
		return nil, err
	}
	return answer.Events, nil
}
