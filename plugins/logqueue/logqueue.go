// Package logqueue puts a bounded queue in front of a log's file, so that a
// reader who has stopped reading holds up nobody.
//
// The package may change between releases.
package logqueue

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"
)

const (
	maxQueued = 4 << 20
	// patience is how long Sync waits for a file that takes nothing.
	patience = time.Second
)

// Queue is a zapcore.WriteSyncer. It has a goroutine only while lines wait.
type Queue struct {
	file io.Writer
	// gap returns the line that stands for some that were dropped.
	gap func(dropped int) []byte

	mu      sync.Mutex
	lines   [][]byte
	size    int
	dropped int
	// progress closes at the next write that ends. It is nil while nothing is being written.
	progress chan struct{}
}

// New returns a queue for file.
func New(file io.Writer, gap func(dropped int) []byte) *Queue { return &Queue{file: file, gap: gap} }

// Write takes one line, and never waits.
func (q *Queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.dropped > 0 || q.size+len(line) > maxQueued {
		q.dropped++
	} else {
		q.lines, q.size = append(q.lines, bytes.Clone(line)), q.size+len(line)
	}
	if q.progress == nil {
		q.progress = make(chan struct{})
		go q.drain()
	}
	return len(line), nil
}

func (q *Queue) drain() {
	for line := q.next(); line != nil; line = q.next() {
		_, _ = q.file.Write(line) // There is nowhere to report a failure.
	}
}

// next returns nil once the queue is empty.
func (q *Queue) next() (line []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	close(q.progress)
	q.progress = make(chan struct{})
	switch {
	case len(q.lines) > 0:
		line, q.lines[0], q.lines = q.lines[0], nil, q.lines[1:]
		q.size -= len(line)
	case q.dropped > 0:
		line, q.dropped = q.gap(q.dropped), 0
	default:
		q.lines, q.progress = nil, nil
	}
	return line
}

var errStalled = errors.New("the log's reader has stopped reading")

// Sync waits until the queue is empty, or has stopped moving.
func (q *Queue) Sync() error {
	for {
		q.mu.Lock()
		progress := q.progress
		q.mu.Unlock()
		if progress == nil {
			return nil
		}
		select {
		case <-progress:
		case <-time.After(patience):
			return errStalled
		}
	}
}
