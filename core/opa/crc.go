package opa

import (
	"hash/crc32"

	"github.com/verbena-rdma/verbena/core/tid"
)

// everyByte lets one byte into a checksum without a buffer, which would escape.
var everyByte = func() (all [256]byte) {
	for i := range all {
		all[i] = byte(i)
	}
	return all
}()

// variant is the bits of one byte that may change on the way. The invariant
// checksum counts them as ones.
type variant struct {
	at   int
	bits byte
}

var (
	// The service channel, and the BTH's congestion marks.
	localVariants = []variant{{0, 0xF0}, {LRHLen + 4, 0xFF}}
	// The whole LRH, the GRH's traffic class, flow label and hop limit, and the marks.
	globalVariants = []variant{
		{0, 0xFF}, {1, 0xFF}, {2, 0xFF}, {3, 0xFF}, {4, 0xFF}, {5, 0xFF}, {6, 0xFF}, {7, 0xFF},
		{8, 0x0F}, {9, 0xFF}, {10, 0xFF}, {11, 0xFF}, {15, 0xFF}, {52, 0xFF},
	}
)

// icrc returns InfiniBand's invariant checksum of a packet whose BTH starts at routing.
func icrc(pkt []byte, routing int) (sum uint32) {
	variants, done := localVariants, 0
	if routing > LRHLen {
		variants = globalVariants
	}
	for _, v := range variants {
		sum = crc32.Update(sum, crc32.IEEETable, pkt[done:v.at])
		sum, done = crc32.Update(sum, crc32.IEEETable, everyByte[pkt[v.at]|v.bits:][:1]), v.at+1
	}
	return crc32.Update(sum, crc32.IEEETable, pkt[done:])
}

// hcrc returns the low half of the CRC-32 of a TID header, less its own field.
func hcrc(header []byte) uint16 {
	return uint16(crc32.Update(crc32.ChecksumIEEE(header[:tid.HCRCOffset]), crc32.IEEETable, header[tid.HCRCOffset+2:]))
}
