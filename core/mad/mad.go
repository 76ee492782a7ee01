// Package mad reads and writes management datagrams (MADs) and the eleven
// connection management (CM) messages that they carry.
//
// [Decode] turns any CM MAD into a [Message] and [Encode] turns it back. Each
// message states its layout once, for both directions. "Local" in a field's
// name means the sender.
//
// This package may change between releases.
package mad

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Sizes of a MAD and of its two parts, in bytes.
const (
	Len        = 256
	HeaderLen  = 24
	PayloadLen = Len - HeaderLen
)

// Reasons that bytes do not decode.
var (
	ErrTruncated    = errors.New("truncated MAD")
	ErrBaseVersion  = errors.New("unsupported base version")
	ErrClass        = errors.New("not the CM class")
	ErrClassVersion = errors.New("unsupported class version")
	ErrMethod       = errors.New("unsupported method")
	ErrAttribute    = errors.New("unexpected attribute")
)

// Class is a family of management messages.
type Class uint8

// Method is the operation that a MAD asks for.
type Method uint8

// Every CM message, a reply too, has these in its header.
const (
	BaseVersion           = 1
	ClassCM        Class  = 0x07
	ClassVersionCM        = 2
	MethodSend     Method = 0x03
)

// TID is a transaction id. The CM copies it into replies but never matches on it.
type TID uint64

func (t TID) String() string { return fmt.Sprintf("%016x", uint64(t)) }

// MAD is one management datagram, as it is on the wire.
type MAD [Len]byte

// FromBytes copies the MAD at the start of b.
func FromBytes(b []byte) (MAD, error) {
	if len(b) < Len {
		return MAD{}, fmt.Errorf("%w: %d bytes of %d", ErrTruncated, len(b), Len)
	}
	return MAD(b), nil
}

// BaseVersion returns the version of the header's format.
func (m *MAD) BaseVersion() uint8 { return m[0] }

// Class returns the management class.
func (m *MAD) Class() Class { return Class(m[1]) }

// ClassVersion returns the version of the class's protocol.
func (m *MAD) ClassVersion() uint8 { return m[2] }

// Method returns the method, with its response bit.
func (m *MAD) Method() Method { return Method(m[3]) }

// Status returns the status word, which the CM leaves at zero.
func (m *MAD) Status() uint16 { return binary.BigEndian.Uint16(m[4:]) }

// TID returns the transaction id.
func (m *MAD) TID() TID { return TID(binary.BigEndian.Uint64(m[8:])) }

// SetTID replaces the transaction id.
func (m *MAD) SetTID(tid TID) { binary.BigEndian.PutUint64(m[8:], uint64(tid)) }

// Attribute returns which of its class's messages m holds.
func (m *MAD) Attribute() Attribute { return Attribute(binary.BigEndian.Uint16(m[16:])) }

// Modifier returns the attribute modifier.
func (m *MAD) Modifier() uint32 { return binary.BigEndian.Uint32(m[20:]) }

// Payload returns the bytes after the header. They alias m.
func (m *MAD) Payload() []byte { return m[HeaderLen:] }

// RemoteID returns the receiver's comm id, in a CM message other than a REQ or one of SIDR.
func (m *MAD) RemoteID() CommID { return CommID(binary.BigEndian.Uint32(m.Payload()[4:])) }

// CheckCM returns nil if m holds a CM message, and otherwise what is wrong.
func (m *MAD) CheckCM() error {
	switch {
	case m.BaseVersion() != BaseVersion:
		return fmt.Errorf("%w %d, want %d", ErrBaseVersion, m.BaseVersion(), BaseVersion)
	case m.Class() != ClassCM:
		return fmt.Errorf("%w: class %#02x", ErrClass, m.Class())
	case m.ClassVersion() != ClassVersionCM:
		return fmt.Errorf("%w %d, want %d", ErrClassVersion, m.ClassVersion(), ClassVersionCM)
	case m.Method() != MethodSend:
		return fmt.Errorf("%w %#02x, want Send", ErrMethod, m.Method())
	case !m.Attribute().Valid():
		return fmt.Errorf("%w %#04x", ErrAttribute, uint16(m.Attribute()))
	}
	return nil
}
