// Package agents is the part of a device that serves umad files. They are there,
// not in the ports, so that they outlive a port's actor.
package agents

import (
	"os"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/device/shared"
	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/umad"
)

// Agents is that part of one device.
type Agents struct {
	*shared.Device
	ports    map[ib.PortNum]*umad.Port
	byClient map[node.Ref]*file
	byState  map[*umad.File]*file
}

type file struct {
	*umad.File
	port ib.PortNum
	// pipe holds what the program has yet to read.
	pipe  *eventpipe.Pipe
	timer node.Timer
}

// New returns one without files.
func New(d *shared.Device) *Agents {
	return &Agents{d, map[ib.PortNum]*umad.Port{}, map[node.Ref]*file{}, map[*umad.File]*file{}}
}

// Stop closes every file.
func (a *Agents) Stop() {
	for client := range a.byClient {
		a.Release(client)
	}
}

// Call carries out an open, a write or an ioctl.
func (a *Agents) Call(m *msg.UmadCall) (result msg.UmadResult) {
	switch f := a.byClient[m.Client]; {
	case m.Header.Op == abi.OpOpenMAD:
		return a.open(m.Client, m.Header.Arg)
	case f == nil:
		result.Err = msg.Errorf(syscall.EBADF, "the umad file is not open")
	case m.Header.Op == abi.OpIoctl:
		result.Stored, result.Err = f.Ioctl(umad.Ioctl(m.Header.File), m.Body)
	default:
		var out umad.Datagram
		out, result.Err = f.Write(time.Now(), f.port, a.Attr.Port(f.port), m.Body)
		if result.Err == nil {
			a.send(out)
			a.wakeWhenDue(f)
		}
	}
	return result
}

func (a *Agents) open(client node.Ref, port uint64) msg.UmadResult {
	if port < 1 || port > uint64(len(a.Ports)) {
		return msg.UmadResult{Err: msg.Errorf(syscall.ENXIO, "%s has no port %d", a.Info.Name, port)}
	}
	pipe, err := eventpipe.NewWritable("umad")
	if err != nil {
		return msg.UmadResult{Err: err}
	}
	num := ib.PortNum(port)
	if a.ports[num] == nil {
		a.ports[num] = new(umad.Port)
	}
	f := &file{File: a.ports[num].Open(), port: num, pipe: pipe}
	a.byClient[client], a.byState[f.File] = f, f
	return msg.UmadResult{Files: []*os.File{pipe.Reader}}
}

// Release closes a client's file, if it has one.
func (a *Agents) Release(client node.Ref) {
	if f := a.byClient[client]; f != nil {
		f.Close()
		f.timer.Stop()
		a.Pipes.Close(f.pipe)
		delete(a.byClient, client)
		delete(a.byState, f.File)
	}
}

func (a *Agents) send(out umad.Datagram) {
	a.SendMAD(&msg.SendMAD{Send: cm.Send{To: out.Addr, MAD: out.MAD}, RemoteQP: out.RemoteQP})
}

func (a *Agents) wakeWhenDue(f *file) {
	if deadline := f.Deadline(); !deadline.IsZero() {
		f.timer.Call(a.Self, time.Until(deadline), func() { a.expire(f) })
	}
}

// expire finds nothing to do for a file that has been closed.
func (a *Agents) expire(f *file) {
	resend, records := f.Expire(time.Now())
	for _, out := range resend {
		a.send(out)
	}
	for _, record := range records {
		a.queueRecord(f, record)
	}
	a.wakeWhenDue(f)
}

func (a *Agents) queueRecord(f *file, record []byte) {
	if f.pipe.Post(record) {
		a.Pipes.Watch(a.Self, f.pipe)
	}
}

// Receive takes a MAD that is not the connection manager's.
func (a *Agents) Receive(m *msg.ReceivedMAD) {
	in := umad.Datagram{Addr: m.From, RemoteQP: m.RemoteQP, MAD: m.MAD}
	if port := a.ports[in.Port]; port != nil {
		if f, record := port.Receive(a.Attr.Port(in.Port), &in); f != nil {
			a.queueRecord(a.byState[f], record)
			return
		}
	}
	if refusal, ok := umad.Refusal(in); ok {
		a.send(refusal)
	}
}
