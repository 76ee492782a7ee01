package mad_test

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbena-rdma/verbena/core/mad"
)

func drawMessage(t *rapid.T, attr mad.Attribute) mad.Message {
	msg := mad.New(attr)
	fields, bits := leaves(msg), wireBits(attr)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch field := fields[name]; field.Kind() {
		case reflect.Bool:
			field.SetBool(rapid.Bool().Draw(t, name))
		case reflect.Array:
			copy(field.Bytes(), rapid.SliceOfN(rapid.Byte(), field.Len(), field.Len()).Draw(t, name))
		default:
			field.SetUint(rapid.Uint64Max(^uint64(0)>>(64-len(bits[name]))).Draw(t, name))
		}
	}
	return msg
}

func TestMessagesRoundTrip(t *testing.T) {
	for attr := mad.AttrREQ; attr <= mad.AttrAPR; attr++ {
		t.Run(attr.String(), rapid.MakeCheck(func(t *rapid.T) {
			msg := drawMessage(t, attr)
			m := mad.Encode(msg)
			if got, err := mad.Decode(&m); err != nil || !reflect.DeepEqual(got, msg) {
				t.Fatalf("Decode = %+v, %v, want %+v", got, err, msg)
			}
			reused := drawMessage(t, attr)
			if err := mad.DecodeInto(reused, &m); err != nil || !reflect.DeepEqual(reused, msg) {
				t.Fatalf("DecodeInto a used message = %+v, %v, want %+v", reused, err, msg)
			}
		}))
	}
}

// FuzzDecode checks that decoding and encoding clears the reserved bits and
// changes nothing else.
func FuzzDecode(f *testing.F) {
	meaningful := map[mad.Attribute]mad.MAD{}
	for attr := mad.AttrREQ; attr <= mad.AttrAPR; attr++ {
		mask, noisy := blank(attr), blank(attr)
		for _, bits := range wireBits(attr) {
			for _, at := range bits {
				mask[at/8] |= 0x80 >> (at % 8)
			}
		}
		meaningful[attr] = mask
		for i := 18; i < mad.Len; i++ {
			noisy[i] = 0xff
		}
		f.Add(noisy[:])
	}
	f.Add([]byte{1, 7})

	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := mad.FromBytes(b)
		if err != nil {
			return
		}
		msg, err := mad.Decode(&m)
		if err != nil {
			return
		}
		for i, mask := range meaningful[m.Attribute()] {
			m[i] &= mask
		}
		if got := mad.Encode(msg); got != m {
			t.Fatalf("encoded again as\n%x, want\n%x", got, m)
		}
	})
}
