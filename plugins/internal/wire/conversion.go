package wire

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"sync"
)

// A Go type and its message are each defined once, and the conversion between
// them follows from their fields' names, in any letter case:
//
//   - A field's tag `wire:"A.B"` names another place for it, where it is left out if zero.
//   - A struct that has no namesake is spread over the same message.
//   - An *os.File travels beside the message. Only the last may be nil.
//
// Decoding accepts absent parts and bytes of the wrong length, since the other
// end may be anyone's code.

// places stands in for tags on the types of package ib.
var places = map[string]string{
	"Migration": "MigrationState", "Alternate.Address": "AltAddress", "Alternate.PKeyIndex": "AltPkeyIndex", "Alternate.Timeout": "AltTimeout",
}

// pairing leads to one field of a Go value, and to its place in the message.
type pairing struct {
	value, message []int
	omitZero       bool
}

var pairings sync.Map // By the two types.

func pairingsOf(value, message reflect.Type) []pairing {
	key := [2]reflect.Type{value, message}
	known, ok := pairings.Load(key)
	if !ok {
		known, _ = pairings.LoadOrStore(key, pair(value, message, "", nil))
	}
	return known.([]pairing)
}

func pair(value, message reflect.Type, prefix string, above []int) (all []pairing) {
	for field := range value.Fields() {
		p := pairing{value: append(above[:len(above):len(above)], field.Index...)}
		p.message = find(message, cmp.Or(field.Tag.Get("wire"), places[prefix+field.Name], field.Name))
		p.omitZero = field.Tag.Get("wire") != "" || field.Type.Kind() != reflect.Struct && field.Type.Kind() != reflect.Array
		switch {
		case p.message != nil || field.Type == reflect.TypeFor[*os.File]():
			all = append(all, p)
		case field.Type.Kind() == reflect.Struct:
			all = append(all, pair(field.Type, message, field.Name+".", p.value)...)
		default:
			panic(fmt.Sprintf("wire: %v has no place for %v.%s", message, value, field.Name))
		}
	}
	return all
}

func find(message reflect.Type, path string) (index []int) {
	for name := range strings.SplitSeq(path, ".") {
		if message.Kind() == reflect.Pointer {
			message = message.Elem()
		}
		field, found := message.FieldByNameFunc(func(other string) bool { return other[0] < 'a' && strings.EqualFold(other, name) })
		if !found {
			return nil
		}
		index, message = append(index, field.Index...), field.Type
	}
	return index
}

// Encode returns the message for a value.
func Encode[M, T any](value T) *M {
	var message *M
	encode(reflect.ValueOf(&message).Elem(), reflect.ValueOf(&value).Elem(), nil)
	return message
}

// Decode undoes Encode.
func Decode[T, M any](message *M) (value T) {
	decode(reflect.ValueOf(&value).Elem(), reflect.ValueOf(message), nil)
	return value
}

func encode(to, from reflect.Value, files *[]*os.File) {
	switch kind := from.Kind(); {
	case from.CanUint():
		to.SetUint(from.Uint())
	case from.CanInt():
		to.SetUint(uint64(from.Int()))
	case kind == reflect.String:
		to.SetString(ValidText(from.String()))
	case kind == reflect.Array:
		to.SetBytes(from.Bytes())
	case from.Type() == reflect.TypeFor[netip.Addr]():
		to.SetBytes(from.Interface().(netip.Addr).AsSlice())
	case kind == reflect.Slice:
		to.Set(reflect.MakeSlice(to.Type(), from.Len(), from.Len()))
		for i := range from.Len() {
			encode(to.Index(i), from.Index(i), files)
		}
	case kind == reflect.Struct:
		message := made(to)
		for _, p := range pairingsOf(from.Type(), message.Type()) {
			switch field := from.FieldByIndex(p.value); {
			case p.omitZero && field.IsZero():
			case p.message == nil:
				*files = append(*files, field.Interface().(*os.File))
			default:
				place := to
				for _, i := range p.message {
					place = made(place).Field(i)
				}
				encode(place, field, files)
			}
		}
	default:
		to.Set(from)
	}
}

// made returns what a pointer points to, which it makes if there is nothing.
func made(pointer reflect.Value) reflect.Value {
	if pointer.IsNil() {
		pointer.Set(reflect.New(pointer.Type().Elem()))
	}
	return pointer.Elem()
}

func decode(to, from reflect.Value, files *[]*os.File) {
	switch kind := to.Kind(); {
	case from.IsZero():
	case to.CanUint():
		to.SetUint(from.Uint())
	case to.CanInt():
		to.SetInt(int64(from.Uint()))
	case kind == reflect.String:
		to.SetString(from.String())
	case kind == reflect.Array:
		copy(to.Bytes(), from.Bytes())
	case to.Type() == reflect.TypeFor[netip.Addr]():
		address, _ := netip.AddrFromSlice(from.Bytes())
		to.Set(reflect.ValueOf(address))
	case kind == reflect.Slice:
		to.Set(reflect.MakeSlice(to.Type(), from.Len(), from.Len()))
		for i := range from.Len() {
			decode(to.Index(i), from.Index(i), files)
		}
	case kind == reflect.Struct:
		for _, p := range pairingsOf(to.Type(), from.Type().Elem()) {
			if field := to.FieldByIndex(p.value); p.message != nil {
				if place, absent := from.Elem().FieldByIndexErr(p.message); absent == nil {
					decode(field, place, files)
				}
			} else if len(*files) > 0 {
				field.Set(reflect.ValueOf((*files)[0]))
				*files = (*files)[1:]
			}
		}
	default:
		to.Set(from)
	}
}

// ValidText makes words fit to send. Invalid UTF-8 would end the session.
func ValidText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
