package sanitizer

import (
	"fmt"
	"net"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/backtrace"
	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/sanitize"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// maxContexts bounds those of one process.
const maxContexts = 4096

// process is one connection. A Go program has one for each session.
type process struct {
	pid     int
	started uint64
	program string
	// maps are kept for a report that comes after its end.
	maps     backtrace.Maps
	contexts map[sanitize.ContextSerial]*deviceContext
	regions  regions
	// pages is nil if the process could make no userfaultfd.
	pages *pageWatch
}

type deviceContext struct {
	device   abi.Handle
	control  []byte
	accesses queue.Accesses
	// read is how far the log has been checked.
	read uint64
}

// Serve answers a process until it hangs up. It takes over userfault, which may be nil.
func (s *Sanitizer) Serve(conn *net.UnixConn, pid int, userfault *os.File) {
	p := &process{pid: pid, contexts: map[sanitize.ContextSerial]*deviceContext{}, regions: newRegions(), pages: watchPages(userfault)}
	p.program, p.started = processes.Identify(pid)
	s.with(func(r *records) {
		r.processes[p] = struct{}{}
		if p.pages == nil && !r.saidBlind {
			r.saidBlind = true
			fmt.Fprintln(s.Output, "verbena: warning: userfaultfd is not available, so region-unmapped is found only in a send from pages that are still unmapped")
		}
	})
	var watching sync.WaitGroup
	if p.pages != nil {
		watching.Go(func() { s.followUnmappings(p) })
	}
	defer func() {
		p.pages.close()
		watching.Wait()
		s.with(func(r *records) {
			for serial := range p.contexts {
				s.detach(r, p, serial)
			}
			delete(r.processes, p)
		})
	}()

	buf := make([]byte, abi.MaxFrame)
	for answer := sanitize.Answer(0); fdpass.Send(conn, abi.Append(nil, abi.ReplyHeader{File: abi.Handle(answer)})) == nil; {
		var m sanitize.Message
		packet, files, err := fdpass.Receive(conn, buf)
		if err == nil {
			_, packet, err = abi.SplitRequest(packet)
		}
		if err == nil {
			_, err = abi.Split(packet, &m)
		}
		if err == nil {
			s.with(func(r *records) { answer = s.answer(r, p, &m, files) })
		}
		if fdpass.CloseAll(files...); err != nil {
			return
		}
	}
}

func (s *Sanitizer) answer(r *records, p *process, m *sanitize.Message, files []*os.File) sanitize.Answer {
	name := regionName{m.Context, m.Key}
	switch m.Topic {
	case sanitize.Attach:
		p.attach(m, files)
	case sanitize.Detach:
		s.detach(r, p, m.Context)
	case sanitize.Register:
		p.register(name, m)
	case sanitize.Deregister:
		s.checkAccesses(r, p)
		p.deregister(name)
	case sanitize.Unmap:
		s.checkAccesses(r, p)
		p.beforeUnmapping()
		p.loseSegment(m.Addr)
	case sanitize.Use:
		region := p.regions.byName[name]
		if region == nil || len(region.lost) == 0 && m.Flags&sanitize.Gone == 0 {
			return sanitize.Whole
		}
		if m.Flags&sanitize.Gone == 0 && !region.hasLost(extent{m.Addr, m.Addr + m.Length}) || slices.Contains(region.reportedAt, m.Call) {
			return 0
		}
		region.noteReport(m.Call)
		m.Topic = sanitize.RegionUnmapped
		fallthrough
	default:
		if s.report(r, p, m) {
			return sanitize.Abort
		}
	}
	return 0
}

func (p *process) attach(m *sanitize.Message, files []*os.File) {
	if len(files) != 1 || len(p.contexts) == maxContexts || p.contexts[m.Context] != nil {
		return
	}
	if control, err := fdpass.Map(files[0], queue.ControlBytes); err == nil {
		p.contexts[m.Context] = &deviceContext{device: m.Device, control: control, accesses: queue.OpenControl(control).Accesses()}
	}
}

func (s *Sanitizer) detach(r *records, p *process, serial sanitize.ContextSerial) {
	c := p.contexts[serial]
	if c == nil {
		return
	}
	s.checkAccesses(r, p)
	for name := range p.regions.byName {
		if name.context == serial {
			p.deregister(name)
		}
	}
	delete(p.contexts, serial)
	_ = unix.Munmap(c.control) // It fails only for memory that Map did not return.
}

func (p *process) register(name regionName, m *sanitize.Message) {
	p.deregister(name)
	end := slices.Index(m.Call[:], 0)
	if end < 0 {
		end = len(m.Call)
	}
	if added := (&region{name: name, pages: pagesOf(m.Addr, m.Length), registration: slices.Clone(m.Call[:end])}); p.contexts[name.context] != nil && p.regions.add(added) {
		p.pages.watch(added.pages)
	}
}

func (p *process) deregister(name regionName) {
	if old := p.regions.byName[name]; old != nil {
		p.regions.remove(old)
		// Watching splits a mapping, which the program could then not move as one.
		if !p.regions.anyIn(old.pages) {
			p.pages.unwatch(old.pages)
		}
	}
}
