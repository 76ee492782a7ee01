package umad

import (
	"errors"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/umad"
)

const (
	// maxWriters bounds the peers that are being written to at once, and so the
	// silent ones that it takes to delay another.
	maxWriters = 32
	// maxQueued bounds the records that wait for one port.
	maxQueued = 8192
	// drainTimeout is how long a closing device waits for its farewells to leave.
	drainTimeout = 500 * time.Millisecond
)

type peer struct {
	gid ib.GID
	lid ib.LID
}

// sender writes a port's records. On RoCE the kernel looks for the peer's
// Ethernet address inside the write, for up to a second, with the file locked.
// So each peer has a queue, and whoever is writing to it a file of their own.
type sender struct {
	port *port

	mu sync.Mutex
	// queues has an entry for each peer that is in line or being written to.
	queues  map[peer][][]byte
	line    []peer
	queued  int
	writers int
	// spare are the files of writers that have ended.
	spare  []file
	closed bool
}

func (s *sender) enqueue(to peer, record []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queued == maxQueued {
		s.port.counters.sendBacklog.Add(1)
		return
	}
	queue, known := s.queues[to]
	s.queues[to] = append(queue, record)
	s.queued++
	if known {
		return
	}
	s.line = append(s.line, to)
	if s.writers < maxWriters {
		s.writers++
		var f file
		if last := len(s.spare) - 1; last >= 0 {
			f, s.spare = s.spare[last], s.spare[:last]
		}
		go s.work(f)
	}
}

// work serves peers until none is in line. f may be nil.
func (s *sender) work(f file) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.line) > 0 && !s.closed {
		to := s.line[0]
		batch := s.queues[to]
		s.line, s.queues[to] = s.line[1:], nil
		s.mu.Unlock()
		f = s.writeAll(f, to, batch)
		s.mu.Lock()
		s.queued -= len(batch)
		if len(s.queues[to]) > 0 {
			s.line = append(s.line, to)
		} else {
			delete(s.queues, to)
		}
	}
	s.writers--
	switch {
	case f != nil && s.closed:
		f.Close()
	case f != nil:
		s.spare = append(s.spare, f)
	}
}

// writeAll returns the file that it has used.
func (s *sender) writeAll(f file, to peer, batch [][]byte) file {
	var err error
	if f == nil {
		f, err = s.port.openAgent(umad.Registration{})
	}
	for err == nil && len(batch) > 0 {
		if err = write(f, batch[0]); err == nil {
			s.port.counters.sent.Add(1)
			batch = batch[1:]
		}
	}
	// The rest would each take as long to fail, and the stack repeats what matters.
	if err != nil {
		s.port.counters.unreachable.Add(uint64(len(batch)))
		s.port.device.log.Info("cannot send", zap.Stringer("gid", to.gid.Addr()), zap.Uint16("lid", uint16(to.lid)), zap.Error(err))
	}
	return f
}

// write tries again while the kernel has yet to send an earlier MAD with the
// same TID, as when a REP follows its MRA.
func write(f file, record []byte) error {
	const longestPause = 64 * time.Millisecond
	for pause := time.Millisecond / 4; ; pause *= 2 {
		_, err := f.Write(record)
		if !errors.Is(err, syscall.EINVAL) || pause > longestPause {
			return err
		}
		time.Sleep(pause)
	}
}

func (s *sender) drain() {
	idle := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.writers == 0
	}
	for began := time.Now(); !idle() && time.Since(began) < drainTimeout; {
		time.Sleep(time.Millisecond)
	}
}

// close does not wait for a writer, which closes its own file.
func (s *sender) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, f := range s.spare {
		f.Close()
	}
	s.spare = nil
}
