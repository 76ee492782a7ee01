package opa

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/tid"
)

// Trace describes a TID packet in one line, with the fields that Linux's
// tracer shows. It reports false for any other packet, and for a bad one.
func Trace(pkt []byte) (string, bool) {
	var b packet.Burst
	if Decode(pkt, &b) != nil || b.Op != packet.OpVendor {
		return "", false
	}
	var line strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&line, format, args...) }
	headerEnd := len(pkt) - packet.ICRCLen - len(b.Payload)
	header := pkt[headerEnd-tid.HeaderLen:]
	bth, h := packet.BTH(pkt[headerEnd-tid.HeaderLen-packet.BTHLen:]), tid.HeaderOf(&b)

	next := "LRH_BTH"
	if pkt[1]&3 == nextGRH {
		next = "LRH_GRH"
	}
	put("(9B) len:%d sc:%d dlid:%#04x slid:%#04x lnh:%d,%s lver:%d sl:%d", len(pkt)/4, pkt[0]>>4, b.DLID, b.SLID, pkt[1]&3, next, pkt[0]&0xF, b.SL)
	put(" op:%#02x,TID_RDMA_%s se:%d m:%d pad:%d tver:%d pkey:%#04x f:%d b:%d qpn:%#06x a:%d psn:%#08x hlen:%d",
		uint8(b.VendorOpcode), strings.ToUpper(strings.TrimPrefix(b.VendorOpcode.String(), "tid_")), bit(bth.Solicited()), bit(b.Migrated),
		bth.Pad(), bth.Version(), b.PKey, b.Flags>>7, b.Flags>>6&1, h.DestQP, bit(b.AckRequest), b.PSN, tid.HeaderLen)

	kdeth0, kdeth1 := binary.LittleEndian.Uint32(header), binary.LittleEndian.Uint32(header[4:])
	if tid.IsData(b.VendorOpcode) {
		put(" kdeth0:%#x kver:%d sh:%d intr:%d tidctrl:%d tid:%#x offset:%#x kdeth1:%#x jkey:%#x",
			kdeth0, h.Version, bit(!b.Last), kdeth0>>28&1, h.TID.Control, h.TID.Pair, kdeth0&0x7FFF, kdeth1, h.JKey)
	} else {
		put(" kdeth0:%#x kdeth1:%#x", kdeth0, kdeth1)
	}
	switch b.VendorOpcode {
	case packet.TIDWriteRequest, packet.TIDReadRequest:
		put(" vaddr:%#x rkey:%#x dlen:%d", b.Addr, b.RKey, b.Length)
	case packet.TIDWriteResponse, packet.TIDReadResponse, packet.TIDAck:
		put(" syn:%#02x,%s msn:%#x", uint8(b.Syndrome), syndromeName(b.Syndrome), b.MSN)
	}
	destination := "verbs_qp"
	switch b.VendorOpcode {
	case packet.TIDWriteRequest:
		destination = "original_qp"
	case packet.TIDWriteResponse, packet.TIDReadRequest:
		put(" tid_flow_psn:%#x tid_flow_qp:%#x", h.FlowPSN, h.FlowQP)
	case packet.TIDAck:
		put(" tid_flow_psn:%#x verbs_psn:%#x tid_flow_qp:%#x", h.FlowPSN, h.VerbsPSN, h.FlowQP)
	}
	put(" %s:%#x", destination, b.DestQP)
	return line.String(), true
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

func syndromeName(s packet.Syndrome) string {
	switch s.Kind() {
	case packet.SyndromeAck:
		return "ACK"
	case packet.SyndromeRNR:
		return "RNRNAK"
	}
	return "NAK"
}
