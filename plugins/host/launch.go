// Package host launches driver processes and is the stack's end of the driver
// protocol. It trusts nothing that a driver sends or writes.
//
// The package may change between releases.
package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

const (
	// A built-in driver that is slow to start can only be on a slow machine.
	startTimeout, builtinStartTimeout = 10 * time.Second, time.Minute
	// StateBytes is the size of the sparse file that keeps a driver's state.
	StateBytes = 4 << 30
)

// Options are the surroundings of one driver process.
type Options struct {
	Program Program
	// SocketDir is a private directory with a short path, for the gRPC socket.
	SocketDir string
	Log       *zap.Logger
	// Loop reads the side socket, and must outlast the process. If it is nil,
	// the process has a loop of its own.
	Loop *eventloop.Loop
	// These are called in order with the replies, and must not block. Any may
	// be nil.
	OnMAD    func(plugins.Datagram)
	OnEvent  func(plugins.Event)
	OnNotice func(plugins.Notice)
	// AwaitRoom, unless it is nil, may hold up an event that does not come through Loop.
	AwaitRoom func()
	// Abort, if it closes before the handshake, kills the process and fails Launch.
	Abort <-chan struct{}
	// StartTimeout, unless zero, replaces the time that a start may take.
	StartTimeout time.Duration
}

// NewState returns the file that a driver and its successors keep state in.
func NewState(driver string) (*os.File, error) {
	return fdpass.NewMemory("verbena-state-"+driver, StateBytes)
}

// Launch starts a driver process, and waits until it has said what it is.
func Launch(o Options) (_ *Process, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("starting driver %q: %w", o.Program.Name, err)
		}
	}()
	cmd, err := o.Program.command()
	if err != nil {
		return nil, err
	}
	ours, theirs, err := fdpass.Pair("driver side socket")
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	defer ours.Close()
	side, err := fdpass.CopySocket(ours)
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles = []*os.File{theirs}

	p := &Process{options: o, child: newChild(cmd, newOutput(o.Log)), side: wire.NewSide(side), exited: make(chan struct{})}
	p.session = newSession(o, p.side)
	p.client = plugin.NewClient(p.clientConfig())
	started := make(chan error, 1)
	go func() { started <- p.handshake() }()
	timeout := cmp.Or(o.StartTimeout, startTimeout)
	if o.Program.Path == "" {
		timeout = cmp.Or(o.StartTimeout, builtinStartTimeout)
	}
	select {
	case err = <-started:
		if err == nil {
			return p, nil
		}
		p.abandon()
		return nil, p.explain(err)
	case <-o.Abort:
		err = context.Canceled
	case <-time.After(timeout):
		err = fmt.Errorf("timeout: it has not completed the handshake in %v; %s", timeout, notADriver)
	}
	// The process may not exist yet, and handshake returns once it has died.
	for {
		p.Kill()
		select {
		case <-started: //nolint:errcheck // The kill has caused whatever it says.
			p.abandon()
			return nil, err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

const notADriver = "a driver's main must call plugins.Serve"

func (p *Process) clientConfig() *plugin.ClientConfig {
	return &plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake,
		Plugins:          plugin.PluginSet{wire.PluginName: &wire.Plugin{}},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		GRPCDialOptions: []grpc.DialOption{
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessage)),
			grpc.WithStaticStreamWindowSize(wire.Window), grpc.WithStaticConnWindowSize(wire.Window),
		},
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: p.options.SocketDir},
		RunnerFunc: func(_ hclog.Logger, model *exec.Cmd, dir string) (runner.Runner, error) {
			// A socket in go-plugin's own directory could have too long a path.
			cmd := p.child.cmd
			cmd.Env = slices.Concat(cmd.Env, model.Env, []string{plugin.EnvUnixSocketDir + "=" + p.options.SocketDir})
			return p.child, os.Remove(dir)
		},
		StartTimeout: time.Hour, // Launch keeps the time.
		SkipHostEnv:  true,
		Logger:       hclog.NewNullLogger(),
		SyncStdout:   &lineWriter{emit: p.child.output.emit},
		SyncStderr:   &lineWriter{emit: p.child.output.emit},
	}
}

// handshake starts the process and its session, and makes the first request.
func (p *Process) handshake() error {
	conn, err := p.client.Client()
	if err != nil {
		return err
	}
	dispensed, err := conn.Dispense(wire.PluginName)
	if err != nil {
		return err
	}
	client := dispensed.(wire.Client)
	ctx, cancel := context.WithCancel(client.Alive)
	stream, err := client.Session(ctx)
	if err != nil {
		cancel()
		return err
	}
	p.running = true
	go func() {
		defer cancel()
		p.run(ctx, stream)
	}()
	reply, err := p.Call(ctx, identify{})
	p.identity = fromIdentity(reply.identity)
	if reply.identity.GetAcceptsSideSocket() {
		err = p.session.moveToSideSocket()
	}
	return err
}

// abandon ends a process that has not started well, and waits until it has gone.
func (p *Process) abandon() {
	p.Kill()
	if p.running {
		<-p.exited
		return
	}
	p.side.Close()
	p.release()
}

// explain says why a process that has been abandoned did not start.
func (p *Process) explain(err error) error {
	state := p.child.cmd.ProcessState
	switch {
	case state == nil && p.options.Program.Path != "":
		return p.options.Program.cannotRun(err)
	case p.child.refusal != nil:
		return p.child.refusal
	case errors.Is(p.err, ErrProtocol):
		return fmt.Errorf("it %w", errors.Unwrap(p.err))
	case state == nil || p.child.sawHandshake && !state.Exited():
		return fmt.Errorf("the handshake failed: %s", printable(err.Error(), maxMessage))
	case p.child.output.firstLine() != "":
		return fmt.Errorf("it ended (%v) before the handshake was complete, saying %q", state, p.child.output.firstLine())
	}
	return fmt.Errorf("it ended (%v) before the handshake was complete; %s", state, notADriver)
}
