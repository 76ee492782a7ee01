package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

var ownPID = os.Getpid()

// bench plays the stack for one check. A check that fails panics with a
// failure, so that it reads as a list of steps.
type bench struct {
	Subject
	ctx context.Context
	dir string
	log logTail

	process  *host.Process
	state    *os.File
	hasVerbs bool
	ledger   host.Ledger
	// near and far are the two ends of all traffic.
	near, far device
	// flush has the next process flush its predecessor's work.
	flush bool
	// twice has every command repeated, as after a crash.
	twice bool

	mads   inbox[plugins.Datagram]
	events inbox[plugins.Event]
	// lastSerial numbers whatever must not repeat: contexts, keys and so on.
	lastSerial uint32
	cleanups   []func()
}

type failure struct{ error }

func failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// needs ends a check that does not apply.
func needs(claimed bool, capability string) {
	if !claimed {
		failf("%w %s", ErrNotApplicable, capability)
	}
}

// must is for what the suite does by itself, which is no fault of the driver's.
func must[T any](value T, err error) T {
	if err != nil {
		failf("the suite itself failed: %w", err)
	}
	return value
}

func runOnBench(ctx context.Context, s Subject, c Check) (err error) {
	b := &bench{Subject: s, ctx: ctx}
	defer func() {
		if b.process != nil {
			b.process.Stop()
		}
		for _, cleanup := range slices.Backward(b.cleanups) {
			cleanup()
		}
		switch cause := recover().(type) {
		case nil:
		case failure:
			if err = cause.error; !errors.Is(err, ErrNotApplicable) {
				err = errors.Join(err, b.log.asError())
			}
		default:
			panic(cause)
		}
	}()
	b.dir = must(host.MakeSocketDir())
	b.cleanups = append(b.cleanups, func() { _ = os.RemoveAll(b.dir) })
	b.state = b.keep(must(host.NewState("conformance")))
	b.launch()
	if c.NeedsVerbs {
		needs(b.hasVerbs, "queue pairs")
		b.start()
		b.addDevices()
	}
	c.run(b)
	// Whatever the check was about, the driver must have lived through it.
	if b.process != nil {
		b.describe(b.Devices[0])
	}
	return nil
}

func (b *bench) keep(f *os.File) *os.File {
	b.cleanups = append(b.cleanups, func() { f.Close() })
	return f
}

func (b *bench) serial() uint32 {
	b.lastSerial++
	return b.lastSerial
}

func (b *bench) launch() {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{LevelKey: "level", MessageKey: "msg", EncodeLevel: zapcore.LowercaseLevelEncoder})
	process, err := host.Launch(host.Options{
		Program: host.Program{Name: b.Name, Path: b.Path, Args: b.Args}, SocketDir: b.dir, Abort: b.ctx.Done(),
		Log:   zap.New(zapcore.NewCore(encoder, zapcore.AddSync(&b.log), zap.InfoLevel)),
		OnMAD: b.mads.put, OnEvent: b.events.put,
	})
	b.process = process
	if err != nil {
		panic(failure{err})
	}
	b.hasVerbs = process.Identity().HasVerbs()
}

// start tells a new process all that lasts.
func (b *bench) start() {
	b.call(host.Start{State: b.state, LogLevel: zap.InfoLevel})
	for _, request := range b.ledger.Replay() {
		b.call(request)
	}
	if b.hasVerbs {
		b.do(plugins.Resume{Flush: b.flush})
	}
}

// crash kills the driver and starts a successor.
func (b *bench) crash() {
	b.process.Kill()
	<-b.process.Exited()
	b.launch()
	b.start()
}

// device is one that has been brought up.
type device struct {
	plugins.DeviceSpec
	attr ib.DeviceAttr
}

func (b *bench) describe(spec plugins.DeviceSpec) ib.DeviceAttr {
	return b.call(host.Describe{Spec: spec}).Device
}

func (b *bench) addDevices() {
	for i, spec := range b.Devices {
		b.far = device{spec, b.describe(spec)}
		if err := host.CheckDescription(&b.far.attr, spec); err != nil {
			panic(failure{err})
		}
		if b.call(host.AddDevice{Spec: spec}); i == 0 {
			b.near = b.far
		}
	}
}

func nameOf(r host.Request) string {
	name := fmt.Sprintf("%T", r)
	if execute, ok := r.(host.Execute); ok {
		name = fmt.Sprintf("%T", execute.Command)
	}
	return name[strings.IndexByte(name, '.')+1:]
}

// try makes a request that the driver may refuse, but must answer.
func (b *bench) try(r host.Request) host.Reply {
	ctx, cancel := context.WithTimeout(b.ctx, b.Patience)
	defer cancel()
	reply, err := b.process.Call(ctx, r)
	switch {
	case err == nil:
		b.ledger.Record(r)
	case reply.Err == nil && errors.Is(err, context.DeadlineExceeded):
		failf("%s was not answered in %v", nameOf(r), b.Patience)
	case reply.Err == nil:
		failf("during %s: %w", nameOf(r), err)
	}
	return reply
}

// call makes a request that must succeed.
func (b *bench) call(r host.Request) host.Reply {
	reply := b.try(r)
	if reply.Err != nil {
		failf("%s failed: %w", nameOf(r), reply.Err)
	}
	if b.twice {
		if again := b.try(r); again.Err != nil {
			failf("%s failed when it was repeated: %w", nameOf(r), again.Err)
		} else if !reflect.DeepEqual(again.Result, reply.Result) {
			failf("%s gave %+v, but %+v when it was repeated", nameOf(r), reply.Result, again.Result)
		}
	}
	return reply
}

func (b *bench) do(c plugins.Command) plugins.Result { return b.call(host.Execute{Command: c}).Result }

// await polls until done reports true.
func (b *bench) await(what string, done func() bool) {
	for start := time.Now(); !done(); {
		waited := time.Since(start)
		if waited > b.Patience {
			failf("waited %v for %s", b.Patience, what)
		}
		select {
		case <-b.ctx.Done():
			panic(failure{b.ctx.Err()})
		case <-b.process.Exited():
			failf("while waiting for %s: %w", what, b.process.Err())
		case <-time.After(min(waited/4, 10*time.Millisecond)):
		}
	}
}

// inbox keeps the last of what the driver has sent.
type inbox[T any] struct {
	mu    sync.Mutex
	items []T
}

func (in *inbox[T]) put(item T) {
	const room = 1024
	in.mu.Lock()
	defer in.mu.Unlock()
	in.items = append(in.items[max(0, len(in.items)-room+1):], item)
}

// find returns the oldest item that matches.
func (in *inbox[T]) find(match func(T) bool) (item T, found bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if i := slices.IndexFunc(in.items, match); i >= 0 {
		return in.items[i], true
	}
	return item, false
}

// logTail keeps the end of the driver's log.
type logTail struct{ inbox[string] }

func (l *logTail) Write(line []byte) (int, error) {
	l.put(string(line))
	return len(line), nil
}

func (l *logTail) asError() error {
	const shown = 40 // Enough for a panic.
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.items) == 0 {
		return nil
	}
	return errors.New("the driver's log ends:\n" + strings.TrimSpace(strings.Join(l.items[max(0, len(l.items)-shown):], "")))
}
