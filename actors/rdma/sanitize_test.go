package rdma_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

// sanitizedPair is two queue pairs, each with a region.
type sanitizedPair struct {
	*rig
	handMade
	from, to *rdma.Region
}

func newSanitizedRig(t *testing.T) *rig {
	return newRigWith(t, stack.Options{Logger: zap.NewNop(), Sanitize: &stack.Sanitize{}})
}

// send returns once the peer has the message, and leaves the sender's completion unpolled.
func (p *sanitizedPair) send(w rdma.Work) {
	must.Do(p.b.PostRecv(0, p.to.Span(0, 64)))
	w.Op, w.Local = ib.WRSend, span(p.from, 0, 64)
	must.Do(p.a.Post(w))
	must.Get(p.b.RecvCQ().Next(p.ctx))
}

func (p *sanitizedPair) pollIf(wanted bool) {
	if wanted {
		must.Get(p.a.SendCQ().Next(p.ctx))
	}
}

var mistakes = map[string]func(p *sanitizedPair, fixed bool){
	"send-buffer-changed": func(p *sanitizedPair, fixed bool) {
		p.send(rdma.Work{})
		p.pollIf(fixed)
		p.from.Bytes()[63]++
		p.pollIf(!fixed)
	},
	"send-buffer-changed before the reply": func(p *sanitizedPair, fixed bool) {
		p.send(rdma.Work{Unsignaled: true})
		must.Do(p.a.PostRecv(0, p.from.Span(64, 8)))
		must.Do(p.b.Post(rdma.Work{Op: ib.WRSend, Inline: []byte("done")}))
		if !fixed {
			p.from.Bytes()[0]++
		}
		must.Get(p.a.RecvCQ().Next(p.ctx))
		p.from.Bytes()[0]++
		must.Do(p.from.Close())
	},
	"send-queue-overflow": func(p *sanitizedPair, fixed bool) {
		for i := range 9 {
			p.send(rdma.Work{Unsignaled: i != 7})
			p.pollIf(fixed && i == 7)
		}
	},
	"cq-too-small": func(p *sanitizedPair, fixed bool) {
		for range 4 {
			p.send(rdma.Work{})
		}
		p.pollIf(fixed)
		p.send(rdma.Work{})
		// This is answered only after the last acknowledgement has been taken.
		must.Get(p.run(p.b, rdma.Work{Op: ib.WRRead, Local: span(p.to, 0, 8), Remote: p.from.Remote(0)}))
		p.pollIf(true)
	},
	"region-in-use": func(p *sanitizedPair, fixed bool) {
		p.send(rdma.Work{})
		p.pollIf(fixed)
		must.Do(p.from.Close())
		p.pollIf(!fixed)
	},
	"region-unmapped": func(p *sanitizedPair, fixed bool) {
		pages := must.Get(unix.Mmap(-1, 0, 1<<16, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
		p.from = must.Get(p.deviceA.Register(pages, allAccess))
		must.Do(unix.Madvise(pages, unix.MADV_DONTNEED))
		if fixed {
			p.from = must.Get(p.deviceA.Register(pages, allAccess))
		}
		p.send(rdma.Work{})
	},
	"missing-fence": func(p *sanitizedPair, fixed bool) {
		p.to.Bytes()[100] = 1
		must.Do(p.a.Post(rdma.Work{Op: ib.WRRead, Local: span(p.from, 60, 8), Remote: p.to.Remote(100)}))
		p.send(rdma.Work{Fence: fixed})
		p.pollIf(true)
		p.pollIf(true)
	},
}

func TestTheSanitizerCoversTheGoAPI(t *testing.T) {
	t.Parallel()
	for name, mistake := range mistakes {
		for _, fixed := range []bool{false, true} {
			r := newSanitizedRig(t)
			config := rdma.QPConfig{Type: ib.RC, Cap: ib.QPCap{SendWRs: 8, InlineBytes: 8}}
			small := config
			small.SendCQ = must.Get(r.device("vb0").NewCQ(4))
			p := &sanitizedPair{rig: r, handMade: r.handMade(small, config, 7)}
			p.from, p.to = private(p.deviceA, 4096), shared(p.deviceB, 4096)
			mistake(p, fixed)

			report := must.Get(r.Report(r.ctx))
			all := slices.Concat(report.Findings, report.Warnings)
			if fixed && len(all) == 0 {
				continue
			}
			if fixed || len(all) != 1 || all[0].Kind != strings.Fields(name)[0] || !slices.ContainsFunc(all[0].Backtraces[0].Frames, func(f abi.Frame) bool {
				return strings.HasSuffix(f.File, "sanitize_test.go")
			}) {
				t.Errorf("%s, fixed %v: got %+v", name, fixed, all)
			}
		}
	}
}

func TestOurOwnStreamsGiveTheSanitizerNothing(t *testing.T) {
	t.Parallel()
	r := newSanitizedRig(t)
	client, server := r.streamTo(r)
	sent := fill(make([]byte, 4<<20), 1)
	written := background(func() error {
		_, err := io.Copy(client, bytes.NewReader(sent))
		return errors.Join(err, client.Close())
	})
	wantBytes(t, "the stream", must.Get(io.ReadAll(server)), sent)
	must.Do(errors.Join(written(), server.Close()))
	if report := must.Get(r.Report(r.ctx)); len(report.Findings)+len(report.Warnings) > 0 {
		t.Errorf("got %+v and %+v", report.Findings, report.Warnings)
	}
}
