package packet_test

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"

	"github.com/verbena-rdma/verbena/core/packet"
)

// failer is what testing and rapid have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func unhex(t failer, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return b
}

func encode(t failer, b packet.Burst) []byte {
	t.Helper()
	pkt, err := packet.Append(nil, &b)
	if err != nil {
		t.Fatalf("Append(%+v): %v", b, err)
	}
	return pkt
}

func decode(t failer, pkt []byte) packet.Burst {
	t.Helper()
	var b packet.Burst
	if err := packet.Decode(pkt, &b); err != nil {
		t.Fatalf("Decode(% x): %v", pkt, err)
	}
	return b
}

// assertSame takes a nil payload and an empty one for equal.
func assertSame(t failer, got, want packet.Burst) {
	t.Helper()
	if !bytes.Equal(got.Payload, want.Payload) {
		t.Fatalf("payload\n got % x\nwant % x", got.Payload, want.Payload)
	}
	got.Payload, want.Payload = nil, nil
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("burst\n got %+v\nwant %+v", got, want)
	}
}

// pattern returns bytes that differ from one MTU to the next.
func pattern(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(i % 251)
	}
	return b
}
