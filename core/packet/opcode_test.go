package packet_test

import (
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
)

type opcodeFacts struct {
	name        string
	op          packet.Op
	first, last bool
	headerLen   int
}

var rcOpcodes = map[packet.Opcode]opcodeFacts{
	0x00: {"send_first", packet.OpSend, true, false, 12},
	0x01: {"send_middle", packet.OpSend, false, false, 12},
	0x02: {"send_last", packet.OpSend, false, true, 12},
	0x03: {"send_last_imm", packet.OpSend, false, true, 16},
	0x04: {"send_only", packet.OpSend, true, true, 12},
	0x05: {"send_only_imm", packet.OpSend, true, true, 16},
	0x06: {"write_first", packet.OpWrite, true, false, 28},
	0x07: {"write_middle", packet.OpWrite, false, false, 12},
	0x08: {"write_last", packet.OpWrite, false, true, 12},
	0x09: {"write_last_imm", packet.OpWrite, false, true, 16},
	0x0A: {"write_only", packet.OpWrite, true, true, 28},
	0x0B: {"write_only_imm", packet.OpWrite, true, true, 32},
	0x0C: {"read_request", packet.OpReadRequest, true, true, 28},
	0x0D: {"read_response_first", packet.OpReadResponse, true, false, 16},
	0x0E: {"read_response_middle", packet.OpReadResponse, false, false, 12},
	0x0F: {"read_response_last", packet.OpReadResponse, false, true, 16},
	0x10: {"read_response_only", packet.OpReadResponse, true, true, 16},
	0x11: {"ack", packet.OpAck, true, true, 16},
	0x12: {"atomic_ack", packet.OpAtomicAck, true, true, 24},
	0x13: {"compare_swap", packet.OpCompareSwap, true, true, 40},
	0x14: {"fetch_add", packet.OpFetchAdd, true, true, 40},
	0x16: {"send_last_invalidate", packet.OpSend, false, true, 16},
	0x17: {"send_only_invalidate", packet.OpSend, true, true, 16},
	0x1C: {"flush", packet.OpFlush, true, true, 32},
	0x81: {"cnp", packet.OpCongestion, true, true, 12},
	0x1D: {"atomic_write", packet.OpAtomicWrite, true, true, 28},
}

// factsOf returns service 0 for an opcode that does not exist.
func factsOf(opcode packet.Opcode) (ib.QPType, opcodeFacts) {
	if facts, ok := rcOpcodes[opcode]; ok {
		return ib.RC, facts
	}
	switch {
	case opcode >= 0x20 && opcode <= 0x2B:
		return ib.UC, rcOpcodes[opcode-0x20]
	case opcode == 0x64:
		return ib.UD, opcodeFacts{"send_only", packet.OpSend, true, true, 20}
	case opcode == 0x65:
		return ib.UD, opcodeFacts{"send_only_imm", packet.OpSend, true, true, 24}
	}
	return 0, opcodeFacts{}
}

// bare returns size bytes of packet that are all zero but for the opcode.
func bare(opcode packet.Opcode, size int) []byte {
	return append([]byte{byte(opcode)}, make([]byte, size)...)[:size]
}

func TestEveryOpcode(t *testing.T) {
	known, longest := 0, 0
	for i := range 256 {
		opcode := packet.Opcode(i)
		service, want := factsOf(opcode)
		if opcode.Known() != (service != 0) || opcode.Service() != service || opcode.Op() != want.op {
			t.Errorf("opcode %#x: known %t, service %v, op %d; want service %v, op %d",
				i, opcode.Known(), opcode.Service(), opcode.Op(), service, want.op)
		}
		if service == 0 {
			continue
		}
		known++
		longest = max(longest, want.headerLen)

		b := decode(t, bare(opcode, want.headerLen))
		got := opcodeFacts{opcode.String(), b.Op, b.First, b.Last, len(encode(t, b))}
		if got != want || b.Service != service || len(b.Payload) != 0 {
			t.Errorf("opcode %#x: %v %+v with %d bytes of payload, want %v %+v with none",
				i, b.Service, got, len(b.Payload), service, want)
		}
		if back, ok := b.Opcode(); !ok || back != opcode {
			t.Errorf("opcode %#x comes back as %#x, %t", i, uint8(back), ok)
		}
	}
	if known != 40 || longest != packet.MaxHeaderLen {
		t.Errorf("%d opcodes with up to %d bytes of header, want 40 and %d", known, longest, packet.MaxHeaderLen)
	}
}

func TestUnknownOpcodePrintsItsValue(t *testing.T) {
	if got := packet.Opcode(0x82).String(); got != "opcode_0x82" {
		t.Errorf("got %q, want opcode_0x82", got)
	}
}
