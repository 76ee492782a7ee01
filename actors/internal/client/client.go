// Package client is the actor client/N: one connection to the stack's socket.
// That is one open uverbs or umad file; or all of a process's RDMA-CM channels, which
// share an actor because an id can move between them; or a Go program's bare
// cm_ids on one device.
package client

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// Number tells a stack's clients apart. None is used twice.
type Number uint64

// Path returns that of the client's actor.
func (n Number) Path() string { return fmt.Sprintf("client/%d", n) }

// Config is what a client's actor starts with.
type Config struct {
	Number  Number
	Process msg.Process
	Root    node.Ref
	// Op is that of the first frame, and Device is nil for RDMA-CM.
	Op     abi.Op
	Device *msg.Device
	Rules  *msg.Rules
	Log    *zap.Logger
}

// base is what all kinds of client have.
type base struct {
	Config
	self node.Ref
	path string
}

// request is one frame.
type request struct {
	abi.Call
	client *base
	frame  *msg.Frame
}

// Spawn starts a client's actor.
func Spawn(parent actor.Context, c Config) node.Ref {
	path := c.Number.Path()
	c.Log = c.Log.Named(path)
	return node.Spawn(parent, c.Log, func(self node.Ref) actor.Actor {
		b := base{Config: c, self: self, path: path}
		switch c.Op {
		case abi.OpOpenVerbs, abi.OpJoinVerbs:
			return &verbsClient{base: b}
		case abi.OpOpenMAD:
			return &umadClient{base: b}
		case abi.OpOpenIBCM:
			return newIBCMClient(b)
		}
		return newCMClient(b)
	})
}

func (b *base) begin(f *msg.Frame) *request { return &request{client: b, frame: f} }

// askDevice makes a request on the program's behalf. If the device stops first,
// the program gets errno once the device has been removed.
func askDevice[T any](r *request, d *msg.Device, errno syscall.Errno, request func(node.Reply[T]) node.Message, then func(T)) {
	b := r.client
	node.Request(b.self, d.Actor, request, func(answer T, err error) {
		if err == nil {
			then(answer)
			return
		}
		b.Root.Send(&msg.AwaitRemoval{Device: d, Reply: node.Then(b.self, func(msg.Done) { r.fail(errRemoved(d, errno)) })})
	})
}

func errRemoved(d *msg.Device, errno syscall.Errno) error {
	return msg.Errorf(errno, "%s has been removed", d.Name)
}

// tell makes a call of a cm_id whose result does not matter.
func (b *base) tell(d *msg.Device, conn mad.CommID, op msg.ConnOp) {
	d.Actor.Send(&msg.ConnCall{Client: b.self, Process: b.Process, ID: conn, Op: op})
}

// ask makes a call of a cm_id, or with conn zero of a new one, on the program's
// behalf. After a success, then must answer.
func (r *request) ask(d *msg.Device, conn mad.CommID, op msg.ConnOp, then func(msg.ConnResult)) {
	r.askOr(d, conn, op, then, func() {})
}

// askOr is ask with something to do before a refusal is passed on.
func (r *request) askOr(d *msg.Device, conn mad.CommID, op msg.ConnOp, then func(msg.ConnResult), refused func()) {
	askDevice(r, d, syscall.EIO, func(reply node.Reply[msg.ConnResult]) node.Message {
		return &msg.ConnCall{Client: r.client.self, Process: r.client.Process, ID: conn, Op: op, Reply: reply}
	}, func(result msg.ConnResult) {
		if result.Err != nil {
			refused()
			r.fail(result.Err)
		} else {
			then(result)
		}
	})
}

// refuse destroys the cm_id of a request. If silent, the peer will ask again.
func (b *base) refuse(m *msg.ConnRequest, silent bool) {
	b.tell(m.Device, m.Conn.ID(), &msg.Destroy{Silent: silent})
}

func (b *base) report(detail string) msg.Report {
	return msg.Report{Actors: []abi.Actor{{Path: b.path, Kind: abi.KindClient, State: "OPEN", PID: b.Process.PID, Detail: detail}}}
}

func (r *request) answer(a msg.Answer) { r.frame.Reply.Send(a) }

func (r *request) ok(response abi.Response) { r.okWith(response, 0) }

func (r *request) okWith(response abi.Response, channel abi.Handle, files ...*os.File) {
	r.answer(msg.Answer{Frame: r.AppendReply(nil, channel, response), Files: files})
}

// fail answers with err, and logs the words that a C program will not see.
func (r *request) fail(err error) {
	if !errors.Is(err, syscall.EAGAIN) {
		r.tellRefusal(err)
	}
	if r.Command != nil {
		err = fmt.Errorf("%s: %w", abi.Name(r.Command), err)
	}
	if !errors.Is(err, syscall.EAGAIN) {
		r.client.Log.Debug("request refused", zap.Error(err))
	}
	r.answer(msg.Answer{Frame: abi.AppendFailure(nil, err)})
}

// finish answers with an outcome that has no response.
func (r *request) finish(err error) {
	if err != nil {
		r.fail(err)
	} else {
		r.ok(nil)
	}
}

func wrongOp(f *msg.Frame) error {
	fdpass.CloseAll(f.File)
	return msg.Errorf(syscall.EINVAL, "operation %d is not valid here", f.Header.Op)
}
