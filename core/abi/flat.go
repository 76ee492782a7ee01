package abi

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"syscall"
	"unsafe"
)

var native = binary.NativeEndian

// flatLayout describes a structure that lies in memory just as the kernel has it,
// so that it can be copied whole. Package binary, which takes the others, spends
// longer on a structure than the stack does on its command.
type flatLayout struct {
	size int
	// Each is the offset of a byte that must be 0 or 1, or that must be 0.
	bools, reserved []uintptr
}

// flatLayouts has the commands and the commonest responses, by their pointer types.
var flatLayouts = flatLayoutsOf(
	&RequestHeader{}, &ReplyHeader{}, &verbHeader{}, &extendedHeader{}, &cmHeader{}, &preparedHeader{},
	&CMEvent{}, &ConnParam{}, &RouteResponse{}, &QPAttrResponse{}, &CreateQPResponse{}, &MRResponse{}, &HandleResponse{}, &EventsResponse{},
)

func flatLayoutsOf(pointers ...any) map[reflect.Type]*flatLayout {
	for _, commands := range []table{verbs, cmCommands} {
		for _, kind := range commands {
			pointers = append(pointers, reflect.New(kind).Interface())
		}
	}
	all := map[reflect.Type]*flatLayout{}
	for _, pointer := range pointers {
		kind := reflect.TypeOf(pointer)
		if l := (&flatLayout{size: binary.Size(pointer)}); l.size == int(kind.Elem().Size()) {
			l.note(kind.Elem(), 0, false)
			all[kind] = l
		}
	}
	return all
}

func (l *flatLayout) note(kind reflect.Type, offset uintptr, reserved bool) {
	switch {
	case reserved:
		for i := range kind.Size() {
			l.reserved = append(l.reserved, offset+i)
		}
	case kind.Kind() == reflect.Bool:
		l.bools = append(l.bools, offset)
	case kind.Kind() == reflect.Struct:
		for field := range kind.Fields() {
			l.note(field.Type, offset+field.Offset, field.Name == "_")
		}
	case kind.Kind() == reflect.Array:
		for i := range uintptr(kind.Len()) {
			l.note(kind.Elem(), offset+i*kind.Elem().Size(), false)
		}
	}
}

// memoryOf returns the bytes that pointer points to, if they have a layout.
func memoryOf[T any](pointer T) ([]byte, *flatLayout) {
	v := reflect.ValueOf(pointer)
	if l := flatLayouts[v.Type()]; l != nil {
		return unsafe.Slice((*byte)(v.UnsafePointer()), l.size), l
	}
	return nil, nil
}

// Append adds the bytes of one of this package's structures to dst.
func Append[T any](dst []byte, value T) []byte {
	if memory, l := memoryOf(value); l != nil {
		return append(dst, memory...)
	}
	dst, err := binary.Append(dst, native, value)
	if err != nil {
		panic(fmt.Sprintf("abi: %T has no fixed layout", value))
	}
	return dst
}

// Split reads one of this package's structures from the start of b, and
// returns the rest.
func Split[T any](b []byte, into T) ([]byte, error) {
	if memory, l := memoryOf(into); l != nil && len(b) >= l.size {
		copy(memory, b)
		for _, at := range l.bools {
			memory[at] = min(memory[at], 1)
		}
		for _, at := range l.reserved {
			memory[at] = 0
		}
		return b[l.size:], nil
	}
	n, err := binary.Decode(b, native, into)
	if err != nil {
		return nil, fmt.Errorf("%d bytes are too few for %T: %w", len(b), into, syscall.EINVAL)
	}
	return b[n:], nil
}
