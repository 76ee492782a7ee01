// Package host launches driver processes and is the stack's end of the driver
// protocol.
//
// The package may change between releases.
package host

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

const (
	startTimeout = 20 * time.Second
	// StateBytes is the size of the sparse file that keeps a driver's state.
	StateBytes = 4 << 30
)

// Program says how to run a driver.
type Program struct {
	Name string
	// Path is empty for a driver that is built into this program.
	Path   string
	Args   []string
	SHA256 []byte
}

// Options are the surroundings of one driver process.
type Options struct {
	Program Program
	// SocketDir is a private directory with a short path, for the gRPC socket.
	SocketDir string
	Log       *zap.Logger
	// OnMAD and OnEvent are called in order with the replies, and must not block.
	OnMAD   func(plugins.Datagram)
	OnEvent func(plugins.Event)
	// Abort, if it closes before the handshake, kills the process and fails Launch.
	Abort <-chan struct{}
}

// NewState returns the file that a driver and its successors keep state in.
func NewState(driver string) (*os.File, error) {
	return fdpass.NewMemory("verbena-state-"+driver, StateBytes)
}

func (p Program) command(ctx context.Context, socketDir string) (*exec.Cmd, error) {
	cmd := exec.CommandContext(ctx, p.Path, p.Args...)
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		// A driver is the adapter; it must not be made a client of one.
		return strings.HasPrefix(entry, "LD_PRELOAD=") || strings.HasPrefix(entry, wire.BuiltinEnv+"=")
	})
	if p.Path == "" {
		if !slices.Contains(plugins.Registered(), p.Name) {
			return nil, errors.New("it is not built into this program, and has no path")
		}
		cmd = exec.CommandContext(ctx, "/proc/self/exe", p.Name)
		cmd.Args[0] = "verbena-driver"
		env = append(env, wire.BuiltinEnv+"="+p.Name)
	} else if _, err := exec.LookPath(p.Path); err != nil {
		return nil, p.mistake(fmt.Sprintf("%s cannot be run: %v", p.Path, errors.Unwrap(err)), "path")
	}
	cmd.Env = slices.Concat(env, []string{plugin.EnvUnixSocketDir + "=" + socketDir})
	// In a group of its own it hears no signal meant for the user's program.
	// It still ends with the stack, through the side socket.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd, nil
}

// mistake blames a key of the driver's own table in the configuration.
func (p Program) mistake(problem, key string) error {
	return &plugins.SpecError{Key: "driver", Problem: problem, Remedy: fmt.Sprintf("correct %s in [driver.%s]", key, p.Name)}
}

// untilAborted returns a context that ends if abort closes before stop is called.
func untilAborted(abort <-chan struct{}) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func(cancel func()) {
		defer close(stopped)
		select {
		case <-abort:
			cancel()
		case <-stopping:
		}
	}(cancel)
	return ctx, func() { close(stopping); <-stopped }
}

// Launch starts a driver process and waits for its handshake.
func Launch(o Options) (_ *Process, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("starting driver %q: %w", o.Program.Name, err)
		}
	}()
	ctx, stop := untilAborted(o.Abort)
	defer stop()
	cmd, err := o.Program.command(ctx, o.SocketDir)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := fdpass.Pair("driver side socket")
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	side, err := fdpass.Conn(ours)
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles = []*os.File{theirs}

	config := &plugin.ClientConfig{
		HandshakeConfig:  wire.Handshake,
		Plugins:          plugin.PluginSet{wire.PluginName: &wire.Plugin{}},
		Cmd:              cmd,
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		StartTimeout:     startTimeout,
		SkipHostEnv:      true,
		// Level Off also skips go-plugin's log parser, which a line can crash.
		Logger:     hclog.New(&hclog.LoggerOptions{Level: hclog.Off}),
		Stderr:     &lineLog{log: o.Log},
		SyncStdout: &lineLog{log: o.Log},
		SyncStderr: &lineLog{log: o.Log},
	}
	if len(o.Program.SHA256) > 0 {
		config.SecureConfig = &plugin.SecureConfig{Checksum: o.Program.SHA256, Hash: sha256.New()}
	}
	p := &Process{
		options: o, cmd: cmd, client: plugin.NewClient(config), side: side,
		out: wire.NewOutbox[outgoing](), exited: make(chan struct{}),
	}
	if err := p.connect(); err != nil {
		side.Close()
		p.Kill()
		p.client.Kill()
		if errors.Is(err, plugin.ErrChecksumsDoNotMatch) {
			err = o.Program.mistake(o.Program.Path+" has another checksum", "path or sha256")
		}
		return nil, err
	}
	return p, nil
}

func (p *Process) connect() error {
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
	go func() {
		defer cancel()
		p.run(ctx, stream, client.Alive.Done())
	}()
	return nil
}
