package wire

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// A packet is one of these marks, and then up to maxPiece bytes of a message.
const (
	lastPiece, morePieces = 0, 1
	maxPiece              = 32 << 10
)

// ErrMalformed says that the other end has sent something that is no message.
var ErrMalformed = errors.New("a malformed message")

// Side carries the protocol's messages on the side socket. One goroutine at a
// time may send, and one may receive.
type Side struct {
	*fdpass.Socket
	outgoing, packet []byte
	// These have come in earlier packets of the present message.
	pieces []byte
	files  []*os.File
}

// NewSide takes over a socket.
func NewSide(socket *fdpass.Socket) *Side {
	// The system caps the buffer, and with a small one more waits in the outbox.
	_ = unix.SetsockoptInt(socket.FD(), unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20)
	return &Side{Socket: socket, packet: make([]byte, 1+maxPiece)}
}

// TrySendMessage sends a message if it fits one packet and there is room for that.
func (s *Side) TrySendMessage(m proto.Message, files []*os.File) bool {
	packet, err := proto.MarshalOptions{}.MarshalAppend(append(s.outgoing[:0], lastPiece), m)
	if err != nil || len(packet) > 1+maxPiece {
		return false
	}
	s.outgoing = packet
	return s.TrySend(packet, files...) == nil
}

// SendMessage sends any message, and waits for room.
func (s *Side) SendMessage(m proto.Message, files []*os.File) error {
	rest, err := proto.Marshal(m)
	for ; err == nil && len(rest) > maxPiece; rest, files = rest[maxPiece:], nil {
		err = s.Send(append([]byte{morePieces}, rest[:maxPiece]...), files...)
	}
	if err != nil {
		return err
	}
	return s.Send(append([]byte{lastPiece}, rest...), files...)
}

// TryReceiveMessage reads one packet, and reports whether that has completed m.
// The caller owns the files, which are left out if this process has no room for them.
func (s *Side) TryReceiveMessage(m proto.Message) (files []*os.File, complete bool, err error) {
	packet, files, err := s.TryReceive(s.packet)
	switch {
	case packet == nil && errors.Is(err, fdpass.ErrTruncated):
		return nil, false, fmt.Errorf("%w: a packet has over %d bytes", ErrMalformed, len(s.packet))
	case packet == nil:
		return nil, false, err
	case len(s.pieces) > 0:
		fdpass.CloseAll(files...)
		files = s.files
	}
	message := packet[1:]
	if len(s.pieces) > 0 || packet[0] == morePieces {
		message = append(s.pieces, message...)
	}
	s.pieces, s.files = nil, nil
	switch {
	case len(message) > MaxMessage:
		err = fmt.Errorf("it is larger than max, which is %d bytes", MaxMessage)
	case packet[0] == morePieces && len(packet) > 1:
		s.pieces, s.files = message, files
		return nil, false, nil
	case packet[0] != lastPiece:
		err = fmt.Errorf("a packet of %d bytes has the mark %d", len(packet), packet[0])
	default:
		if err = proto.Unmarshal(message, m); err == nil {
			return files, true, nil
		}
	}
	fdpass.CloseAll(files...)
	return nil, false, fmt.Errorf("%w: %w", ErrMalformed, err)
}

// Close closes the socket, and the files of a message that is incomplete.
func (s *Side) Close() {
	fdpass.CloseAll(s.files...)
	s.Socket.Close()
}
