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
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/root"
	"github.com/verbena-rdma/verbena/actors/internal/rundir"
	"github.com/verbena-rdma/verbena/actors/internal/server"
	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// drainTimeout bounds how long Close waits for peers to be told goodbye.
const drainTimeout = 3 * time.Second

// Options configure a stack. The zero value gives the default devices, and
// warnings on standard error.
type Options struct {
	Config *conf.Config
	// Logger replaces the log that Config describes.
	Logger *zap.Logger
	// Capture, if set, is the path of a pcap file to record every packet in.
	Capture string
	// Socket is the path to listen at, in place of a private one. The stack's
	// files lie beside it, and what a killed stack has left there is cleared
	// away. If one is running there, Start's error matches EADDRINUSE.
	Socket string
}

func (o Options) resolve() (*conf.Config, *zap.Logger, error) {
	config, err := cmp.Or(o.Config, conf.Default()).Resolved()
	if err != nil {
		return nil, nil, err
	}
	if o.Logger != nil {
		return config, o.Logger, nil
	}
	return config, newLogger(config.Log), nil
}

// Stack is a running stack.
type Stack struct {
	dir     *rundir.Dir
	capture *os.File
	root    node.Ref
	server  *server.Server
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
	config, log, err := o.resolve()
	if err != nil {
		return nil, err
	}
	devices, err := devicesOf(config)
	if err = cmp.Or(err, checkFaults(config, devices)); err != nil {
		return nil, err
	}
	s := new(Stack)
	// The socket comes first, or a second stack would truncate the first's capture.
	if s.dir, err = o.makeDir(); err != nil {
		return nil, err
	}
	if s.capture, err = createCapture(o.Capture); err != nil {
		return nil, errors.Join(err, s.dir.Remove())
	}
	last := make(chan *abi.Report, 1)
	s.root = root.Spawn(node.NewSystem(log), root.Config{
		SocketDir: s.dir.Path, Capture: s.capture, Log: log, Background: s.background.Go,
		View: &sysfs.View{Root: s.view()}, Seed: config.Seed, TimeScale: config.TimeScale, LastReport: last,
	})
	s.lastReport = sync.OnceValue(func() *abi.Report { return <-last })
	s.close = sync.OnceValue(s.shutDown)
	if err := s.start(ctx, config, devices, log); err != nil {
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

func (s *Stack) start(ctx context.Context, config *conf.Config, devices []msg.AddDevice, log *zap.Logger) error {
	if err := s.serveMetrics(ctx, config, log); err != nil {
		return err
	}
	if err := s.addDevices(ctx, config, devices, log); err != nil {
		return err
	}
	var errs []error
	for i, rule := range config.Faults {
		_, err := server.AddRule(ctx, s.root, rule)
		errs = append(errs, faultError(config, i, err))
	}
	err := errors.Join(errs...)
	if err == nil {
		s.server, err = server.Listen(server.Config{Socket: s.Socket(), View: s.view(), Root: s.root, Log: log})
	}
	return err
}

// view is the directory that stands in for / in the paths of devices.
func (s *Stack) view() string { return filepath.Join(s.dir.Path, "root") }

// Report says what has gone wrong so far, or before the stack stopped. Its type
// is rdma.Report.
func (s *Stack) Report(ctx context.Context) (*abi.Report, error) {
	report, err := server.Report(ctx, s.root)
	if errors.Is(err, node.ErrStopped) {
		return s.lastReport(), nil
	}
	return report, err
}

// Socket returns the path of the stack's socket. Programs find it in the
// variable VERBENA_SOCKET.
func (s *Stack) Socket() string { return s.dir.Socket }

// Done closes once the stack has stopped, through Close or by failing.
func (s *Stack) Done() <-chan struct{} { return s.root.Stopped() }

// Close ends the stack's connections, actors and driver processes, and removes
// its files. Programs that still use it get errors.
func (s *Stack) Close() error { return s.close() }

func (s *Stack) shutDown() error {
	if s.server != nil {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		s.server.Close(ctx)
		cancel()
	}
	s.root.Stop()
	<-s.root.Stopped()
	s.background.Wait()
	fdpass.CloseAll(s.capture)
	return s.dir.Remove()
}
