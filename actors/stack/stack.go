// Package stack starts a Verbena stack inside this process.
//
// A stack is a tree of actors, a subprocess for each driver, and a Unix socket
// through which programs use it: Go programs with package rdma, and others
// with the preload library. Import drivers/builtin for the built-in drivers.
package stack

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/access"
	"github.com/verbena-rdma/verbena/actors/internal/capture"
	"github.com/verbena-rdma/verbena/actors/internal/descriptors"
	"github.com/verbena-rdma/verbena/actors/internal/mesh"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/root"
	"github.com/verbena-rdma/verbena/actors/internal/rundir"
	"github.com/verbena-rdma/verbena/actors/internal/sanitizer"
	"github.com/verbena-rdma/verbena/actors/internal/server"
	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
)

// drainTimeout bounds how long Close waits for peers to be told goodbye.
const drainTimeout = 3 * time.Second

// Options configure a stack. The zero value gives the default devices, and
// warnings on standard error.
type Options struct {
	Config *conf.Config
	// Logger replaces the log that Config describes. While it blocks, so does the stack.
	Logger *zap.Logger
	// Capture, if set, is the path of a pcap file to record every packet in.
	Capture string
	// Socket is the path to listen at, in place of a private one. The stack's
	// files lie beside it, and what a killed stack has left there is cleared
	// away. If one is running there, Start's error matches EADDRINUSE.
	Socket string
	// Node says which of the configuration's nodes this is, if it has any. The
	// default is the one with the host's name.
	Node string
	// Reread returns the configuration as it now is, for `verbena reload`.
	Reread func() (*conf.Config, error)
	// Sanitize, unless it is nil, turns the sanitizer on.
	Sanitize *Sanitize
}

func (o Options) config() (*conf.Config, error) { return cmp.Or(o.Config, conf.Default()).Resolved() }

// logger returns the log, and the level that it follows unless it is the caller's.
func (o Options) logger(config *conf.Config) (*zap.Logger, zap.AtomicLevel) {
	level := zap.NewAtomicLevelAt(levelOf(config.Log.Level))
	return cmp.Or(o.Logger, newLogger(config.Log.Format, level)), level
}

// Stack is a running stack.
type Stack struct {
	dir     *rundir.Dir
	access  access.Policy
	views   string
	capture *capture.File
	loop    *eventloop.Loop
	root    node.Ref
	mesh    *mesh.Mesh
	server  *server.Server
	options Options
	// sanitizer may be nil.
	sanitizer *sanitizer.Sanitizer
	log       *zap.Logger
	level     zap.AtomicLevel
	// inForce holds the layout that the stack has, except while a reload does.
	inForce chan *layout
	// closing ends a reload.
	closing      context.Context
	startClosing context.CancelFunc
	// background is the goroutines that look after driver processes.
	background sync.WaitGroup
	close      func() error
	// lastReport waits until the root has stopped.
	lastReport func() *abi.Report
}

// Start brings up every configured device, and returns once programs can use
// them. ctx bounds only the start. A mistake in the configuration matches
// [conf.ErrInvalid].
//
// A driver that cannot be started, or that fails at once, costs only its own
// devices and an error in the log, unless that leaves none.
func Start(ctx context.Context, o Options) (*Stack, error) {
	config, err := o.config()
	if err != nil {
		return nil, err
	}
	l, err := layoutOf(config, o.Node)
	if err != nil {
		return nil, err
	}
	s := &Stack{options: o, inForce: make(chan *layout, 1)}
	s.log, s.level = o.logger(config)
	// The socket comes first, or a second stack would truncate the first's capture.
	s.sanitizer, err = s.newSanitizer()
	if err == nil {
		s.dir, err = o.makeDir()
	}
	if err != nil {
		l.binaries.close()
		return nil, err
	}
	if err = s.admitOthers(config); err == nil {
		s.views = s.dir.Views()
		s.capture, err = capture.Create(o.Capture, s.log)
	}
	if err == nil {
		s.loop, err = eventloop.New()
	}
	if err != nil {
		l.binaries.close()
		return nil, errors.Join(err, s.capture.Close(), s.dir.Remove())
	}
	last, system := make(chan *abi.Report, 1), node.NewSystem(s.log)
	s.root = root.Spawn(system, root.Config{
		Loop: s.loop, SocketDir: s.dir.Path, Capture: s.capture, Log: s.log, Background: s.background.Go,
		View: &sysfs.View{Root: s.view(), Public: s.access.AdmitsOthers()}, Seed: config.Seed, TimeScale: config.TimeScale, LastReport: last,
		Sanitized: s.sanitizer != nil, Pin: config.Pin,
	})
	s.mesh = mesh.Start(system, s.log.Named("nodes"), server.ForNodes(s.root), func(path, what, detail string) {
		s.root.Offer(msg.Note(path, abi.EventNotice, what, detail))
	})
	s.closing, s.startClosing = context.WithCancel(context.Background())
	s.lastReport = sync.OnceValue(func() *abi.Report { return <-last })
	s.close = sync.OnceValue(s.shutDown)
	if err := s.start(ctx, l); err != nil {
		s.Close()
		return nil, err
	}
	// If the root dies, programs must get errors and drivers must end.
	go func() {
		<-s.root.Stopped()
		s.Close()
	}()
	return s, nil
}

func (s *Stack) start(ctx context.Context, l *layout) error {
	defer func() { s.inForce <- l }()
	// The mesh comes before the drivers, as starting it replaces gRPC's logger.
	err := l.join(s.mesh)
	if err == nil {
		err = s.serveMetrics(ctx, l.config, s.log)
	}
	if err == nil {
		err = s.addDevices(ctx, l)
	}
	if err == nil && len(l.rules) > 0 {
		_, err = s.setRules(ctx, l, false)
	}
	if err == nil {
		s.server, err = server.Listen(server.Config{
			Socket: s.Socket(), View: s.view(), Root: s.root, Loop: s.loop, Mesh: s.mesh, Access: s.access, Sanitizer: s.sanitizer, Log: s.log,
			Reload: func(ctx context.Context) ([]string, error) { return s.Reload(ctx, nil) },
		})
	}
	return err
}

// Contexts returns about how many times programs can have a device open at once
// on a stack in this process, given its limit on open files.
func Contexts() int {
	// The stack itself and its drivers use some.
	const own = 32
	return min(max(0, descriptors.Limit()-descriptors.Reserve-own)/descriptors.PerContext, server.MaxConnections)
}

// view is the directory that stands in for / in the paths of devices.
func (s *Stack) view() string { return filepath.Join(s.views, "root") }

// Report says what has gone wrong so far, or before the stack stopped. Its type
// is rdma.Report.
func (s *Stack) Report(ctx context.Context) (*abi.Report, error) {
	report, err := server.Report(ctx, s.root)
	if errors.Is(err, node.ErrStopped) {
		report, err = new(*s.lastReport()), nil
	}
	s.sanitizer.AddTo(report)
	return report, err
}

// Socket returns the path of the stack's socket. Programs find it in the
// variable VERBENA_SOCKET.
func (s *Stack) Socket() string { return s.dir.Socket }

// Done closes once the stack has stopped, through Close or by failing.
func (s *Stack) Done() <-chan struct{} { return s.root.Stopped() }

// Close ends the stack's connections, actors and driver processes, and removes
// its files. Programs that still use it get errors. It fails if the capture is
// not complete.
func (s *Stack) Close() error { return s.close() }

func (s *Stack) shutDown() error {
	defer s.log.Sync() //nolint:errcheck // There is nowhere to report that.
	s.startClosing()
	defer (<-s.inForce).binaries.close()
	if s.server != nil {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		s.server.Close(ctx)
		cancel()
	}
	s.root.Stop()
	<-s.root.Stopped()
	s.mesh.Close()
	s.background.Wait()
	s.loop.Close()
	return errors.Join(s.capture.Close(), s.dir.Remove())
}
