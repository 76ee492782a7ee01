package abi

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"syscall"
	"unsafe"
)

var native = binary.NativeEndian

// copyPlan says where a structure's fields lie in memory and in its encoding.
// Package binary takes the structures that have none. It gives the same result,
// but spends longer on a command than the rest of the stack does.
type copyPlan struct {
	memorySize, size int
	runs             []run
	// bools are the places in memory that must hold 0 or 1.
	bools []int
}

// run is fields that lie side by side in both.
type run struct{ inMemory, encoded, length int }

// copyPlans has the commands and the commonest responses, by their pointer types.
var copyPlans = plansOf(
	&RequestHeader{}, &ReplyHeader{}, &verbHeader{}, &extendedHeader{}, &cmHeader{}, &preparedHeader{},
	&CMEvent{}, &ConnParam{}, &RouteResponse{}, &QPAttrResponse{}, &CreateQPResponse{}, &MRResponse{}, &HandleResponse{}, &EventsResponse{},
)

func plansOf(pointers ...any) map[reflect.Type]*copyPlan {
	for _, commands := range []table{verbs, cmCommands} {
		for _, kind := range commands {
			pointers = append(pointers, reflect.New(kind).Interface())
		}
	}
	plans := map[reflect.Type]*copyPlan{}
	for _, pointer := range pointers {
		kind := reflect.TypeOf(pointer)
		plans[kind] = &copyPlan{memorySize: int(kind.Elem().Size())}
		plans[kind].add(kind.Elem(), 0)
	}
	return plans
}

func (p *copyPlan) add(kind reflect.Type, at int) {
	switch kind.Kind() {
	case reflect.Struct:
		for field := range kind.Fields() {
			if field.Name == "_" {
				p.size += binary.Size(reflect.New(field.Type).Interface())
			} else {
				p.add(field.Type, at+int(field.Offset))
			}
		}
		return
	case reflect.Array:
		for i := range kind.Len() {
			p.add(kind.Elem(), at+i*int(kind.Elem().Size()))
		}
		return
	case reflect.Bool:
		p.bools = append(p.bools, at)
	}
	if n := len(p.runs) - 1; n < 0 || p.runs[n].inMemory+p.runs[n].length != at || p.runs[n].encoded+p.runs[n].length != p.size {
		p.runs = append(p.runs, run{inMemory: at, encoded: p.size})
	}
	p.runs[len(p.runs)-1].length += int(kind.Size())
	p.size += int(kind.Size())
}

// planOf returns the bytes that pointer points to, if there is a plan for them.
func planOf[T any](pointer T) (memory []byte, p *copyPlan) {
	v := reflect.ValueOf(pointer)
	if p = copyPlans[v.Type()]; p != nil {
		memory = unsafe.Slice((*byte)(v.UnsafePointer()), p.memorySize)
	}
	return memory, p
}

// Append adds the bytes of one of this package's structures to dst.
func Append[T any](dst []byte, value T) []byte {
	if memory, p := planOf(value); p != nil {
		dst = append(dst, make([]byte, p.size)...)
		for _, r := range p.runs {
			copy(dst[len(dst)-p.size+r.encoded:], memory[r.inMemory:][:r.length])
		}
		return dst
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
	if memory, p := planOf(into); p != nil && len(b) >= p.size {
		for _, r := range p.runs {
			copy(memory[r.inMemory:], b[r.encoded:][:r.length])
		}
		for _, at := range p.bools {
			memory[at] = min(memory[at], 1)
		}
		return b[p.size:], nil
	}
	n, err := binary.Decode(b, native, into)
	if err != nil {
		return nil, fmt.Errorf("%d bytes are too few for %T: %w", len(b), into, syscall.EINVAL)
	}
	return b[n:], nil
}
