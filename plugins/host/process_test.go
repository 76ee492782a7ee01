package host_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/host"
)

type running struct {
	*host.Process
	dir    string
	state  *os.File
	logged *observer.ObservedLogs
	mads   chan plugins.Datagram
	events chan plugins.Event
}

func launch(t *testing.T, program host.Program) *running {
	// Under the race detector each driver would linger for a second as it exits.
	t.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	core, logged := observer.New(zap.DebugLevel)
	r := &running{dir: t.TempDir(), state: must.Get(host.NewState("echo")), logged: logged, mads: make(chan plugins.Datagram, 1), events: make(chan plugins.Event, 1)}
	r.Process = must.Get(host.Launch(host.Options{
		Program: program, SocketDir: r.dir, Log: zap.New(core),
		OnMAD: func(d plugins.Datagram) { r.mads <- d }, OnEvent: func(e plugins.Event) { r.events <- e },
	}))
	t.Cleanup(func() { r.Stop(); r.state.Close() })
	return r
}

func start(t *testing.T) *running {
	r := launch(t, host.Program{Name: "echo"})
	must.Get(r.Call(t.Context(), host.Start{State: r.state, LogLevel: zap.InfoLevel}))
	return r
}

func TestEveryFieldOfEveryRequestArrives(t *testing.T) {
	r := start(t)
	noMemory, noBacking := full[plugins.OpenContext](), full[plugins.RegisterMR]()
	noMemory.Memory, noBacking.Backing = nil, nil
	for _, command := range []plugins.Command{
		full[plugins.Resume](), full[plugins.OpenContext](), noMemory, full[plugins.CloseContext](),
		full[plugins.OpenChannel](), full[plugins.CloseChannel](), full[plugins.RegisterMR](), noBacking, full[plugins.DeregisterMR](),
		full[plugins.CreateAH](), full[plugins.DestroyAH](), full[plugins.CreateCQ](), full[plugins.DestroyCQ](),
		full[plugins.CreateQP](), full[plugins.ModifyQP](), full[plugins.QueryQP](), full[plugins.DestroyQP](),
		full[plugins.AddProcess](), full[plugins.RemoveProcess](), full[plugins.ResizeCQ](), full[plugins.CreateSRQ](), full[plugins.ModifySRQ](),
		full[plugins.QuerySRQ](), full[plugins.DestroySRQ](), full[plugins.AllocMW](), full[plugins.DeallocMW](), full[plugins.AttachMulticast](),
		full[plugins.DetachMulticast](), plugins.Ping{}, plugins.Proceed{}, full[plugins.SetRules](), full[plugins.SetPort](),
		full[plugins.AddFile](), full[plugins.RemoveFile](), full[plugins.MapRegion](),
	} {
		if _, err := r.Call(t.Context(), host.Execute{Command: command}); err == nil || err.Error() != show(command) {
			t.Errorf("got  %v\nwant %s", err, show(command))
		}
	}
	spec := full[plugins.DeviceSpec]()
	if _, err := r.Call(t.Context(), host.AddDevice{Spec: spec}); err == nil || err.Error() != show(spec) {
		t.Errorf("got  %v\nwant %s", err, show(spec))
	}
}

func wantFull[T any](t *testing.T, got T) {
	t.Helper()
	if want := full[T](); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestEveryFieldOfEveryAnswerArrives(t *testing.T) {
	r := start(t)
	wantFull[ib.DeviceAttr](t, must.Get(r.Call(t.Context(), host.Describe{})).Device)
	wantFull(t, must.Get(r.Call(t.Context(), host.Counters{})).Counters)
	wantFull(t, must.Get(r.Call(t.Context(), host.Execute{Command: plugins.QueryQP{}})).Result)
	r.SendMAD(full[plugins.Datagram]())
	wantFull(t, <-r.mads)
	wantFull(t, <-r.events)
}

func TestErrorsKeepTheirMeaning(t *testing.T) {
	r := start(t)
	for device, want := range map[plugins.DeviceID]struct {
		errno syscall.Errno
		text  string
	}{
		failsWithErrno: {syscall.EBUSY, "in use: device or resource busy"},
		failsPlainly:   {syscall.EIO, "plain"},
		failsInBinary:  {syscall.EIO, "a\uFFFDb"},
	} {
		if _, err := r.Call(t.Context(), host.RemoveDevice{Device: device}); !errors.Is(err, want.errno) || err.Error() != want.text {
			t.Errorf("got %v, want %+v", err, want)
		}
	}
	for device, key := range map[plugins.DeviceID]string{hasAMistake: "key", hasAMistakeWithoutAKey: ""} {
		_, err := r.Call(t.Context(), host.RemoveDevice{Device: device})
		if got, ok := errors.AsType[*plugins.SpecError](err); !ok || *got != (plugins.SpecError{Key: key, Problem: "problem", Remedy: "remedy"}) {
			t.Errorf("got %#v", err)
		}
	}

	closed := must.Get(fdpass.NewMemory("closed", 1))
	closed.Close()
	if _, err := r.Call(t.Context(), host.Execute{Command: plugins.OpenChannel{Events: closed}}); !errors.Is(err, os.ErrClosed) {
		t.Errorf("a closed file: %v", err)
	}
	must.Get(r.Call(t.Context(), host.Counters{}))
}

func TestOnlyDescribeComesBeforeStart(t *testing.T) {
	r := launch(t, host.Program{Name: "echo"})
	must.Get(r.Call(t.Context(), host.Describe{}))
	if _, err := r.Call(t.Context(), host.Counters{}); !errors.Is(err, syscall.ENODEV) {
		t.Errorf("got %v", err)
	}
}

func TestOutputReachesTheLog(t *testing.T) {
	r := start(t)
	must.Get(r.Call(t.Context(), host.RemoveDevice{Device: logs}))
	for r.logged.Len() < 2 {
		time.Sleep(time.Millisecond)
	}
	wanted := r.logged.FilterMessage("wanted").FilterLevelExact(zap.InfoLevel).FilterFieldKey("answer")
	printed := r.logged.FilterLevelExact(zap.WarnLevel).FilterField(zap.ByteString("line", []byte("printed")))
	if wanted.Len() != 1 || printed.Len() != 1 || r.logged.Len() != 2 {
		t.Errorf("logged %+v", r.logged.All())
	}
}

func TestHowADriverEnds(t *testing.T) {
	for want, end := range map[string]func(*host.Process){"exit status 0": (*host.Process).Stop, "signal: killed": (*host.Process).Kill} {
		r := start(t)
		end(r.Process)
		<-r.Exited()
		if _, err := r.Call(t.Context(), host.Counters{}); !errors.Is(err, r.Err()) || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		mark := make([]byte, 1)
		if must.Get(r.state.ReadAt(mark, 0)); (mark[0] == 1) != (want == "exit status 0") {
			t.Errorf("%s: Close left the mark %d", want, mark[0])
		}
		if left := must.Get(os.ReadDir(r.dir)); len(left) != 0 {
			t.Errorf("%s: left %v", want, left)
		}
	}
}

func TestAChecksumAdmitsItsProgram(t *testing.T) {
	const shell = "/bin/sh"
	sum := sha256.Sum256(must.Get(os.ReadFile(shell)))
	for _, checksum := range [][]byte{sum[:], {}} {
		r := launch(t, host.Program{
			Name: "mine", Path: shell, SHA256: checksum, Args: []string{"-c", `VERBENA_BUILTIN_DRIVER=echo exec "$0"`, must.Get(os.Executable())},
		})
		must.Get(r.Call(t.Context(), host.Describe{}))
	}
}

func TestADriverSaysWhatItIs(t *testing.T) {
	identity := launch(t, host.Program{Name: "echo"}).Identity()
	if !identity.HasVerbs() || !slices.Contains(identity.Capabilities, "counters") || identity.Version == "" {
		t.Errorf("got %+v", identity)
	}
}

func TestAbortEndsTheWaitForAHandshake(t *testing.T) {
	ctx, abort := context.WithCancel(t.Context())
	defer abort()
	core, _ := observer.New(zap.WarnLevel)
	_, err := host.Launch(host.Options{
		Program:   host.Program{Name: "mute", Path: "/bin/sh", Args: []string{"-c", "echo running >&2; exec sleep 100"}},
		SocketDir: t.TempDir(), Abort: ctx.Done(), Log: zap.New(core, zap.Hooks(func(zapcore.Entry) error { abort(); return nil })),
	})
	if err == nil || strings.Contains(err.Error(), "timeout") {
		t.Errorf("got %v", err)
	}
}
