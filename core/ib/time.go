package ib

import "time"

// TimeCode is a 5-bit exponent that stands for 4.096 µs × 2^code.
type TimeCode uint8

// MaxTimeCode is the largest value that fits the field.
const MaxTimeCode TimeCode = 31

// Duration returns the exact time that c stands for.
func (c TimeCode) Duration() time.Duration { return 4096 * time.Nanosecond << min(c, MaxTimeCode) }

// RNRTimer is the 5-bit code for how long a requester waits after being told
// that the receiver is not ready.
type RNRTimer uint8

// MaxRNRTimer is the largest value that fits the field.
const MaxRNRTimer RNRTimer = 31

// Duration returns the wait. Code 0 is the longest, 655.36 ms.
func (t RNRTimer) Duration() time.Duration {
	const unit = 10 * time.Microsecond
	code := t & MaxRNRTimer
	switch {
	case code == 0:
		return unit << 16
	case code == 1:
		return unit
	case code%2 == 0:
		return unit << (code / 2)
	default: // Halfway between the even codes on either side.
		return 3 * unit << (code/2 - 1)
	}
}
