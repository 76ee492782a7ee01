package plugins

import (
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// maxBatch is how many requests are read in one turn.
const maxBatch = 64

// requestLoop is a driver with an event loop that can take requests itself, as
// the adapter kit's. A driver that wraps one does not inherit the method.
type requestLoop interface {
	// ServeRequests has the loop call read when fd is readable, and serve after
	// that. serve may call Execute and SendMAD. It returns once serve reports false.
	ServeRequests(fd int, read func(), serve func() bool)
}

// sideSession holds the requests that have been read from the side socket.
type sideSession struct {
	*server
	pending []sideRequest
	ended   bool
}

type sideRequest struct {
	*pb.Request
	files []*os.File
}

func (s *server) serveSideSocket() {
	s.out = wire.NewOutbox(func(r *pb.Response) bool { return s.side.TrySendMessage(r, nil) })
	go s.out.Drain(nil, func(r *pb.Response) error { return s.side.SendMessage(r, nil) }) //nolint:errcheck // The stack has hung up.

	session := &sideSession{server: s}
	for loop, hasLoop := s.driver.(requestLoop); !session.ended; session.pending = nil {
		if hasLoop && s.started {
			loop.ServeRequests(wire.SideFD, session.read, session.serveCommands)
		} else {
			s.side.AwaitReadable()
			session.read()
		}
		for _, r := range session.pending {
			s.handleAlone(r.Request, r.files)
		}
	}
	s.exit(nil)
}

func (s *sideSession) read() {
	for len(s.pending) < maxBatch {
		request := new(pb.Request)
		files, complete, err := s.side.TryReceiveMessage(request)
		if err != nil {
			s.ended = !errors.Is(err, syscall.EAGAIN)
			return
		}
		if complete {
			s.pending = append(s.pending, sideRequest{request, files})
		}
	}
}

// serveCommands reports false at a request that is neither a command nor a
// datagram. Those may take long, and so are not for the driver's loop.
func (s *sideSession) serveCommands() bool {
	served := 0
	for _, r := range s.pending {
		if r.GetSendMad() == nil && commandIn(r.Request) == nil {
			break
		}
		s.handle(r.Request, r.files)
		served++
	}
	s.pending = slices.Delete(s.pending, 0, served)
	return len(s.pending) == 0 && !s.ended
}
