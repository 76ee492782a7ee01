package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

type session = grpc.BidiStreamingClient[pb.Request, pb.Response]

// ErrProtocol is why a process was killed that sent nonsense, or too much.
var ErrProtocol = errors.New("broke the driver protocol")

// Process is one run of a driver. Its methods may be called from any
// goroutine, and only Call and Stop block.
type Process struct {
	options Options
	child   *child
	client  *plugin.Client
	side    *net.UnixConn
	out     *wire.Outbox[outgoing]

	// Launch sets these.
	running  bool
	identity Identity

	mu sync.Mutex
	// waiting holds the callback of each request that has been sent.
	waiting map[uint64]func(Reply)
	lastID  uint64

	// exited closes after err is set and the last callback has returned.
	exited chan struct{}
	err    error
}

type outgoing struct {
	request *pb.Request
	files   []*os.File
	done    func(Reply)
}

// PID returns the process's id.
func (p *Process) PID() int { return p.child.cmd.Process.Pid }

// Submit sends a request. Requests arrive in the order submitted. done must not
// block, and is never called if the process exits without answering.
func (p *Process) Submit(r Request, done func(Reply)) {
	request, files := r.encode()
	request.Files = uint32(len(files))
	p.out.Put(outgoing{request, files, done})
}

// Call sends a request and waits for the answer. The error is also the Reply's.
func (p *Process) Call(ctx context.Context, r Request) (Reply, error) {
	answer := make(chan Reply, 1)
	p.Submit(r, func(reply Reply) { answer <- reply })
	select {
	case reply := <-answer:
		return reply, reply.Err
	case <-p.exited:
		return Reply{}, p.err
	case <-ctx.Done():
		return Reply{}, fmt.Errorf("driver %q has not answered: %w", p.options.Program.Name, ctx.Err())
	}
}

// SendMAD sends a datagram, and reports false if the driver is too far behind.
func (p *Process) SendMAD(d plugins.Datagram) bool {
	return p.out.Offer(outgoing{request: &pb.Request{Body: &pb.Request_SendMad{SendMad: &pb.Datagram{
		Device: uint32(d.Device), Port: uint32(d.Port), Route: wire.ToRoute(d.Route),
		RemoteQp: uint32(d.RemoteQP), Pkey: uint32(d.PKey), Mad: d.MAD[:],
	}}}})
}

// Exited closes once the process is gone and nothing more will come from it.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Err says how the process ended. Call it only after Exited has closed.
func (p *Process) Err() error { return p.err }

// Succeeded reports whether the process exited with status 0, once it has.
func (p *Process) Succeeded() bool { return p.child.cmd.ProcessState.Success() }

// Kill sends SIGKILL.
func (p *Process) Kill() { p.child.kill() }

// Stop asks the driver to flush its work and exit, and waits until it has.
func (p *Process) Stop() {
	p.side.Close()
	defer time.AfterFunc(wire.StopGrace, p.Kill).Stop()
	<-p.exited
}

// run serves the session, then sees the process out. A successor may start
// only when this one can no longer touch shared memory.
func (p *Process) run(ctx context.Context, stream session) {
	sending := make(chan struct{})
	go func() {
		defer close(sending)
		if p.out.Drain(ctx.Done(), func(o outgoing) error { return p.send(stream, o) }) != nil {
			p.side.Close()
		}
	}()
	err := p.receive(stream)

	p.side.Close()
	grace := wire.StopGrace
	if errors.Is(err, ErrProtocol) {
		grace = 0
	}
	kill := time.AfterFunc(grace, p.Kill)
	<-p.child.gone
	kill.Stop()
	<-sending
	p.release()

	if errors.Is(err, ErrProtocol) {
		p.err = fmt.Errorf("driver %q %w", p.options.Program.Name, err)
	} else {
		p.err = fmt.Errorf("driver %q ended: %v", p.options.Program.Name, p.child.cmd.ProcessState)
	}
	close(p.exited)
}

// release frees what go-plugin holds for a process that has been killed.
func (p *Process) release() {
	p.client.Kill()
	// A killed driver leaves its socket. The path is the driver's word.
	if path := p.child.address; filepath.Dir(path) == filepath.Clean(p.options.SocketDir) {
		_ = os.Remove(path)
	}
}

func (p *Process) send(stream session, o outgoing) error {
	if len(o.files) > 0 {
		switch err := fdpass.Send(p.side, []byte{0}, o.files...); {
		case errors.Is(err, os.ErrClosed):
			// The files' owner has gone, which concerns this request alone.
			o.done(Reply{Err: err})
			return nil
		case err != nil:
			return err
		}
	}
	if o.done != nil {
		p.mu.Lock()
		if p.waiting == nil {
			p.waiting = make(map[uint64]func(Reply))
		}
		p.lastID++
		o.request.Id, p.waiting[p.lastID] = p.lastID, o.done
		p.mu.Unlock()
	}
	return stream.Send(o.request)
}

// streamError tells a stream that holds nonsense from one that has ended.
func streamError(err error) error {
	switch s := status.Convert(err); s.Code() {
	case codes.Internal, codes.ResourceExhausted, codes.Unimplemented:
		return fmt.Errorf("%w: %s", ErrProtocol, printable(s.Message(), maxMessage))
	default:
		return err
	}
}

func (p *Process) receive(stream session) error {
	floods := newFloodGate(p.options.Log)
	for {
		response, err := stream.Recv()
		if err != nil {
			return streamError(err)
		}
		if err := floods.admit(response, time.Now()); err != nil {
			return err
		}
		switch body := response.GetBody().(type) {
		case *pb.Response_Reply:
			p.mu.Lock()
			done, asked := p.waiting[body.Reply.GetId()]
			delete(p.waiting, body.Reply.GetId())
			p.mu.Unlock()
			if !asked {
				return fmt.Errorf("%w: it answered request %d, which is not waiting", ErrProtocol, body.Reply.GetId())
			}
			done(fromReply(body.Reply))
		case *pb.Response_Mad:
			in := body.Mad
			if len(in.GetMad()) != plugins.MADLen {
				return fmt.Errorf("%w: it sent a MAD of %d bytes", ErrProtocol, len(in.GetMad()))
			}
			p.options.OnMAD(plugins.Datagram{
				Device: plugins.DeviceID(in.GetDevice()), Port: ib.PortNum(in.GetPort()), Route: wire.FromRoute(in.GetRoute()),
				RemoteQP: ib.QPN(in.GetRemoteQp()), PKey: ib.PKey(in.GetPkey()), MAD: [plugins.MADLen]byte(in.GetMad()),
			})
		case *pb.Response_Notice:
			if p.options.OnNotice != nil {
				p.options.OnNotice(fromNotice(body.Notice))
			}
		case *pb.Response_Event:
			in := body.Event
			p.options.OnEvent(plugins.Event{
				Type: ib.AsyncEvent(in.GetType()), Device: plugins.DeviceID(in.GetDevice()), Port: ib.PortNum(in.GetPort()),
				Context: plugins.ContextID(in.GetObject().GetContext()), Handle: plugins.Handle(in.GetObject().GetHandle()),
				Serial: in.GetSerial(),
			})
		}
	}
}
