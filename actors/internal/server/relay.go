package server

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// relay passes a client's frames to its actor and the answers back, one at a
// time. It does so on the actors' own loop, which alone touches it meanwhile.
type relay struct {
	loop           *eventloop.Loop
	socket         *fdpass.Socket
	buf            []byte
	client         node.Ref
	reply, unasked node.Reply[msg.Answer]

	// asked is the frame that the actor has, and unsent an answer that has found no room.
	asked    *msg.Frame
	unsent   *msg.Answer
	interest eventloop.Interest
	// finished gets the frame that ends a run, and is nil between runs.
	finished chan<- *msg.Frame

	// leaver is the second socket of an OpLeave, to be closed once all is released.
	leaver *os.File
}

// serve returns once the connection has ended, and reports whether the client said goodbye.
func (r *relay) serve(ctx context.Context, first *msg.Frame) bool {
	r.reply, r.unasked = node.Call(r.answered), node.Call(r.sendUnasked)
	frame := r.run(ctx, func() { r.forward(first) })
	for frame != nil && frame.Header.Op == abi.OpLeave {
		r.leaver = frame.File
		if !r.survivesLeave(ctx) {
			return false
		}
		r.leaver.Close()
		frame = r.run(ctx, func() {})
	}
	if frame != nil {
		fdpass.CloseAll(frame.File)
	}
	return frame != nil
}

// run has the loop relay until a frame comes that is not for the actor. It
// returns that, or nil if the connection has ended.
func (r *relay) run(ctx context.Context, begin func()) *msg.Frame {
	finished := make(chan *msg.Frame, 1)
	r.loop.Post(func() {
		r.finished, r.interest = finished, eventloop.Readable
		err := r.loop.Watch(r.socket.FD(), r.ready)
		if begin(); err != nil {
			r.finish(nil)
		}
	})
	defer context.AfterFunc(ctx, func() { r.loop.Post(func() { r.finish(nil) }) })()
	return <-finished
}

func (r *relay) finish(last *msg.Frame) {
	if r.finished == nil {
		return
	}
	if r.asked != nil {
		// The file may have been lost in the mailbox of an actor that died.
		fdpass.CloseAll(r.asked.File)
	}
	r.loop.Forget(r.socket.FD())
	r.finished <- last
	r.finished = nil
}

func (r *relay) await(interest eventloop.Interest) {
	if r.interest != interest {
		r.interest = interest
		r.loop.SetInterest(r.socket.FD(), interest)
	}
}

func (r *relay) ready() {
	switch {
	case r.finished == nil:
	case r.asked != nil:
		r.await(eventloop.Paused)
	case r.unsent != nil:
		r.send(*r.unsent)
	default:
		r.receive()
	}
}

func (r *relay) receive() {
	packet, files, err := r.socket.TryReceive(r.buf)
	if errors.Is(err, syscall.EAGAIN) {
		return
	}
	switch frame, err := decodeFrame(packet, files, err); {
	case errors.Is(err, errHungUp):
		r.finish(nil)
	case err != nil:
		r.send(msg.Answer{Frame: abi.AppendFailure(nil, err)})
	case frame.Header.Op == abi.OpGoodbye, frame.Header.Op == abi.OpLeave && frame.File != nil:
		r.finish(frame)
	default:
		r.forward(frame)
	}
}

func (r *relay) forward(frame *msg.Frame) {
	r.asked, frame.Reply, frame.Unasked = frame, r.reply, r.unasked
	r.client.Send(frame)
}

func (r *relay) answered(answer msg.Answer) {
	if r.finished == nil {
		return
	}
	if file := r.asked.File; file != nil {
		if _, _, refused := abi.SplitReply(answer.Frame); refused != nil {
			file.Close()
		}
	}
	r.asked = nil
	r.send(answer)
}

// sendUnasked finds room unless the client has broken the protocol.
func (r *relay) sendUnasked(frame msg.Answer) {
	if r.finished != nil {
		_ = r.socket.TrySend(frame.Frame)
	}
}

func (r *relay) send(answer msg.Answer) {
	r.unsent = nil
	switch err := r.socket.TrySend(answer.Frame, answer.Files...); {
	case errors.Is(err, syscall.EAGAIN):
		r.unsent = new(answer)
		r.await(eventloop.Writable)
	case err != nil:
		r.finish(nil)
	default:
		r.await(eventloop.Readable)
	}
}

// survivesLeave answers an OpLeave, and waits until its sender has closed its
// copy of the connection. It reports whether another process still has one.
func (r *relay) survivesLeave(ctx context.Context) bool {
	leaver, err := net.FileConn(r.leaver)
	if err != nil {
		return false
	}
	defer leaver.Close()
	defer context.AfterFunc(ctx, func() { _ = leaver.SetDeadline(time.Unix(1, 0)) })()
	if r.socket.TrySend(abi.Append(nil, abi.ReplyHeader{})) != nil {
		return false
	}
	_, _ = leaver.Read(r.buf) // Only its end comes.
	return !r.socket.IsHungUp()
}
