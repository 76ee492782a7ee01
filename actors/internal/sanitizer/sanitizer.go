// Package sanitizer is the stack's part of `verbena run --sanitize`. Programs
// check their own queues, and tell it what they find. It names the frames,
// prints and keeps the reports, and itself watches for registered pages being unmapped.
package sanitizer

import (
	"io"

	"github.com/verbena-rdma/verbena/actors/internal/backtrace"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

// maxReports bounds the findings, and the warnings.
const maxReports = 1024

// maxObjects bounds the executables and libraries whose names are kept.
const maxObjects = 64

// Config is what a sanitizer starts with.
type Config struct {
	Suppressions sanitize.Suppressions
	// Abort stops a program at its first finding.
	Abort bool
	// Output gets each report, unless it is nil.
	Output io.Writer
	// DeviceName names a device by its number.
	DeviceName func(abi.Handle) string
}

// Sanitizer serves all of a stack's processes.
type Sanitizer struct {
	Config
	// state holds the records, except while someone uses them.
	state chan *records
}

type records struct {
	processes          map[*process]struct{}
	symbols            backtrace.Symbolizer
	sites              map[string]bool
	findings, warnings []abi.Misuse
	saidBlind          bool
}

// New returns a sanitizer with no process.
func New(c Config) *Sanitizer {
	if c.Output == nil {
		c.Output = io.Discard
	}
	s := &Sanitizer{Config: c, state: make(chan *records, 1)}
	s.state <- &records{processes: map[*process]struct{}{}, symbols: backtrace.Symbolizer{}, sites: map[string]bool{}}
	return s
}

func (s *Sanitizer) with(use func(*records)) {
	r := <-s.state
	defer func() { s.state <- r }()
	use(r)
}

// AddTo puts the reports so far into the stack's own. It does nothing if s is nil.
func (s *Sanitizer) AddTo(report *abi.Report) {
	if s == nil || report == nil {
		return
	}
	s.with(func(r *records) {
		for p := range r.processes {
			s.checkAccesses(r, p)
		}
		report.Findings, report.Warnings = append([]abi.Misuse{}, r.findings...), append([]abi.Misuse{}, r.warnings...)
	})
}

// report returns whether the process is to abort.
func (s *Sanitizer) report(r *records, p *process, m *sanitize.Message) (abort bool) {
	p.readMaps()
	if len(r.symbols) > maxObjects {
		clear(r.symbols)
	}
	traces := sanitize.Backtraces{Call: r.symbols.Returns(p.maps, m.Call[:]), Earlier: r.symbols.Returns(p.maps, m.Earlier[:])}
	if region := p.regions.byName[regionName{m.Context, m.Key}]; region != nil {
		traces.Registration = r.symbols.Returns(p.maps, region.registration)
	}
	report, known := sanitize.Describe(m, traces)
	list := &r.findings
	if report.IsWarning {
		list = &r.warnings
	}
	if !known || s.Suppressions.Cover(&report.Misuse) {
		return false
	}
	if !r.sites[report.Site] && len(*list) < maxReports {
		report.Program, report.PID, report.Device = p.program, p.pid, s.DeviceName(m.Device)
		r.sites[report.Site], *list = true, append(*list, report.Misuse)
		_, _ = io.WriteString(s.Output, "\n"+sanitize.Text(&report.Misuse, report.IsWarning)) // It is in the stack's report too.
	}
	return s.Abort && !report.IsWarning
}
