package server

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"
	"unsafe"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/access"
	"github.com/verbena-rdma/verbena/actors/internal/descriptors"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

const (
	// MaxConnections bounds the clients. Each maps 16 GiB of addresses in its driver.
	MaxConnections = 4096
	// Other users have places of their own until they are admitted, and only
	// for so long, so that they cannot keep the stack's own user out.
	maxUnadmitted = 512
	admitTimeout  = 10 * time.Second
	// acceptPause spaces attempts while the process has no descriptor left.
	acceptPause = 50 * time.Millisecond
)

// quota bounds how many connections are in one stage.
type quota chan struct{}

func (q quota) take() bool {
	select {
	case q <- struct{}{}:
		return true
	default:
		return false
	}
}

func (q quota) release() { <-q }

func (s *Server) accept(listener *net.UnixListener, d listenSocket) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.Log.Warn("cannot accept a client", zap.Error(err))
			time.Sleep(acceptPause)
			continue
		}
		c := &connection{UnixConn: conn, via: d, buf: make([]byte, abi.MaxFrame)}
		peer, err := c.identify()
		switch scarce := descriptors.CheckQuery(conn); {
		case scarce != nil:
			s.refuseAtOnce(c, scarce)
		case err != nil, !peer.IsOwner() && !s.unadmitted.take():
			conn.Close()
		case peer.IsOwner() && !s.admitted.take():
			s.refuseAtOnce(c, errFull)
		default:
			s.goroutines.Go(func() { s.serve(c, peer) })
		}
	}
}

var errFull = fmt.Errorf("the stack has its limit of %d clients: %w", MaxConnections, syscall.EMFILE)

// refuseAtOnce reads first. Closing a socket with a frame unread would reset it,
// and the client would not get the words.
func (s *Server) refuseAtOnce(c *connection, cause error) {
	_ = c.SetReadDeadline(time.Now().Add(acceptPause))
	if frame, err := c.read(); err == nil {
		fdpass.CloseAll(frame.File)
	}
	s.refuse(c, cause)
	c.Close()
}

func (s *Server) refuse(c *connection, cause error) {
	s.Log.Warn("client refused", zap.Error(cause))
	c.fail(cause)
}

// identify notes the process behind the connection, and returns its user.
func (c *connection) identify() (access.Peer, error) {
	credentials, err := fdpass.Peer(c.UnixConn)
	if err != nil {
		return access.Peer{}, err
	}
	peer := access.Peer{UID: int(credentials.Uid), Groups: []access.GroupID{access.GroupID(credentials.Gid)}}
	c.process = (msg.Process{PID: int(credentials.Pid), OtherUser: !peer.IsOwner()})
	if c.process.OtherUser {
		peer.Groups = append(peer.Groups, c.otherGroups()...)
	}
	return peer, nil
}

// otherGroups returns the peer's supplementary groups. x/sys has no call for an option of this form.
func (c *connection) otherGroups() (groups []access.GroupID) {
	_ = fdpass.With(c.UnixConn, func(fd int) error {
		const groupLen = uint32(unsafe.Sizeof(access.GroupID(0)))
		// The first call may only say how much room is needed.
		for size, errno := 32*groupLen, unix.ERANGE; errno == unix.ERANGE; {
			room := make([]access.GroupID, size/groupLen)
			_, _, errno = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_PEERGROUPS,
				uintptr(unsafe.Pointer(&room[0])), uintptr(unsafe.Pointer(&size)), 0)
			if errno == 0 {
				groups = room[:size/groupLen]
			}
		}
		return nil
	})
	return groups
}

// admit reads the frame that says what a connection is for, and gives the
// connection its rights. With a frame it has a place among the admitted.
func (s *Server) admit(c *connection, peer access.Peer) *msg.Frame {
	if c.process.OtherUser {
		defer s.unadmitted.release()
		defer time.AfterFunc(admitTimeout, c.interrupt).Stop()
	}
	var key []byte
	frame, err := c.read()
	if err == nil && frame.Header.Op == abi.OpAdmit {
		fdpass.CloseAll(frame.File)
		key = frame.Body
		frame, err = c.read()
	}
	if err != nil {
		if c.fail(err); !c.process.OtherUser {
			s.admitted.release()
		}
		return nil
	}
	c.rights, err = s.Access.Admit(peer, key)
	if err == nil && c.process.OtherUser && !s.admitted.take() {
		err = errFull
	}
	if err != nil {
		fdpass.CloseAll(frame.File)
		s.refuse(c, err)
		return nil
	}
	return frame
}
