package mad

import (
	"fmt"
	"strconv"
)

// CommID is one end's name for a connection or for a SIDR request.
type CommID uint32

func (id CommID) String() string { return fmt.Sprintf("%08x", uint32(id)) }

// ServiceID names what a listener offers, as a TCP port does.
type ServiceID uint64

func (id ServiceID) String() string { return fmt.Sprintf("0x%016x", uint64(id)) }

// VendorID is the 24-bit IEEE number of the vendor whose ECE options a message holds.
type VendorID uint32

// EECN is a 24-bit end-to-end context number, from the reliable datagram service.
type EECN uint32

// Subject says which message an MRA acknowledges or a REJ rejects.
type Subject uint8

// Subjects. The field's fourth value is reserved.
const (
	SubjectREQ Subject = iota
	SubjectREP
	SubjectOther
)

var subjectNames = []string{"REQ", "REP", "other"}

func (s Subject) String() string { return name(subjectNames, s) }

// InfoLen is the size of the additional information in a REJ, SIDR_REP or APR.
const InfoLen = 72

// Info is additional information, whose meaning depends on a reason or status.
type Info struct {
	// Len is the length that the sender claims, which may exceed [InfoLen].
	Len  uint8
	Data [InfoLen]byte
}

// InfoOf returns the Info that holds b, cut to [InfoLen] bytes.
func InfoOf(b []byte) Info {
	var info Info
	info.Len = uint8(copy(info.Data[:], b))
	return info
}

// Bytes returns the part of Data that is in use.
func (i *Info) Bytes() []byte { return i.Data[:min(i.Len, InfoLen)] }

// name looks v up in a table that may have gaps, as a peer can send any value.
func name[T ~uint8 | ~uint16](names []string, v T) string {
	if int(v) < len(names) && names[v] != "" {
		return names[v]
	}
	return "UNKNOWN(" + strconv.Itoa(int(v)) + ")"
}
