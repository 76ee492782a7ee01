package packet

import "errors"

// The reasons to refuse a packet. They are returned bare, so that a flood of
// bad packets costs no allocation and each reason can have its own counter.
var (
	// ErrTruncated means that a packet ends inside a header or its checksum.
	ErrTruncated = errors.New("packet is truncated")
	// ErrOpcode means that RC, UC and UD have no such opcode.
	ErrOpcode = errors.New("unknown opcode")
	// ErrVersion means that the transport version is not 0.
	ErrVersion = errors.New("unknown transport version")
	// ErrPad means that the payload does not end on a 4-byte boundary, or is
	// shorter than its own padding.
	ErrPad = errors.New("bad pad count")
	// ErrPayload means that a READ request, an atomic or an acknowledgement
	// has a payload.
	ErrPayload = errors.New("payload on an operation that has none")
	// ErrICRC means that the invariant checksum does not match.
	ErrICRC = errors.New("bad ICRC")
	// ErrManyPackets means that a burst was not cut up before it was encoded.
	ErrManyPackets = errors.New("burst holds more than one packet")
)
