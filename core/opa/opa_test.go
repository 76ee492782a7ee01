package opa_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/opa"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/tid"
)

var route = packet.Route{SLID: 1, DLID: 2, SL: 3}

// sample returns a TID packet in which every field that its opcode has is set.
func sample(opcode packet.Opcode) packet.Burst {
	b := packet.Burst{
		Route: route, Service: ib.RC, Op: packet.OpVendor, VendorOpcode: opcode, First: true, Last: true,
		Migrated: true, PKey: ib.DefaultPKey, DestQP: 0x123456, PSN: 0x7654321F, Payload: []byte{},
	}
	h := tid.Header{DestQP: 0x800002, Version: tid.Version, JKey: 32}
	reth := func() { b.Addr, b.RKey, b.Length, b.AckRequest = 0x1122334455667788, 0xA1A2A3A4, 0x40000, true }
	aeth := func() { b.Syndrome, b.MSN = packet.AckUnlimited, 0xB1B2B3 }
	flow := func() { h.FlowPSN, h.FlowQP = 0x3000, 0x801802 }
	entries := func() { b.Payload = tid.EntryOf(tid.TID{Pair: 5, Control: tid.Both}, 64).Append(nil) }
	data := func() {
		h.DestQP, h.TID, b.VendorOffset = 0x801802, tid.TID{Pair: 5, Control: tid.Both}, 8192
		b.First, b.Last, b.VendorEarlier, b.Payload = false, false, opcode, []byte("data")
	}
	parts := map[packet.Opcode][]func(){
		packet.TIDWriteRequest:  {reth},
		packet.TIDWriteResponse: {aeth, flow, entries},
		packet.TIDWriteData:     {data, func() { h.Urgent = true }},
		packet.TIDWriteDataLast: {data, func() { b.Last, b.AckRequest, b.VendorEarlier = true, true, packet.TIDWriteData }},
		packet.TIDReadRequest:   {reth, flow, entries},
		packet.TIDReadResponse:  {data, aeth, func() { h.VerbsPSN = 0x64 }},
		packet.TIDResync:        {func() { b.AckRequest = true }},
		packet.TIDAck:           {aeth, flow, func() { h.VerbsPSN, b.Syndrome = 0x64, packet.NakSequence }},
	}
	for _, set := range parts[opcode] {
		set()
	}
	h.Put(&b)
	return b
}

func encode(t testing.TB, b packet.Burst) []byte {
	t.Helper()
	pkt, err := opa.Append(nil, &b)
	if err != nil {
		t.Fatal(err)
	}
	return pkt
}

// layouts has each packet from its BTH to its payload. The header's checksum is ????.
var layouts = map[packet.Opcode]string{
	packet.TIDWriteRequest:  "e040ffff 00800002 f654321f  00000040 2000???? 11223344 55667788 a1a2a3a4 00040000 00000000 00000000 00123456",
	packet.TIDWriteResponse: "e140ffff 00800002 7654321f  00000040 2000???? 1fb1b2b3 00000000 00000000 00000000 00003000 00801802 00123456  40007001",
	packet.TIDWriteData:     "e240ffff 00801802 7654321f  8080057c 2000???? 00000000 00000000 00000000 00000000 00000000 00000000 00123456  64617461",
	packet.TIDWriteDataLast: "e340ffff 00801802 f654321f  8080054c 2000???? 00000000 00000000 00000000 00000000 00000000 00000000 00123456  64617461",
	packet.TIDReadRequest:   "e440ffff 00800002 f654321f  00000040 2000???? 11223344 55667788 a1a2a3a4 00040000 00003000 00801802 00123456  40007001",
	packet.TIDReadResponse:  "e540ffff 00801802 7654321f  8080056c 2000???? 1fb1b2b3 00000000 00000000 00000000 00000000 00000064 00123456  64617461",
	packet.TIDResync:        "e640ffff 00800002 f654321f  00000040 2000???? 00000000 00000000 00000000 00000000 00000000 00000000 00123456",
	packet.TIDAck:           "e740ffff 00800002 7654321f  00000040 2000???? 60b1b2b3 00000000 00000000 00003000 00000064 00801802 00123456",
}

func TestTheEightLayouts(t *testing.T) {
	for opcode, layout := range layouts {
		want := sample(opcode)
		pkt := encode(t, want)
		if lrh := []byte{0x30, 0x32, 0, 2, 0, byte(60+len(want.Payload)) / 4, 0, 1}; !bytes.HasPrefix(pkt, lrh) {
			t.Errorf("%v has the LRH %x, want %x", opcode, pkt[:opa.LRHLen], lrh)
		}
		got := hex.EncodeToString(pkt[opa.LRHLen : len(pkt)-packet.ICRCLen])
		if got = got[:36] + "????" + got[40:]; got != strings.ReplaceAll(layout, " ", "") {
			t.Errorf("%v is\n%s, want\n%s", opcode, got, strings.ReplaceAll(layout, " ", ""))
		}
		var decoded packet.Burst
		if err := opa.Decode(pkt, &decoded); err != nil || !reflect.DeepEqual(decoded, want) {
			t.Errorf("%v decodes as\n%+v, %v; want\n%+v", opcode, decoded, err, want)
		}
	}
}

func globalSend() packet.Burst {
	b := packet.Burst{Route: route, Service: ib.RC, Op: packet.OpSend, First: true, Last: true, Flags: tid.OPFNFlag, PSN: 1<<31 - 1, Payload: []byte("hello")}
	b.Source, b.Dest, b.HopLimit, b.TrafficClass, b.FlowLabel = ib.GUID(1).LinkLocal(), ib.GUID(2).LinkLocal(), 9, 0x21, 0x12345
	return b
}

func TestPlainPacketsKeep31BitsAndTheirGRH(t *testing.T) {
	want := globalSend()
	var got packet.Burst
	if err := opa.Decode(encode(t, want), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

// seal gives a packet that has been changed a good ICRC, worked out the long way.
func seal(pkt []byte) []byte {
	body := bytes.Clone(pkt[:len(pkt)-packet.ICRCLen])
	if bth := opa.LRHLen; body[1]&3 != 3 || len(body) < 60 {
		body[0], body[bth+4] = body[0]|0xF0, 0xFF
	} else {
		copy(body, bytes.Repeat([]byte{0xFF}, opa.LRHLen))
		binary.BigEndian.PutUint32(body[8:], binary.BigEndian.Uint32(body[8:])|0x0FFFFFFF)
		body[15], body[bth+packet.GRHLen+4] = 0xFF, 0xFF
	}
	binary.LittleEndian.PutUint32(pkt[len(body):], crc32.ChecksumIEEE(body))
	return pkt
}

func TestChecksumsAndBadPackets(t *testing.T) {
	for _, b := range []packet.Burst{sample(packet.TIDAck), globalSend()} {
		if pkt := encode(t, b); !bytes.Equal(pkt, seal(bytes.Clone(pkt))) {
			t.Errorf("%x has another ICRC than InfiniBand's", pkt)
		}
	}
	flip := func(at int, bits byte) []byte {
		pkt := encode(t, sample(packet.TIDWriteData))
		pkt[at] ^= bits
		return pkt
	}
	short := encode(t, sample(packet.TIDResync))[:56]
	short[5]--
	oversized := sample(packet.TIDWriteData)
	oversized.Payload = make([]byte, tid.PageBytes+4)
	for name, c := range map[string]struct {
		pkt  []byte
		want error
	}{
		"another service channel": {flip(0, 0x80), nil},
		"a congestion mark":       {flip(12, 0x80), nil},
		"payload":                 {flip(57, 1), packet.ErrICRC},
		"KDETH":                   {seal(flip(20, 1)), opa.ErrHCRC},
		"link version":            {flip(0, 1), opa.ErrLRH},
		"length":                  {flip(5, 1), opa.ErrLRH},
		"next header":             {flip(1, 2), opa.ErrLRH},
		"opcode":                  {seal(flip(8, 0x10)), packet.ErrOpcode},
		"pad":                     {seal(flip(9, 0x10)), packet.ErrPad},
		"56 bytes":                {seal(short), packet.ErrTruncated},
		"more than a page":        {encode(t, oversized), packet.ErrPayload},
		"nothing":                 {nil, packet.ErrTruncated},
	} {
		if err := opa.Decode(c.pkt, new(packet.Burst)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestABurstIsCutAndJoinedAgain(t *testing.T) {
	for _, opcode := range []packet.Opcode{packet.TIDWriteDataLast, packet.TIDReadResponse} {
		whole := sample(opcode)
		whole.Last, whole.MTU, whole.Payload = true, tid.PageBytes, slices.Repeat([]byte("four"), tid.PageBytes)
		var joined []packet.Burst
		joiner := packet.NewJoiner(ib.PSN31, 64<<10, func(b *packet.Burst) { joined = append(joined, *b) })
		room, decoded := make([]byte, 0, opa.MaxPacket), new(packet.Burst)
		pass := func(i int) {
			one := whole.Packet(ib.PSN31, i)
			if pkt, err := opa.Append(room, &one); err != nil || opa.Decode(pkt, decoded) != nil {
				t.Fatalf("packet %d does not pass the codec", i)
			}
		}
		for i := range whole.Packets() {
			pass(i)
			joiner.Add(decoded)
		}
		if len(joined) != 1 || !reflect.DeepEqual(joined[0], whole) {
			t.Errorf("%v comes back as %d bursts, or changed", opcode, len(joined))
		}
		if allocations := testing.AllocsPerRun(10, func() { pass(1) }); allocations != 0 {
			t.Errorf("%v allocations for a packet", allocations)
		}
	}
}

func TestTrace(t *testing.T) {
	const head = " se:0 m:1 pad:0 tver:0 pkey:0xffff f:0 b:0 "
	for opcode, want := range map[packet.Opcode]string{
		packet.TIDWriteRequest:  "WRITE_REQ" + head + "qpn:0x800002 a:1 psn:0x7654321f hlen:36 kdeth0:0x40000000 kdeth1:? vaddr:0x1122334455667788 rkey:0xa1a2a3a4 dlen:262144 original_qp:0x123456",
		packet.TIDWriteResponse: "kdeth1:? syn:0x1f,ACK msn:0xb1b2b3 tid_flow_psn:0x3000 tid_flow_qp:0x801802 verbs_qp:0x123456",
		packet.TIDWriteData:     "kdeth0:0x7c058080 kver:1 sh:1 intr:1 tidctrl:3 tid:0x5 offset:0x80 kdeth1:? jkey:0x20 verbs_qp:0x123456",
		packet.TIDWriteDataLast: "kdeth0:0x4c058080 kver:1 sh:0 intr:0 tidctrl:3 tid:0x5 offset:0x80 kdeth1:? jkey:0x20 verbs_qp:0x123456",
		packet.TIDReadRequest:   "dlen:262144 tid_flow_psn:0x3000 tid_flow_qp:0x801802 verbs_qp:0x123456",
		packet.TIDReadResponse:  "jkey:0x20 syn:0x1f,ACK msn:0xb1b2b3 verbs_qp:0x123456",
		packet.TIDResync:        "(9B) len:15 sc:3 dlid:0x0002 slid:0x0001 lnh:2,LRH_BTH lver:0 sl:3 op:0xe6,TID_RDMA_RESYNC" + head + "qpn:0x800002 a:1 psn:0x7654321f hlen:36 kdeth0:0x40000000 kdeth1:? verbs_qp:0x123456",
		packet.TIDAck:           "syn:0x60,NAK msn:0xb1b2b3 tid_flow_psn:0x3000 verbs_psn:0x64 tid_flow_qp:0x801802 verbs_qp:0x123456",
	} {
		line, ok := opa.Trace(encode(t, sample(opcode)))
		fields := strings.Fields(line)
		if i := slices.IndexFunc(fields, func(f string) bool { return strings.HasPrefix(f, "kdeth1:") && strings.HasSuffix(f, "0020") }); i >= 0 {
			fields[i] = "kdeth1:?"
		}
		if !ok || !strings.HasSuffix(strings.Join(fields, " "), want) {
			t.Errorf("%v is traced as\n%s\nwhich should end with\n%s", opcode, line, want)
		}
	}
	if line, ok := opa.Trace(encode(t, globalSend())); ok {
		t.Errorf("a SEND is traced as %s", line)
	}
}

// What decodes must encode, and then decode the same. The lengths and checksums
// are put right first, or the fuzzer would never get past them.
func FuzzDecode(f *testing.F) {
	for opcode := range layouts {
		f.Add(encode(f, sample(opcode)))
	}
	f.Add(encode(f, globalSend()))
	f.Fuzz(func(t *testing.T, pkt []byte) {
		var first, second packet.Burst
		_ = opa.Decode(pkt, &first) // It must not panic.
		if pkt = bytes.Clone(pkt[:len(pkt)&^3]); len(pkt) < 24 {
			return
		}
		binary.BigEndian.PutUint16(pkt[4:], uint16(len(pkt)/4))
		if header := pkt[20:]; pkt[1]&3 == 2 && len(header) >= tid.HeaderLen && tid.IsOpcode(packet.Opcode(pkt[8])) {
			binary.LittleEndian.PutUint16(header[6:], uint16(crc32.ChecksumIEEE(slices.Concat(header[:6], header[8:tid.HeaderLen]))))
		}
		if opa.Decode(seal(pkt), &first) != nil {
			return
		}
		if _, traced := opa.Trace(pkt); traced != (first.Op == packet.OpVendor) {
			t.Errorf("traced is %v for %+v", traced, first)
		}
		if err := opa.Decode(encode(t, first), &second); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v comes back as %+v, %v", first, second, err)
		}
	})
}
