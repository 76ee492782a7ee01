package shared

import (
	"maps"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/eventpipe"
	"github.com/verbena-rdma/verbena/actors/internal/node"
)

// FullPipes retries the event pipes that are full. Many programs never read
// their events, so the longer that lasts the more rarely it tries.
type FullPipes struct {
	pipes map[*eventpipe.Pipe]struct{}
	wait  time.Duration
	timer node.Timer
}

// Watch flushes a pipe, now or later.
func (f *FullPipes) Watch(self node.Ref, p *eventpipe.Pipe) {
	if _, watched := f.pipes[p]; watched || p.Flush() {
		return
	}
	if f.pipes == nil {
		f.pipes = map[*eventpipe.Pipe]struct{}{}
	}
	f.pipes[p] = struct{}{}
	f.retryAfter(self, time.Millisecond)
}

func (f *FullPipes) retryAfter(self node.Ref, wait time.Duration) {
	f.wait = wait
	f.timer.Call(self, wait, func() {
		next := min(2*f.wait, 100*time.Millisecond)
		maps.DeleteFunc(f.pipes, func(p *eventpipe.Pipe, _ struct{}) bool {
			before := p.Backlog()
			flushed := p.Flush()
			if p.Backlog() < before {
				next = time.Millisecond
			}
			return flushed
		})
		if len(f.pipes) > 0 {
			f.retryAfter(self, next)
		}
	})
}

// Close closes a pipe that may be watched.
func (f *FullPipes) Close(p *eventpipe.Pipe) {
	delete(f.pipes, p)
	p.Close()
}

// Stop ends the retries.
func (f *FullPipes) Stop() { f.timer.Stop() }
