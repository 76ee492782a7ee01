package mad

// codec moves fields between a message and a payload, in one direction.
// Encoding starts from a zeroed payload and never writes to the message.
//
// A position is a byte of the payload and a bit in it, with bit 0 the most
// significant, as in the InfiniBand specification's tables.
type codec struct {
	payload  []byte
	encoding bool
}

type unsigned interface {
	~uint8 | ~uint16 | ~uint32 | ~uint64
}

// field moves an integer that is width bits wide.
func field[T unsigned](c codec, v *T, offset, bit, width int) {
	fieldPart(c, v, 0, offset, bit, width)
}

// fieldPart moves the width bits of *v that lie above its lowest shift bits.
// When decoding, the part with no shift must come first, as it clears the rest.
func fieldPart[T unsigned](c codec, v *T, shift, offset, bit, width int) {
	span := c.payload[offset : offset+(bit+width+7)/8]
	padding := 8*len(span) - bit - width
	mask := ^uint64(0) >> (64 - width)

	if c.encoding {
		word := (uint64(*v) >> shift & mask) << padding
		for i := len(span) - 1; i >= 0; i-- {
			span[i] |= byte(word)
			word >>= 8
		}
		return
	}
	var word uint64
	for _, b := range span {
		word = word<<8 | uint64(b)
	}
	if shift == 0 {
		*v = 0
	}
	*v |= T((word >> padding & mask) << shift)
}

func (c codec) flag(v *bool, offset, bit int) {
	mask := byte(0x80) >> bit
	switch {
	case !c.encoding:
		*v = c.payload[offset]&mask != 0
	case *v:
		c.payload[offset] |= mask
	}
}

func (c codec) bytes(v []byte, offset int) {
	if c.encoding {
		copy(c.payload[offset:], v)
	} else {
		copy(v, c.payload[offset:])
	}
}

// commIDs moves the pair that most messages start with.
func (c codec) commIDs(local, remote *CommID) {
	field(c, local, 0, 0, 32)
	field(c, remote, 4, 0, 32)
}

// private moves the private data, which always ends the payload.
func (c codec) private(v []byte) { c.bytes(v, PayloadLen-len(v)) }
