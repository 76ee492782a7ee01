package stack_test

import (
	"context"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
	_ "github.com/verbena-rdma/verbena/drivers/builtin"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// This file speaks to a stack in raw frames, as the preload library does.

const patience = 30 * time.Second

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func TestMain(m *testing.M) {
	// Under the race detector each driver would linger for a second as it exits.
	must.Do(os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1"))
	m.Run()
}

func quiet(config *conf.Config) stack.Options {
	return stack.Options{Config: config, Logger: zap.NewNop()}
}

func start(t *testing.T, config *conf.Config) *stack.Stack {
	s := must.Get(stack.Start(context.WithoutCancel(t.Context()), quiet(config)))
	t.Cleanup(func() { must.Do(s.Close()) })
	return s
}

type wire struct {
	*net.UnixConn
	t *testing.T
}

// reply's files are closed with the test.
type reply struct {
	abi.ReplyHeader
	body  []byte
	files []*os.File
}

func dial(t *testing.T, s *stack.Stack) wire {
	conn := must.Get(net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: s.Socket()}))
	t.Cleanup(func() { conn.Close() })
	must.Do(conn.SetDeadline(time.Now().Add(patience)))
	return wire{conn, t}
}

func (w wire) raw(frame []byte, files ...*os.File) (r reply, err error) {
	must.Do(fdpass.Send(w.UnixConn, frame, files...))
	if frame, r.files, err = fdpass.Receive(w.UnixConn, make([]byte, abi.MaxFrame)); err == nil {
		w.t.Cleanup(func() { fdpass.CloseAll(r.files...) })
		r.ReplyHeader, r.body, err = abi.SplitReply(frame)
	}
	return r, err
}

func (w wire) frame(h abi.RequestHeader, body []byte, files ...*os.File) (reply, error) {
	h.Version = abi.Version
	return w.raw(append(abi.Append(nil, h), body...), files...)
}

func decode[R any](r reply, err error) (response R) {
	must.Get(abi.Split(must.Get(r, err).body, &response))
	return response
}

func readable(f *os.File, wait time.Duration) bool {
	for {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLIN}}, int(wait.Milliseconds())); err == nil {
			return n > 0
		}
	}
}

func awaitReadable(t *testing.T, f *os.File) {
	t.Helper()
	if !readable(f, patience) {
		t.Fatal("no event came")
	}
}
