// Package client is the actor client/N: one connection to the stack's socket.
// That is one open uverbs or umad file; or all of a process's RDMA-CM channels, which
// share an actor because an id can move between them; or a Go program's plain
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
	// current is the request that the program is waiting on, if any.
	current *request
}

// request is one frame. It is answered once, even if its device is lost and
// then an answer from that device's last moments still comes.
type request struct {
	abi.Call
	client *base
	frame  *msg.Frame
	// waitsOn is the device that owes the answer.
	waitsOn *msg.Device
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
		case abi.OpOpenPlain:
			return newPlainClient(b)
		}
		return newCMClient(b)
	})
}

func (b *base) begin(f *msg.Frame) *request {
	b.current = &request{client: b, frame: f}
	return b.current
}

// deviceLost fails the request that a device will now never answer.
func (b *base) deviceLost(d *msg.Device) {
	if b.current != nil && b.current.waitsOn == d {
		b.current.fail(msg.Errorf(syscall.EIO, "%s has been removed", d.Name))
	}
}

// tell makes a call of a cm_id whose result does not matter.
func (b *base) tell(d *msg.Device, conn mad.CommID, op msg.ConnOp) {
	d.Actor.Send(&msg.ConnCall{Client: b.self, ID: conn, Op: op})
}

// ask makes a call of a cm_id, or with conn zero of a new one, on the program's
// behalf. After a success, then must answer.
func (r *request) ask(d *msg.Device, conn mad.CommID, op msg.ConnOp, then func(msg.ConnResult)) {
	self := r.client.self
	r.waitsOn = d
	d.Actor.Send(&msg.ConnCall{Client: self, ID: conn, Op: op, Reply: node.Then(self, func(result msg.ConnResult) {
		if result.Err != nil {
			r.fail(result.Err)
		} else {
			then(result)
		}
	})})
}

// refuse destroys the cm_id of a request. If silent, the peer will ask again.
func (b *base) refuse(m *msg.ConnRequest, silent bool) {
	b.tell(m.Device, m.Conn.ID(), &msg.Destroy{Silent: silent})
}

func (b *base) report(detail string) msg.Report {
	return msg.Report{Actors: []abi.Actor{{Path: b.path, Kind: abi.KindClient, State: "OPEN", PID: b.Process.PID, Detail: detail}}}
}

func (r *request) answer(a msg.Answer) {
	if r.client.current == r {
		r.client.current = nil
		r.frame.Reply.Send(a)
	}
}

func (r *request) ok(response abi.Response) { r.okWith(response, 0) }

func (r *request) okWith(response abi.Response, channel abi.Handle, files ...*os.File) {
	r.answer(msg.Answer{Frame: r.AppendReply(nil, channel, response), Files: files})
}

// fail answers with err, and logs the words that a C program will not see.
func (r *request) fail(err error) {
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
