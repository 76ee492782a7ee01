package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// errHungUp ends a connection without an answer.
var errHungUp = errors.New("the client has hung up")

type connection struct {
	*net.UnixConn
	door door
	buf  []byte
}

// serve runs one connection. It returns only once all that the client held is
// released, so a program that waits for the socket to close knows that its
// memory is its own again.
func (s *Server) serve(conn *net.UnixConn, pid int, d door) {
	ctx, end := context.WithCancel(s.closing)
	defer end()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
	c := &connection{UnixConn: conn, door: d, buf: make([]byte, abi.MaxFrame)}

	frame, err := c.read()
	if err != nil {
		c.fail(err)
		return
	}
	op := frame.Header.Op
	if op == abi.OpControl {
		fdpass.CloseAll(frame.File)
		s.control(ctx, c, frame.Body)
		return
	}
	program := programOf(pid)
	// The root is asked under the longer context, so no actor is ever orphaned.
	client, err := node.Ask(s.abandoned, s.Root, func(r node.Reply[msg.Client]) node.Message {
		return &msg.NewClient{PID: pid, Program: program, Op: op, Device: frame.Header.File, Scope: d.scope, Reply: r}
	})
	if err = cmp.Or(err, client.Err); err != nil {
		fdpass.CloseAll(frame.File)
		c.fail(err)
		return
	}

	defer s.watchProcess(pid, end)()
	s.goroutines.Go(func() {
		select {
		case <-client.Actor.Stopped():
			end()
		case <-ctx.Done():
		}
	})
	tidy := c.relay(ctx, client.Actor, frame)
	_, _ = node.Ask(s.abandoned, s.Root, func(r node.Reply[msg.Done]) node.Message {
		return &msg.DropClient{Client: client.Actor, Tidy: tidy, Reply: r}
	})
}

// relay passes frames to a client's actor and its answers back, one at a time.
// It reports whether the client said goodbye.
func (c *connection) relay(ctx context.Context, client node.Ref, frame *msg.Frame) bool {
	for frame.Header.Op != abi.OpGoodbye {
		answer, err := node.Ask(ctx, client, func(r node.Reply[msg.Answer]) node.Message { frame.Reply = r; return frame })
		// The file may have been lost in the mailbox of an actor that died.
		if _, _, refused := abi.SplitReply(answer.Frame); refused != nil {
			fdpass.CloseAll(frame.File)
		}
		if err != nil || fdpass.Send(c.UnixConn, answer.Frame, answer.Files...) != nil {
			return false
		}
		for frame, err = c.read(); err != nil; frame, err = c.read() {
			if !c.fail(err) {
				return false
			}
		}
	}
	fdpass.CloseAll(frame.File)
	return true
}

// programOf returns the name of a process, or "" if it cannot be read.
func programOf(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return string(bytes.TrimSpace(name))
}

// read returns the next frame, or the error to answer it with.
func (c *connection) read() (*msg.Frame, error) {
	packet, files, err := fdpass.Receive(c.UnixConn, c.buf)
	switch {
	case errors.Is(err, fdpass.ErrTruncated):
		return nil, fmt.Errorf("the frame has over %d bytes, or the stack has no descriptors left: %w", abi.MaxFrame, syscall.EINVAL)
	case err != nil:
		return nil, errHungUp
	}
	header, body, err := abi.SplitRequest(packet)
	if err == nil && len(files) > 1 {
		err = fmt.Errorf("the frame has %d descriptors: %w", len(files), syscall.EINVAL)
	}
	if err != nil {
		fdpass.CloseAll(files...)
		return nil, err
	}
	frame := &msg.Frame{Header: header, Body: bytes.Clone(body)}
	if len(files) == 1 {
		frame.File = files[0]
	}
	return frame, nil
}

// fail answers with an error, and reports whether the connection can go on.
// A stack that is ending only hangs up, which every client understands.
func (c *connection) fail(err error) bool {
	ending := errors.Is(err, context.Canceled) || errors.Is(err, node.ErrStopped)
	return !ending && !errors.Is(err, errHungUp) && fdpass.Send(c.UnixConn, abi.AppendFailure(nil, err)) == nil
}

// watchProcess calls exited if the process ends before stop is called. Its
// socket can outlive it in a forked child. Where there are no pidfds, the
// guard address still keeps the driver out of any other process.
func (s *Server) watchProcess(pid int, exited func()) (stop func()) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return func() {}
	}
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	s.goroutines.Go(func() {
		raw, err := pidfd.SyscallConn()
		if err == nil && raw.Read(func(fd uintptr) bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return n > 0
		}) == nil {
			exited()
		}
	})
	return func() { pidfd.Close() }
}
