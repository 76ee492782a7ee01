package rdma

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// linger bounds how long Close waits for the peer's device.
const linger = 30 * time.Second

// stream is a net.Conn. Its methods only move bytes and positions, and wait;
// ring.go has the protocol.
type stream struct {
	ring
	// writing keeps the bytes of one Write together.
	writing sync.Mutex

	// mu guards the ring too.
	mu      sync.Mutex
	changed sync.Cond
	closed  bool

	readBy, writeBy deadline
	// pumped closes when no goroutine takes completions any more.
	pumped chan struct{}
}

type deadline struct {
	// timer is nil unless the deadline lies ahead.
	timer  *time.Timer
	passed bool
}

// set moves a deadline, or with the zero time removes it. The lock is held.
func (c *stream) set(d *deadline, at time.Time) {
	if d.timer != nil {
		d.timer.Stop()
	}
	wait := time.Until(at)
	if *d = (deadline{passed: !at.IsZero() && wait <= 0}); wait <= 0 {
		c.changed.Broadcast()
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(wait, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if d.timer == timer { // Otherwise it was moved as this fired.
			*d = deadline{passed: true}
			c.changed.Broadcast()
		}
	})
	d.timer = timer
}

func (c *stream) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// await waits until ready holds. The lock is held.
func (c *stream) await(d *deadline, ready func() bool) error {
	for {
		switch {
		case c.closed:
			return ErrClosed
		case d.passed:
			return os.ErrDeadlineExceeded
		case ready():
			return nil
		}
		c.changed.Wait()
	}
}

func (c *stream) Read(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err = c.await(&c.readBy, func() bool { return len(p) == 0 || c.unread() > 0 || c.peerFinished || c.broken != nil })
	switch {
	case err != nil || len(p) == 0:
	case c.unread() > 0:
		n, err = c.take(p)
	case c.peerFinished:
		return 0, io.EOF
	default:
		err = c.broken
	}
	return n, c.opError("read", err)
}

func (c *stream) Write(p []byte) (n int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for first := true; err == nil && (first || n < len(p)); first = false {
		var part int
		part, err = c.writeSome(p[n:])
		n += part
	}
	return n, c.opError("write", err)
}

func (c *stream) writeSome(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch err := c.await(&c.writeBy, func() bool { return len(p) == 0 || c.room() > 0 || c.finished || c.broken != nil }); {
	case err != nil:
		return 0, err
	case c.finished:
		return 0, fmt.Errorf("the stream is closed for writing: %w", syscall.EPIPE)
	case c.broken != nil:
		return 0, c.broken
	}
	return c.put(p)
}

// CloseWrite has the peer read io.EOF after what has been written.
func (c *stream) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("close", ErrClosed)
	}
	c.finish()
	c.changed.Broadcast()
	return nil
}

func (c *stream) Close() error {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return c.opError("close", ErrClosed)
	}
	c.closed = true
	c.finish()
	c.changed.Broadcast()
	// Write has taken only what the peer has room for, so the peer need not read.
	for c.set(&c.writeBy, time.Now().Add(linger)); !c.drained() && c.broken == nil && !c.writeBy.passed; {
		c.changed.Wait()
	}
	var err error
	switch {
	case c.undelivered() == 0, errors.Is(c.broken, ErrDisconnected): // A peer that has left wants no more.
	case c.broken != nil:
		err = fmt.Errorf("%d bytes may not have arrived: %w", c.undelivered(), c.broken)
	default:
		err = fmt.Errorf("%d bytes had not arrived after %v: %w", c.undelivered(), linger, syscall.ETIMEDOUT)
	}
	c.set(&c.readBy, time.Time{})
	c.set(&c.writeBy, time.Time{})
	c.mu.Unlock()
	c.abort()
	return c.opError("close", err)
}

// abort ends the connection at once.
func (c *stream) abort() {
	c.release()
	<-c.pumped
}

func (c *stream) LocalAddr() net.Addr  { return streamAddr{c.endpoint.LocalAddr()} }
func (c *stream) RemoteAddr() net.Addr { return streamAddr{c.endpoint.RemoteAddr()} }

func (c *stream) SetDeadline(t time.Time) error      { return c.setDeadlines(t, &c.readBy, &c.writeBy) }
func (c *stream) SetReadDeadline(t time.Time) error  { return c.setDeadlines(t, &c.readBy) }
func (c *stream) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeBy) }

func (c *stream) setDeadlines(t time.Time, which ...*deadline) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return c.opError("set", ErrClosed)
	}
	for _, d := range which {
		c.set(d, t)
	}
	return nil
}
