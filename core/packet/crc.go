package packet

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

// register is the state of a CRC-32 before its final inversion: a polynomial
// over GF(2) modulo the IEEE one, with x^0 in the top bit and x^31 in the
// bottom one. Taking in a byte adds it to the bottom and multiplies by x^8.
type register uint32

const unity register = 1 << 31

func (r register) timesX() register { return r>>1 ^ crc32.IEEE&-(r&1) }

// overX undoes timesX. The top bit shows whether that step reduced, because
// the shift alone would have left it clear.
func (r register) overX() register {
	reduced := r >> 31
	return (r^crc32.IEEE&-reduced)<<1 | reduced
}

func (r register) times(other register) register {
	var product register
	for ; other != 0; other <<= 1 {
		product ^= r & -(other >> 31)
		r = r.timesX()
	}
	return product
}

// wordSteps[i][v] is what byte i of a register, holding v, becomes four bytes
// later.
var wordSteps = buildWordSteps()

func buildWordSteps() (steps [4][256]register) {
	x32 := (unity >> 31).timesX()
	for i := range steps {
		for v := range steps[i] {
			steps[i][v] = (register(v) << (8 * i)).times(x32)
		}
	}
	return steps
}

// word takes in four bytes, given as a big-endian number. Headers that exist
// only for the checksum go in this way, since a buffer that is passed to
// hash/crc32 escapes to the heap.
func (r register) word(w uint32) register {
	r ^= register(bits.ReverseBytes32(w))
	return wordSteps[0][byte(r)] ^ wordSteps[1][byte(r>>8)] ^ wordSteps[2][byte(r>>16)] ^ wordSteps[3][r>>24]
}

// words takes in b, whose length is a multiple of four.
func (r register) words(b []byte) register {
	for ; len(b) >= 4; b = b[4:] {
		r = r.word(binary.BigEndian.Uint32(b))
	}
	return r
}

// sum takes in the last bytes of a message and returns its checksum.
func (r register) sum(rest []byte) uint32 {
	return crc32.Update(^uint32(r), crc32.IEEETable, rest)
}

// rewinds[0][n] is x^(-8n) and rewinds[1][n] is x^(-8·256n).
var rewinds = buildRewinds()

func buildRewinds() (powers [2][256]register) {
	step := unity
	for range 8 {
		step = step.overX()
	}
	for digit := range powers {
		power := unity
		for n := range powers[digit] {
			powers[digit][n] = power
			power = power.times(step)
		}
		step = power
	}
	return powers
}

// rewind returns the register that n zero bytes would turn into r.
func (r register) rewind(n uint16) register {
	return r.times(rewinds[0][byte(n)]).times(rewinds[1][n>>8])
}
