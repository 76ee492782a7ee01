package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-plugin"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// ErrProtocol is why a process was killed that sent nonsense, or too much.
var ErrProtocol = errors.New("broke the driver protocol")

// Process is one run of a driver. Its methods may be called from any
// goroutine, and only Call and Stop block.
type Process struct {
	options Options
	child   *child
	client  *plugin.Client
	side    *wire.Side
	session *session

	// Launch sets these.
	running  bool
	identity Identity

	// exited closes after err is set and the last callback has returned.
	exited chan struct{}
	err    error
}

// PID returns the process's id.
func (p *Process) PID() int { return p.child.cmd.Process.Pid }

// Submit sends a request. Requests arrive in the order submitted. done must not
// block, and is never called if the process exits without answering.
func (p *Process) Submit(r Request, done func(Reply)) {
	o := outgoing{request: new(pb.Request)}
	r.encode(&o)
	p.session.submit(o, done)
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
	mad := wire.Encode[pb.Datagram](d)
	return p.session.out.Offer(outgoing{request: &pb.Request{Body: &pb.Request_SendMad{SendMad: mad}}})
}

// Exited closes once the process is gone and nothing more will come from it.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Err says how the process ended. Call it only after Exited has closed.
func (p *Process) Err() error { return p.err }

// Succeeded reports whether the process exited with status 0, once it has.
func (p *Process) Succeeded() bool { return p.child.cmd.ProcessState.Success() }

// Kill sends SIGKILL.
func (p *Process) Kill() { p.child.kill() }

// Quit is Kill for a process that hangs. SIGQUIT comes first, at which a Go program prints its goroutines.
func (p *Process) Quit() {
	const grace = 250 * time.Millisecond
	p.child.output.beginDump()
	_ = p.child.cmd.Process.Signal(syscall.SIGQUIT) // It may just have ended.
	time.AfterFunc(grace, p.Kill)
}

// Dump returns what a process that has exited wrote after Quit.
func (p *Process) Dump() string { return p.child.output.dumped() }

// Stop asks the driver to flush its work and exit, and waits until it has.
func (p *Process) Stop() {
	p.side.HangUp()
	defer time.AfterFunc(wire.StopGrace, p.Kill).Stop()
	<-p.exited
}

// run serves the session, then sees the process out. A successor may start
// only when this one can no longer touch shared memory.
func (p *Process) run(ctx context.Context, s stream) {
	ctx, stopSending := context.WithCancel(ctx)
	var goroutines sync.WaitGroup
	goroutines.Go(func() { p.session.sendBacklog(ctx, s) })
	goroutines.Go(func() { p.session.end(p.session.receive(s)) })

	<-p.session.ended.Done()
	p.side.HangUp()
	grace := wire.StopGrace
	if errors.Is(context.Cause(p.session.ended), ErrProtocol) {
		grace = 0
	}
	kill := time.AfterFunc(grace, p.Kill)
	<-p.child.gone
	kill.Stop()
	stopSending()
	p.release()
	goroutines.Wait()
	err := p.session.close()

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
