// Package link is a Go client's connection to the stack's socket. It speaks the
// same frames as the preload library.
package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// ErrLost says that the other end has gone.
var ErrLost = errors.New("the stack or the device has gone")

// Link carries one exchange at a time, for any number of goroutines.
type Link struct {
	mu     sync.Mutex
	conn   *net.UnixConn
	buf    []byte
	closed atomic.Bool
}

// Reply is the stack's answer. The caller owns the files.
type Reply struct {
	Channel abi.Handle
	Files   []*os.File
}

// Dial connects to the stack.
func Dial(ctx context.Context, socket string) (*Link, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unixpacket", socket)
	// A program that has changed user may not get to the socket itself.
	root := os.Getenv(abi.RootEnv)
	isOfRun := root != "" && (socket == os.Getenv(abi.SocketEnv) || filepath.Dir(socket) == filepath.Dir(root))
	if isOfRun && errors.Is(err, syscall.EACCES) {
		if other, failure := new(net.Dialer).DialContext(ctx, "unixpacket", root+abi.ViewSocketSuffix); failure == nil {
			conn, err = other, nil
		}
	}
	if err != nil {
		return nil, err
	}
	l := &Link{conn: conn.(*net.UnixConn), buf: make([]byte, abi.MaxFrame)}
	if isOfRun {
		l.showKey(os.Getenv(abi.KeyEnv))
	}
	return l, nil
}

// showKey is needed only by another user than the stack's. If it fails, so does the next frame.
func (l *Link) showKey(key string) {
	if peer, err := fdpass.Peer(l.conn); key != "" && err == nil && int(peer.Uid) != os.Geteuid() {
		_ = fdpass.Send(l.conn, append(abi.Append(nil, abi.RequestHeader{Version: abi.Version, Op: abi.OpAdmit}), key...))
	}
}

// StackPID returns the process at the other end, or 0 if it cannot be told.
func (l *Link) StackPID() int {
	peer, err := fdpass.Peer(l.conn)
	if err != nil {
		return 0
	}
	return int(peer.Pid)
}

// Exchange sends a frame and reads the reply's body into response, unless that
// is nil. The files stay the caller's.
func (l *Link) Exchange(h abi.RequestHeader, body []byte, response abi.Response, files ...*os.File) (Reply, error) {
	return l.exchange(h, body, files, func(body []byte) (err error) {
		if response != nil {
			_, err = abi.Split(body, response)
		}
		return err
	})
}

// Call makes a call of a bare cm_id.
func (l *Link) Call(call abi.IBCMCall, result *abi.IBCMResult) error {
	body, _ := json.Marshal(call) // It holds nothing that can fail.
	if len(body) > abi.MaxFrame-abi.HeaderLen {
		return fmt.Errorf("the private data is too long for any message: %w", syscall.EINVAL)
	}
	_, err := l.exchange(abi.RequestHeader{Op: abi.OpWrite}, body, nil, func(body []byte) error { return json.Unmarshal(body, result) })
	return err
}

func (l *Link) exchange(h abi.RequestHeader, body []byte, files []*os.File, read func(body []byte) error) (Reply, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed.Load() {
		return Reply{}, net.ErrClosed
	}
	h.Version = abi.Version
	if err := fdpass.Send(l.conn, append(abi.Append(l.buf[:0], h), body...), files...); err != nil {
		return Reply{}, l.brokenError()
	}
	frame, received, err := fdpass.Receive(l.conn, l.buf)
	if errors.Is(err, fdpass.ErrTruncated) {
		return Reply{}, err
	} else if err != nil {
		return Reply{}, l.brokenError()
	}
	header, body, err := abi.SplitReply(frame)
	if err == nil {
		err = read(body)
	}
	if err != nil {
		fdpass.CloseAll(received...)
		return Reply{}, err
	}
	return Reply{Channel: header.File, Files: received}, nil
}

// brokenError says which end has cut an exchange short.
func (l *Link) brokenError() error {
	if l.closed.Load() {
		return net.ErrClosed
	}
	return ErrLost
}

// Close returns once the stack has released all that the link held.
func (l *Link) Close() {
	l.closed.Store(true)
	_ = fdpass.Send(l.conn, abi.Append(nil, abi.RequestHeader{Version: abi.Version, Op: abi.OpGoodbye})) // The stack may have gone.
	_ = l.conn.CloseWrite()                                                                              // This also ends an exchange that is under way.
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = io.Copy(io.Discard, l.conn)
	l.conn.Close()
}

// Ask puts a question to the stack as a whole.
func Ask(ctx context.Context, socket string, q abi.Query) (*abi.Answer, error) {
	l, err := Dial(ctx, socket)
	if err != nil {
		return nil, err
	}
	defer l.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = l.conn.SetDeadline(time.Unix(1, 0)) })()

	question, _ := json.Marshal(q) // It holds nothing that can fail.
	_, err = l.Exchange(abi.RequestHeader{Op: abi.OpControl}, question, nil)
	var encoded []byte
	for err == nil {
		var part []byte
		part, _, err = fdpass.Receive(l.conn, l.buf)
		encoded = append(encoded, part...)
	}
	answer := new(abi.Answer)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !errors.Is(err, io.EOF):
		return nil, err
	case json.Unmarshal(encoded, answer) != nil:
		return nil, fmt.Errorf("the answer was cut short: %w", ErrLost)
	}
	return answer, nil
}
