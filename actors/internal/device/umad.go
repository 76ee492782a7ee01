package device

import (
	"os"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/umad"
)

// agents holds the device's open umad files. They are here, not in the ports,
// so that they outlive a port's actor.
type agents struct {
	ports    map[ib.PortNum]*umad.Port
	byClient map[node.Ref]*umadFile
	byState  map[*umad.File]*umadFile
}

type umadFile struct {
	*umad.File
	port ib.PortNum
	// pipe holds what the program has yet to read.
	pipe  *eventpipe.Pipe
	timer node.Timer
}

type umadDue struct{ file *umadFile }

func (d *device) umadCall(m *msg.UmadCall) (result msg.UmadResult) {
	switch f := d.agents.byClient[m.Client]; {
	case m.Header.Op == abi.OpOpenMAD:
		return d.openUmad(m.Client, m.Header.Arg)
	case f == nil:
		result.Err = msg.Errorf(syscall.EBADF, "the umad file is not open")
	case m.Header.Op == abi.OpIoctl:
		result.Stored, result.Err = f.Ioctl(umad.Ioctl(m.Header.File), m.Body)
	default:
		var out umad.Datagram
		if out, result.Err = f.Write(time.Now(), f.port, d.attr.Port(f.port), m.Body); result.Err == nil {
			d.sendForAgent(out)
			d.wakeWhenDue(f)
		}
	}
	return result
}

func (d *device) openUmad(client node.Ref, port uint64) msg.UmadResult {
	if port < 1 || port > uint64(len(d.ports)) {
		return msg.UmadResult{Err: msg.Errorf(syscall.ENXIO, "%s has no port %d", d.Info.Name, port)}
	}
	pipe, err := eventpipe.NewWritable("umad")
	if err != nil {
		return msg.UmadResult{Err: err}
	}
	a, num := &d.agents, ib.PortNum(port)
	if a.ports == nil {
		*a = agents{map[ib.PortNum]*umad.Port{}, map[node.Ref]*umadFile{}, map[*umad.File]*umadFile{}}
	}
	if a.ports[num] == nil {
		a.ports[num] = new(umad.Port)
	}
	f := &umadFile{File: a.ports[num].Open(), port: num, pipe: pipe}
	a.byClient[client], a.byState[f.File] = f, f
	return msg.UmadResult{Files: []*os.File{pipe.Reader}}
}

func (d *device) closeUmad(client node.Ref) {
	if f := d.agents.byClient[client]; f != nil {
		f.Close()
		f.timer.Stop()
		d.backlog.closePipe(f.pipe)
		delete(d.agents.byClient, client)
		delete(d.agents.byState, f.File)
	}
}

func (d *device) sendForAgent(out umad.Datagram) {
	d.ports[out.Port-1].actor.Offer(&msg.SendMAD{Send: cm.Send{To: out.Addr, MAD: out.MAD}, RemoteQP: out.RemoteQP})
}

func (d *device) wakeWhenDue(f *umadFile) {
	if deadline := f.Deadline(); !deadline.IsZero() {
		f.timer.Set(d.self, time.Until(deadline), &umadDue{f})
	}
}

// umadDue finds nothing to do for a file that has been closed.
func (d *device) umadDue(f *umadFile) {
	resend, records := f.Expire(time.Now())
	for _, out := range resend {
		d.sendForAgent(out)
	}
	for _, record := range records {
		d.queueRecord(f, record)
	}
	d.wakeWhenDue(f)
}

func (d *device) queueRecord(f *umadFile, record []byte) {
	if f.pipe.Post(record) {
		d.backlog.watch(d.self, f.pipe)
	}
}

// toAgent takes a MAD that is not the connection manager's.
func (d *device) toAgent(m *msg.ReceivedMAD) {
	in := umad.Datagram{Addr: m.From, RemoteQP: m.RemoteQP, MAD: m.MAD}
	if port := d.agents.ports[in.Port]; port != nil {
		if f, record := port.Receive(d.attr.Port(in.Port), &in); f != nil {
			d.queueRecord(d.agents.byState[f], record)
			return
		}
	}
	if refusal, ok := umad.Refusal(in); ok {
		d.sendForAgent(refusal)
	}
}
