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

	"github.com/verbena-rdma/verbena/actors/internal/access"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/nldev"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// errHungUp ends a connection without an answer.
var errHungUp = errors.New("the client has hung up")

type connection struct {
	*net.UnixConn
	door    door
	process msg.Process
	rights  access.Rights
	buf     []byte
	// farewell is the socket of an OpLeave, to be closed once all is released.
	farewell *net.UnixConn
}

// interrupt ends the present read or write, and all that follow.
func (c *connection) interrupt() { _ = c.SetDeadline(time.Unix(1, 0)) }

// serve runs one connection. It closes it only once all that the client held is
// released, so a program that waits for that knows that its memory is its own again.
func (s *Server) serve(c *connection, peer access.Peer) {
	defer c.Close()
	ctx, end := context.WithCancel(s.closing)
	defer end()
	defer context.AfterFunc(ctx, c.interrupt)()

	frame := s.admit(c, peer)
	if frame == nil {
		return
	}
	defer s.admitted.release()
	switch op := frame.Header.Op; op {
	case abi.OpControl:
		fdpass.CloseAll(frame.File)
		s.control(ctx, c, frame.Body)
	case abi.OpOpenNetlink:
		fdpass.CloseAll(frame.File)
		s.netlink(ctx, c, nldev.PortID(frame.Header.Arg))
	case abi.OpOpenVerbs, abi.OpJoinVerbs:
		// As on Linux, a context lasts while a forked child has it.
		s.serveClient(ctx, end, c, frame)
	default:
		defer s.watchProcess(c.process.PID, end)()
		s.serveClient(ctx, end, c, frame)
	}
}

// serveClient gives a connection an actor. If that stops, it calls end.
func (s *Server) serveClient(ctx context.Context, end func(), c *connection, frame *msg.Frame) {
	c.process.Program = programOf(c.process.PID)
	// The root is asked under the longer context, so no actor is ever orphaned.
	client, err := node.Ask(s.abandoned, s.Root, func(r node.Reply[msg.Client]) node.Message {
		return &msg.NewClient{Process: c.process, Op: frame.Header.Op, Device: frame.Header.File, Scope: c.door.scope, Reply: r}
	})
	if err = cmp.Or(err, client.Err); err != nil {
		fdpass.CloseAll(frame.File)
		c.fail(err)
		return
	}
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
	if c.farewell != nil {
		c.farewell.Close()
	}
}

// relay passes frames to a client's actor and its answers back, one at a time.
// It reports whether the client said goodbye.
func (c *connection) relay(ctx context.Context, client node.Ref, frame *msg.Frame) bool {
	for frame.Header.Op != abi.OpGoodbye {
		var err error
		if frame.Header.Op == abi.OpLeave && frame.File != nil {
			err = c.leave(ctx, frame.File)
		} else {
			err = c.forward(ctx, client, frame)
		}
		if err != nil {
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

func (c *connection) forward(ctx context.Context, client node.Ref, frame *msg.Frame) error {
	answer, err := node.Ask(ctx, client, func(r node.Reply[msg.Answer]) node.Message { frame.Reply = r; return frame })
	// The file may have been lost in the mailbox of an actor that died.
	if _, _, refused := abi.SplitReply(answer.Frame); refused != nil {
		fdpass.CloseAll(frame.File)
	}
	if err != nil {
		return err
	}
	return fdpass.Send(c.UnixConn, answer.Frame, answer.Files...)
}

// leave carries out an OpLeave. It returns errHungUp if that was the last copy of the connection.
func (c *connection) leave(ctx context.Context, file *os.File) error {
	farewell, err := fdpass.Conn(file)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = farewell.SetDeadline(time.Unix(1, 0)) })()
	if err = fdpass.Send(c.UnixConn, abi.Append(nil, abi.ReplyHeader{})); err == nil {
		_, _ = farewell.Read(c.buf) // Only its end comes.
		err = fdpass.With(c.UnixConn, func(fd int) error {
			if isReady(fd, unix.POLLRDHUP) {
				return errHungUp
			}
			return nil
		})
	}
	if err == nil {
		return farewell.Close()
	}
	c.farewell = farewell
	return err
}

func isReady(fd int, events int16) bool {
	n, err := 0, error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
	}
	return n > 0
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
// socket can outlive it in a forked child.
func (s *Server) watchProcess(pid int, exited func()) (stop func()) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return func() {}
	}
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	s.goroutines.Go(func() {
		raw, err := pidfd.SyscallConn()
		if err == nil && raw.Read(func(fd uintptr) bool { return isReady(int(fd), unix.POLLIN) }) == nil {
			exited()
		}
	})
	return func() { pidfd.Close() }
}
