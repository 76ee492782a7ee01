package packet

import (
	"fmt"

	"github.com/verbena-rdma/verbena/core/ib"
)

// The top three bits of an opcode choose the service. A whole opcode is one
// of these joined to an operation, as in OpcodeUC | SendFirst.
const (
	OpcodeRC Opcode = 0x00
	OpcodeUC Opcode = 0x20
	OpcodeUD Opcode = 0x60
)

// The low five bits of an opcode. Alone, each is the opcode that RC uses.
const (
	SendFirst Opcode = iota
	SendMiddle
	SendLast
	SendLastImm
	SendOnly
	SendOnlyImm
	WriteFirst
	WriteMiddle
	WriteLast
	WriteLastImm
	WriteOnly
	WriteOnlyImm
	ReadRequest
	ReadResponseFirst
	ReadResponseMiddle
	ReadResponseLast
	ReadResponseOnly
	Ack
	AtomicAck
	CompareSwap
	FetchAdd
	_
	SendLastInvalidate
	SendOnlyInvalidate
	Flush       Opcode = 0x1C
	AtomicWrite Opcode = 0x1D
)

// Congestion is the whole opcode of a CNP. It has no service of its own, and is given that of RC.
const Congestion Opcode = 0x81

// KDETHPrefix is the top byte of the queue pair numbers that Omni-Path keeps
// for packets that it places by TID.
const KDETHPrefix = 0x80

// The opcodes of Omni-Path's TID RDMA. This package only names them.
const (
	TIDWriteRequest Opcode = 0xE0 + iota
	TIDWriteResponse
	TIDWriteData
	TIDWriteDataLast
	TIDReadRequest
	TIDReadResponse
	TIDResync
	TIDAck
)

var tidNames = [...]string{
	"tid_write_req", "tid_write_resp", "tid_write_data", "tid_write_data_last", "tid_read_req", "tid_read_resp", "tid_resync", "tid_ack",
}

// traits say where a packet lies in its message and what follows its BTH.
type traits uint16

const (
	first traits = 1 << iota
	last
	withImmediate
	withInvalidate
	withDETH
	withFETH
	withRETH
	withAtomicETH
	withAETH
	withAtomicAckETH
	withPayload

	only = first | last
	// choices are the traits that tell the opcodes of one operation apart.
	choices = only | withImmediate | withInvalidate
)

// format is what an opcode says about its packet. It is zero for an opcode
// that does not exist.
type format struct {
	name    string
	op      Op
	service ib.QPType
	traits  traits
}

func (f *format) has(t traits) bool { return f.traits&t != 0 }

var formats = buildFormats()

func buildFormats() (table [256]format) {
	operations := map[Opcode]struct {
		name   string
		op     Op
		traits traits
	}{
		SendFirst:          {"send_first", OpSend, first | withPayload},
		SendMiddle:         {"send_middle", OpSend, withPayload},
		SendLast:           {"send_last", OpSend, last | withPayload},
		SendLastImm:        {"send_last_imm", OpSend, last | withImmediate | withPayload},
		SendOnly:           {"send_only", OpSend, only | withPayload},
		SendOnlyImm:        {"send_only_imm", OpSend, only | withImmediate | withPayload},
		WriteFirst:         {"write_first", OpWrite, first | withRETH | withPayload},
		WriteMiddle:        {"write_middle", OpWrite, withPayload},
		WriteLast:          {"write_last", OpWrite, last | withPayload},
		WriteLastImm:       {"write_last_imm", OpWrite, last | withImmediate | withPayload},
		WriteOnly:          {"write_only", OpWrite, only | withRETH | withPayload},
		WriteOnlyImm:       {"write_only_imm", OpWrite, only | withRETH | withImmediate | withPayload},
		ReadRequest:        {"read_request", OpReadRequest, only | withRETH},
		ReadResponseFirst:  {"read_response_first", OpReadResponse, first | withAETH | withPayload},
		ReadResponseMiddle: {"read_response_middle", OpReadResponse, withPayload},
		ReadResponseLast:   {"read_response_last", OpReadResponse, last | withAETH | withPayload},
		ReadResponseOnly:   {"read_response_only", OpReadResponse, only | withAETH | withPayload},
		Ack:                {"ack", OpAck, only | withAETH},
		AtomicAck:          {"atomic_ack", OpAtomicAck, only | withAETH | withAtomicAckETH},
		CompareSwap:        {"compare_swap", OpCompareSwap, only | withAtomicETH},
		FetchAdd:           {"fetch_add", OpFetchAdd, only | withAtomicETH},
		SendLastInvalidate: {"send_last_invalidate", OpSend, last | withInvalidate | withPayload},
		SendOnlyInvalidate: {"send_only_invalidate", OpSend, only | withInvalidate | withPayload},
		Flush:              {"flush", OpFlush, only | withFETH | withRETH},
		AtomicWrite:        {"atomic_write", OpAtomicWrite, only | withRETH | withPayload},
	}
	for low, o := range operations {
		table[OpcodeRC|low] = format{o.name, o.op, ib.RC, o.traits}
		if low <= WriteOnlyImm {
			table[OpcodeUC|low] = format{o.name, o.op, ib.UC, o.traits}
		}
		if low == SendOnly || low == SendOnlyImm {
			table[OpcodeUD|low] = format{o.name, o.op, ib.UD, o.traits | withDETH}
		}
	}
	table[Congestion] = format{"cnp", OpCongestion, ib.RC, only | withPayload}
	return table
}

// opcodeIndex is formats turned round: service, operation and choices give the
// opcode. A combination that has none holds noOpcode.
type opcodeIndex [ib.UD + 1][opCount][choices + 1]Opcode

const noOpcode Opcode = 0xFF

var opcodes = buildOpcodes()

func buildOpcodes() (index opcodeIndex) {
	for service := range index {
		for op := range index[service] {
			for choice := range index[service][op] {
				index[service][op][choice] = noOpcode
			}
		}
	}
	for opcode, f := range formats {
		if f.op != 0 {
			index[f.service][f.op][f.traits&choices] = Opcode(opcode)
		}
	}
	return index
}

// Known reports whether RC, UC or UD defines o.
func (o Opcode) Known() bool { return formats[o].op != 0 }

// Service returns the kind of queue pair that uses o, or 0 if o is unknown.
func (o Opcode) Service() ib.QPType { return formats[o].service }

// Op returns the operation that o is part of, or 0 if o is unknown.
func (o Opcode) Op() Op { return formats[o].op }

// String returns a name such as "send_only", which is the same in every
// service.
func (o Opcode) String() string {
	if o >= TIDWriteRequest && o <= TIDAck {
		return tidNames[o-TIDWriteRequest]
	}
	if !o.Known() {
		return fmt.Sprintf("opcode_%#02x", uint8(o))
	}
	return formats[o].name
}

// Opcode returns the opcode of a burst that is one packet, and false if its
// service has none for it.
func (b *Burst) Opcode() (Opcode, bool) {
	if b.Service > ib.UD || b.Op >= opCount {
		return noOpcode, false
	}
	opcode := opcodes[b.Service][b.Op][b.choices()]
	return opcode, opcode != noOpcode
}

// choices reads only the fields that mean something for b's operation and its
// place in the message.
func (b *Burst) choices() traits {
	if b.Op != OpSend && b.Op != OpWrite && b.Op != OpReadResponse {
		return only
	}
	var t traits
	if b.First {
		t |= first
	}
	if !b.Last {
		return t
	}
	if b.HasImmediate {
		t |= withImmediate
	}
	if b.HasInvalidate {
		t |= withInvalidate
	}
	return t | last
}
