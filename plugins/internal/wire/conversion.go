package wire

import (
	"net/netip"
	"os"
	"strings"
)

// Conversion copies between a Go value and its message, in one direction or the
// other, so that one function both encodes and decodes. Decoding accepts absent
// parts and fields of the wrong length, since the other end may be anyone's code.
type Conversion struct {
	encoding bool
	// files are those gathered so far, or those that are left to hand out.
	files []*os.File
}

// Encode returns the message for a value.
func Encode[T, M any](value T, convert func(*Conversion, *T, *M)) (message M) {
	convert(&Conversion{encoding: true}, &value, &message)
	return message
}

// Decode undoes Encode.
func Decode[T, M any](message M, convert func(*Conversion, *T, *M)) (value T) {
	convert(new(Conversion), &value, &message)
	return value
}

// Part returns a message within another, which it makes if there is none.
func Part[M any](part **M) *M {
	if *part == nil {
		*part = new(M)
	}
	return *part
}

type integer interface {
	~int | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Number converts an integer.
func Number[T, M integer](x *Conversion, value *T, field *M) {
	if x.encoding {
		*field = M(*value)
	} else {
		*value = T(*field)
	}
}

// Same converts what has one type in both.
func Same[T any](x *Conversion, value, field *T) {
	if x.encoding {
		*field = *value
	} else {
		*value = *field
	}
}

// Text converts a string.
func Text[T ~string](x *Conversion, value *T, field *string) {
	if x.encoding {
		*field = ValidText(string(*value))
	} else {
		*value = T(*field)
	}
}

// ValidText makes words fit to send. Invalid UTF-8 would end the session.
func ValidText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// Array converts bytes of a fixed length.
func Array(x *Conversion, value []byte, field *[]byte) {
	if x.encoding {
		*field = value
	} else {
		copy(value, *field)
	}
}

// IP converts an address.
func IP(x *Conversion, value *netip.Addr, field *[]byte) {
	if x.encoding {
		*field = value.AsSlice()
	} else {
		*value, _ = netip.AddrFromSlice(*field)
	}
}

// List converts each element of a slice.
func List[T, M any](x *Conversion, values *[]T, fields *[]M, convert func(*Conversion, *T, *M)) {
	if x.encoding {
		*fields = make([]M, len(*values))
	} else if len(*fields) > 0 {
		*values = make([]T, len(*fields))
	}
	for i := range *values {
		convert(x, &(*values)[i], &(*fields)[i])
	}
}

// Files converts those that go along with a message. Only the last may be nil.
func Files(x *Conversion, files ...**os.File) {
	for _, f := range files {
		switch {
		case x.encoding && *f != nil:
			x.files = append(x.files, *f)
		case !x.encoding && len(x.files) > 0:
			*f, x.files = x.files[0], x.files[1:]
		}
	}
}
