package rdma

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/link"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// manager is a session's RDMA-CM. Endpoints share one event channel, which a
// goroutine reads. A listener has its own, read only in Next, so that the
// stack's backlog holds what the program has not asked for.
type manager struct {
	session     *Session
	link        *link.Link
	shared      *eventChannel
	userHandles atomic.Uint64
	// stopped closes when the goroutine has ended every endpoint.
	stopped chan struct{}

	mu        sync.Mutex
	endpoints map[uint64]*Endpoint
	channels  map[*eventChannel]struct{}
}

func (s *Session) manager(ctx context.Context) (*manager, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return nil, ErrClosed
	}
	if s.cm != nil {
		select {
		case <-s.cm.stopped: // Its client was killed, and the stack may live on.
			s.cm.close()
			s.cm = nil
		default:
			return s.cm, nil
		}
	}
	l, err := link.Dial(ctx, s.socket)
	if err != nil {
		return nil, errors.Join(ErrLost, err)
	}
	m := &manager{session: s, link: l, stopped: make(chan struct{}), endpoints: map[uint64]*Endpoint{}, channels: map[*eventChannel]struct{}{}}
	if _, err = l.Exchange(abi.RequestHeader{Op: abi.OpOpenCM}, s.opening, nil); err == nil {
		m.shared, err = m.openChannel()
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	go m.dispatch()
	s.cm = m
	return m, nil
}

func (m *manager) dispatch() {
	defer close(m.stopped)
	for {
		event, err := m.shared.next(context.Background())
		if err != nil {
			m.endAll(err)
			return
		}
		m.mu.Lock()
		e := m.endpoints[event.UserHandle]
		m.mu.Unlock()
		if e != nil {
			e.handle(event)
		}
	}
}

func (m *manager) endAll(cause error) {
	m.mu.Lock()
	endpoints := slices.Collect(maps.Values(m.endpoints))
	m.mu.Unlock()
	for _, e := range endpoints {
		// The devices can outlive this link, unless the session is closing.
		if !errors.Is(cause, ErrClosed) {
			e.flush()
		}
		e.end(cause)
	}
}

func (m *manager) close() {
	m.mu.Lock()
	for ch := range m.channels {
		ch.ready.Close()
	}
	m.mu.Unlock()
	m.link.Close()
	<-m.stopped
}

type eventChannel struct {
	manager *manager
	handle  abi.Handle
	// ready is readable while an event is queued.
	ready *net.UnixConn
	// turn is held by the one goroutine that waits on ready.
	turn chan struct{}
	// A listener's channel has one id, so the loss of its device is the last
	// event, and is kept for every later call.
	forListener bool
	last        *abi.CMEvent
	// using keeps close from freeing the handle under a command.
	using  sync.RWMutex
	closed bool
}

func (m *manager) openChannel() (*eventChannel, error) {
	reply, err := m.link.Exchange(abi.RequestHeader{Op: abi.OpOpenChannel}, nil, nil)
	if err != nil {
		return nil, err
	}
	ch := &eventChannel{manager: m, handle: reply.Channel, turn: make(chan struct{}, 1)}
	ch.ready, err = fdpass.Conn(reply.Files[0])
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.channels[ch] = struct{}{}
	return ch, nil
}

// do carries out a command. The response may be nil.
func (ch *eventChannel) do(command abi.Command, response abi.Response) error {
	return ch.write(abi.EncodeCM(command), 0, response)
}

func (ch *eventChannel) write(command []byte, other abi.Handle, response abi.Response) error {
	ch.using.RLock()
	defer ch.using.RUnlock()
	if ch.closed {
		return ErrClosed
	}
	_, err := ch.manager.link.Exchange(abi.RequestHeader{Op: abi.OpWrite, File: ch.handle, Arg: uint64(other)}, command, response)
	if errors.Is(err, syscall.ENXIO) || errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EIO) {
		err = fmt.Errorf("%w: %w", ErrLost, err)
	}
	return err
}

// handOver moves an id to the endpoints' channel.
func (ch *eventChannel) handOver(id abi.Handle) error {
	ch.using.RLock()
	defer ch.using.RUnlock()
	if ch.closed {
		return ErrClosed
	}
	return ch.manager.shared.write(abi.EncodeCM(&abi.MigrateID{ID: id}), ch.handle, nil)
}

// next waits for an event.
func (ch *eventChannel) next(ctx context.Context) (*abi.CMEvent, error) {
	select {
	case ch.turn <- struct{}{}:
		defer func() { <-ch.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for ch.last == nil {
		if err := ch.await(ctx); err != nil {
			return nil, err
		}
		event := new(abi.CMEvent)
		if err := ch.do(&abi.GetEvent{}, event); !errors.Is(err, syscall.EAGAIN) {
			if ch.forListener && event.Type == abi.DeviceRemoval {
				ch.last = event
			}
			return event, err
		}
	}
	return ch.last, nil
}

// await returns when an event may be queued, or the stack has gone.
func (ch *eventChannel) await(ctx context.Context) error {
	raw, err := ch.ready.SyscallConn()
	if err != nil || ch.ready.SetReadDeadline(time.Time{}) != nil {
		return ErrClosed
	}
	defer context.AfterFunc(ctx, func() { _ = ch.ready.SetReadDeadline(time.Unix(1, 0)) })()
	if err := raw.Read(func(fd uintptr) bool {
		_, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
		return !errors.Is(err, unix.EAGAIN)
	}); errors.Is(err, net.ErrClosed) {
		return ErrClosed
	}
	// A deadline left by an earlier context only makes for one more try.
	return ctx.Err()
}

// close destroys the channel, with the ids on it.
func (ch *eventChannel) close() error {
	ch.using.Lock()
	defer ch.using.Unlock()
	if ch.closed {
		return ErrClosed
	}
	ch.closed = true
	ch.ready.Close()
	m := ch.manager
	m.mu.Lock()
	delete(m.channels, ch)
	m.mu.Unlock()
	_, err := m.link.Exchange(abi.RequestHeader{Op: abi.OpCloseChannel, File: ch.handle}, nil, nil)
	return err
}
