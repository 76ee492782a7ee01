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
	"github.com/verbena-rdma/verbena/actors/internal/descriptors"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/nldev"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// errHungUp ends a connection without an answer.
var errHungUp = errors.New("the client has hung up")

type connection struct {
	*net.UnixConn
	via     listenSocket
	process msg.Process
	rights  access.Rights
	buf     []byte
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
	if err := descriptors.Check(c.UnixConn); err != nil && frame.Header.Op != abi.OpControl {
		fdpass.CloseAll(frame.File)
		s.refuse(c, err)
		return
	}
	switch op := frame.Header.Op; op {
	case abi.OpControl:
		fdpass.CloseAll(frame.File)
		s.control(ctx, c, frame.Body)
	case abi.OpShowCounters:
		fdpass.CloseAll(frame.File)
		if err := showCounters(ctx, s.Root, false); err != nil {
			c.fail(err)
			return
		}
		_ = fdpass.Send(c.UnixConn, abi.Append(nil, abi.ReplyHeader{})) // The connection ends next.
	case abi.OpOpenNetlink:
		fdpass.CloseAll(frame.File)
		s.netlink(ctx, c, nldev.PortID(frame.Header.Arg))
	case abi.OpOpenSanitizer:
		if s.Sanitizer == nil {
			fdpass.CloseAll(frame.File)
			c.fail(fmt.Errorf("the stack does not sanitize: %w", syscall.EOPNOTSUPP))
			return
		}
		defer s.watchProcess(c.process.PID, end)()
		s.Sanitizer.Serve(c.UnixConn, c.process.PID, frame.File)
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
	var opening abi.Opening
	_, _ = abi.Split(frame.Body, &opening) // Only a Go program sends one.
	c.process.Session = opening.Session
	c.process.Program, c.process.Started = processes.Identify(c.process.PID)
	// The root is asked under the longer context, so no actor is ever orphaned.
	client, err := node.Ask(s.abandoned, s.Root, func(r node.Reply[msg.Client]) node.Message {
		return &msg.NewClient{Process: c.process, Op: frame.Header.Op, Device: frame.Header.File, Scope: c.via.scope, Reply: r}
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
	r := &relay{loop: s.Loop, buf: c.buf, client: client.Actor}
	saidGoodbye := false
	r.socket, err = fdpass.CopySocket(c.UnixConn)
	if err == nil {
		defer r.socket.Close()
		err = descriptors.CheckNumber(r.socket.FD())
	}
	if err == nil {
		c.Close()
		saidGoodbye = r.serve(ctx, frame)
	} else {
		fdpass.CloseAll(frame.File)
		c.fail(err)
	}
	_, _ = node.Ask(s.abandoned, s.Root, func(reply node.Reply[msg.Done]) node.Message {
		return &msg.DropClient{Client: client.Actor, Goodbye: saidGoodbye, Reply: reply}
	})
	fdpass.CloseAll(r.leaver)
}

func isReady(fd int, events int16) bool {
	n, err := 0, error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
	}
	return n > 0
}

// read returns the next frame, or the error to answer it with.
func (c *connection) read() (*msg.Frame, error) {
	return decodeFrame(fdpass.Receive(c.UnixConn, c.buf))
}

func decodeFrame(packet []byte, files []*os.File, err error) (*msg.Frame, error) {
	var noRoom error
	switch {
	case errors.Is(err, fdpass.ErrTruncated) && packet != nil:
		noRoom = fmt.Errorf("the stack has no room for the frame's descriptors: %w", syscall.EMFILE)
	case errors.Is(err, fdpass.ErrTruncated):
		return nil, fmt.Errorf("the frame has over %d bytes: %w", abi.MaxFrame, syscall.EINVAL)
	case err != nil:
		return nil, errHungUp
	}
	header, body, err := abi.SplitRequest(packet)
	if err == nil && len(files) > 1 {
		err = fmt.Errorf("the frame has %d descriptors: %w", len(files), syscall.EINVAL)
	}
	// A client that is leaving is about to give back more than it takes.
	if err == nil && len(files) == 1 && header.Op != abi.OpLeave {
		noRoom = descriptors.Check(files[0])
	}
	// A region can do without the file that it lies in.
	if noRoom != nil && header.Op == abi.OpWrite && header.File != 0 {
		fdpass.CloseAll(files...)
		files, noRoom = nil, nil
	}
	if err = cmp.Or(err, noRoom); err != nil {
		fdpass.CloseAll(files...)
		return nil, err
	}
	frame := &msg.Frame{Header: header, Body: bytes.Clone(body)}
	if len(files) == 1 {
		frame.File = files[0]
	}
	return frame, nil
}

// fail answers with an error. A stack that is ending only hangs up, which every
// client understands.
func (c *connection) fail(err error) {
	if !errors.Is(err, context.Canceled) && !errors.Is(err, node.ErrStopped) && !errors.Is(err, errHungUp) {
		_ = fdpass.Send(c.UnixConn, abi.AppendFailure(nil, err)) // The connection ends next.
	}
}

// watchProcess calls exited if the process ends before stop is called. Its
// socket can outlive it in a forked child.
func (s *Server) watchProcess(pid int, exited func()) (stop func()) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return func() {}
	}
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	if descriptors.Check(pidfd) != nil {
		pidfd.Close()
		return func() {}
	}
	s.goroutines.Go(func() {
		raw, err := pidfd.SyscallConn()
		if err == nil && raw.Read(func(fd uintptr) bool { return isReady(int(fd), unix.POLLIN) }) == nil {
			exited()
		}
	})
	return func() { pidfd.Close() }
}
