package abi

import (
	"encoding/binary"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/verbena-rdma/verbena/core/must"
)

func TestCopyPlansAgreeWithPackageBinary(t *testing.T) {
	noise, random := make([]byte, MaxFrame), rand.NewChaCha8([32]byte{})
	for kind := range copyPlans {
		_, _ = random.Read(noise) // It cannot fail.
		got, want := reflect.New(kind.Elem()).Interface(), reflect.New(kind.Elem()).Interface()
		rest, err := Split(noise, got)
		size, wantErr := binary.Decode(noise, native, want)
		must.Equal(t, kind.String(), []any{got, len(noise) - len(rest), err}, []any{want, size, wantErr})
		// What lay in the buffer before must not show in the reserved fields.
		encoded, _ := binary.Append([]byte{noise[0]}, native, want)
		must.Equal(t, kind.String(), Append(noise[:1], got), encoded)
	}
}
