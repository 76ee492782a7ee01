package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

type stream = grpc.BidiStreamingClient[pb.Request, pb.Response]

// session is the messages to and from one process. They travel on the gRPC
// stream until the driver accepts the side socket, which an older one never does.
type session struct {
	options Options
	side    *wire.Side
	out     *wire.Outbox[outgoing]
	onSide  atomic.Bool
	// ended has the first failure of either transport as its cause.
	ended context.Context
	end   context.CancelCauseFunc

	calls sync.Mutex
	// waiting holds the callback of each request that has yet to be answered.
	waiting map[uint64]func(Reply)
	lastID  uint64

	// receiving keeps the callbacks to one at a time.
	receiving sync.Mutex
	floods    *floodGate
	// unwatch is nil unless a loop reads the side socket.
	unwatch func()
	ownLoop *eventloop.Loop
	closed  bool
}

type outgoing struct {
	request *pb.Request
	files   []*os.File
}

func newSession(o Options, side *wire.Side) *session {
	s := &session{options: o, side: side, waiting: map[uint64]func(Reply){}, floods: newFloodGate(o.Log)}
	s.ended, s.end = context.WithCancelCause(context.Background())
	s.out = wire.NewOutbox(func(o outgoing) bool { return s.onSide.Load() && side.TrySendMessage(o.request, o.files) })
	return s
}

func (s *session) moveToSideSocket() (err error) {
	s.receiving.Lock()
	defer s.receiving.Unlock()
	if s.closed {
		return nil // Its first request will find the process gone.
	}
	loop, fd := s.options.Loop, s.side.FD()
	if loop == nil {
		if loop, err = eventloop.New(); err != nil {
			return err
		}
		s.ownLoop = loop
	}
	s.unwatch = func() { loop.Forget(fd) }
	s.onSide.Store(true)
	return loop.Watch(fd, func() { s.receiveSide() })
}

func (s *session) submit(o outgoing, done func(Reply)) {
	s.calls.Lock()
	s.lastID++
	o.request.Id, o.request.Files, s.waiting[s.lastID] = s.lastID, uint32(len(o.files)), done
	s.calls.Unlock()
	s.out.Put(o)
}

// answer reports false if no such request is waiting.
func (s *session) answer(id uint64, reply Reply) bool {
	s.calls.Lock()
	done, asked := s.waiting[id]
	delete(s.waiting, id)
	s.calls.Unlock()
	if done != nil {
		done(reply)
	}
	return asked
}

// sendBacklog sends what could not go at once, until ctx ends.
func (s *session) sendBacklog(ctx context.Context, to stream) {
	if s.out.Drain(ctx.Done(), func(o outgoing) error {
		err := s.send(to, o)
		if errors.Is(err, os.ErrClosed) {
			// The files' owner has gone, which concerns this request alone.
			s.answer(o.request.GetId(), Reply{Err: err})
			return nil
		}
		return err
	}) != nil {
		s.side.HangUp()
	}
}

func (s *session) send(to stream, o outgoing) error {
	if s.onSide.Load() {
		return s.side.SendMessage(o.request, o.files)
	}
	if len(o.files) > 0 {
		if err := s.side.Send([]byte{0}, o.files...); err != nil {
			return err
		}
	}
	return to.Send(o.request)
}

// receive reads the stream until it fails.
func (s *session) receive(from stream) error {
	for {
		response, err := from.Recv()
		switch failure := status.Convert(err); failure.Code() {
		case codes.OK:
		case codes.Internal, codes.ResourceExhausted, codes.Unimplemented:
			return fmt.Errorf("%w: %s", ErrProtocol, printable(failure.Message(), maxMessage))
		default:
			return err
		}
		if response.GetEvent() != nil && s.options.AwaitRoom != nil {
			s.options.AwaitRoom()
		}
		s.receiving.Lock()
		err = s.deliver(response)
		s.receiving.Unlock()
		if err != nil {
			return err
		}
	}
}

// receiveSide reads one packet from the side socket, and reports whether there may be more.
func (s *session) receiveSide() bool {
	s.receiving.Lock()
	defer s.receiving.Unlock()
	if s.unwatch == nil {
		return false
	}
	response := new(pb.Response)
	files, complete, err := s.side.TryReceiveMessage(response)
	if fdpass.CloseAll(files...); complete {
		err = s.deliver(response)
	}
	switch {
	case err == nil:
	case errors.Is(err, syscall.EAGAIN):
		return false
	case errors.Is(err, syscall.ECONNRESET):
		// The process has left requests unread. What it sent before comes next.
	case errors.Is(err, wire.ErrMalformed):
		s.stopReading(fmt.Errorf("%w: it sent %w", ErrProtocol, err))
	default:
		s.stopReading(err)
	}
	return true
}

func (s *session) stopReading(cause error) {
	if s.unwatch != nil {
		s.unwatch()
		s.unwatch = nil
	}
	s.end(cause)
}

func (s *session) deliver(response *pb.Response) error {
	if err := s.floods.admit(response, time.Now()); err != nil {
		return err
	}
	switch body := response.GetBody().(type) {
	case *pb.Response_Reply:
		if !s.answer(body.Reply.GetId(), fromReply(body.Reply)) {
			return fmt.Errorf("%w: it answered request %d, which is not waiting", ErrProtocol, body.Reply.GetId())
		}
	case *pb.Response_Mad:
		if len(body.Mad.GetMad()) != plugins.MADLen {
			return fmt.Errorf("%w: it sent a MAD of %d bytes", ErrProtocol, len(body.Mad.GetMad()))
		}
		tell(s.options.OnMAD, body.Mad)
	case *pb.Response_Notice:
		body.Notice.Text, body.Notice.Name = printable(body.Notice.GetText(), maxMessage), printable(body.Notice.GetName(), maxMessage)
		tell(s.options.OnNotice, body.Notice)
	case *pb.Response_Event:
		tell(s.options.OnEvent, body.Event)
	}
	return nil
}

func tell[T, M any](callback func(T), message *M) {
	if callback != nil {
		callback(wire.Decode[T](message))
	}
}

// close delivers what a process that has gone has left on the side socket, and
// returns why the session ended.
func (s *session) close() error {
	for s.receiveSide() {
		continue
	}
	s.receiving.Lock()
	s.stopReading(nil)
	s.closed = true
	s.side.Close()
	s.receiving.Unlock()
	if s.ownLoop != nil {
		s.ownLoop.Close()
	}
	return context.Cause(s.ended)
}
