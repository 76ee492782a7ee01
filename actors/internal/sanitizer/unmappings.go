package sanitizer

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/backtrace"
	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

// checkInterval is how often the logs are read while a region has lost pages.
const checkInterval = 2 * time.Millisecond

// followUnmappings runs until the watch is closed.
func (s *Sanitizer) followUnmappings(p *process) {
	for limit := time.Duration(0); ; {
		hasEvent, err := p.pages.await(limit)
		if err != nil {
			return
		}
		s.with(func(r *records) {
			s.checkAccesses(r, p)
			if hasEvent {
				p.takeUnmapping()
			}
			if limit = 0; len(p.regions.damaged) > 0 {
				limit = checkInterval
			}
		})
	}
}

// beforeUnmapping is called while the call that unmaps has yet to return.
func (p *process) beforeUnmapping() {
	p.readMaps()
	for _, c := range p.contexts {
		c.accesses.NoteUnmapping()
		c.read = c.accesses.Logged()
	}
}

func (p *process) readMaps() {
	if maps := backtrace.MapsOf(p.pid); len(maps) > 0 {
		p.maps = maps
	}
}

// takeUnmapping reads the event last, since that lets the program go on.
func (p *process) takeUnmapping() {
	p.beforeUnmapping()
	gone, isStillMapped := p.pages.next()
	// A shared mapping gets the same pages back.
	if m := p.maps.At(gone.start); isStillMapped && m != nil && m.Perms.Shared {
		return
	}
	p.regions.lose(gone)
}

// loseSegment takes every piece of a System V segment, which watching may have split.
func (p *process) loseSegment(addr uint64) {
	first := p.maps.At(addr)
	for _, m := range p.maps {
		if first != nil && strings.HasPrefix(m.Pathname, "/SYSV") && m.Inode == first.Inode && uint64(m.StartAddr)-uint64(m.Offset) == addr {
			p.regions.lose(extent{uint64(m.StartAddr), uint64(m.EndAddr)})
		}
	}
	p.pages.interrupt()
}

// checkAccesses reports the adapter's use of pages that a region has lost.
func (s *Sanitizer) checkAccesses(r *records, p *process) {
	if len(p.regions.damaged) == 0 {
		return
	}
	for serial, c := range p.contexts {
		var accesses []queue.Access
		accesses, c.read, _ = c.accesses.Since(c.read)
		for _, a := range accesses {
			region := p.regions.byName[regionName{serial, a.Key}]
			if region == nil || len(region.reportedAt) > 0 || !region.hasLost(extent{a.Addr, a.Addr + uint64(a.Length)}) {
				continue
			}
			m := &sanitize.Message{Topic: sanitize.RegionUnmapped, Device: c.device, Context: serial, Key: a.Key, Addr: a.Addr, Length: uint64(a.Length)}
			if region.noteReport(m.Call); s.report(r, p, m) {
				p.abort()
			}
		}
	}
}

func (p *process) abort() {
	if process, err := processes.Open(p.pid, p.started); err == nil {
		_ = process.Signal(unix.SIGABRT) // It may just have ended.
		process.Close()
	}
}
