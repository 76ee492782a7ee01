// Package umad is version 5 of the ABI of /dev/infiniband/umadN, through which
// a program sends and receives a port's management datagrams. It has the
// structures, for both sides, and the kernel's side as a state machine.
//
// The package may change between releases.
package umad

import (
	"encoding/binary"
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// Version is what /sys/class/infiniband_mad/abi_version reads.
const Version = 5

// Ioctl is a request on a umad file, in the encoding of amd64 and arm64.
type Ioctl uint32

// The requests, and their arguments.
const (
	// RegisterAgent takes an [OldRegistration].
	RegisterAgent Ioctl = 0xC01C1B01
	// UnregisterAgent takes an [AgentID].
	UnregisterAgent Ioctl = 0x40041B02
	// EnablePKey selects the long header.
	EnablePKey Ioctl = 0x00001B03
	// RegisterAgent2 takes a [Registration]. As a file's first, it selects the
	// long header too.
	RegisterAgent2 Ioctl = 0xC0281B04
)

// AgentID names an agent among those of its file.
type AgentID uint32

// Methods is a set of methods, less their response bit.
type Methods [2]uint64

// Has reports whether m is in the set.
func (s Methods) Has(m mad.Method) bool { return m < 128 && s[m/64]>>(m%64)&1 != 0 }

// OUI is the 24-bit number of the vendor that a class of the second vendor
// range belongs to.
type OUI uint32

// Registration asks for an agent, which gets the requests that match. With
// class 0 it gets only the responses to its own.
type Registration struct {
	// ID is the answer.
	ID           AgentID
	QPN          ib.QPN
	Class        mad.Class
	ClassVersion uint8
	_            uint16
	Flags        uint32
	Methods      Methods
	OUI          OUI
	RMPPVersion  uint8
	_            [3]byte
}

// OldRegistration is the first form of a [Registration].
type OldRegistration struct {
	ID           AgentID
	Methods      Methods
	QPN          uint8
	Class        mad.Class
	ClassVersion uint8
	OUI          [3]byte
	RMPPVersion  uint8
	_            byte
}

func ouiOf(b [3]byte) OUI { return OUI(b[0])<<16 | OUI(b[1])<<8 | OUI(b[2]) }

// Sizes of a [Header]. The short one lacks PKeyIndex.
const (
	HeaderLen      = 64
	ShortHeaderLen = 56
)

// Header comes before the MAD in each read and write. Arrays hold big-endian
// numbers, and the address is the other end's.
type Header struct {
	Agent AgentID
	// Status is ETIMEDOUT for a request that comes back unanswered.
	Status uint32
	// TimeoutMS is the wait for a response to each of 1+Retries sends. With
	// zero, none is taken.
	TimeoutMS, Retries uint32
	Length             uint32
	QPN, QKey          [4]byte
	LID                [2]byte
	SL, PathBits       uint8
	HasGRH             bool
	// GIDIndex is the slot of this end's GID.
	GIDIndex               uint8
	HopLimit, TrafficClass uint8
	GID                    ib.GID
	FlowLabel              [4]byte
	PKeyIndex              uint16
	_                      [6]byte
}

// Datagram is a MAD and its two ends.
type Datagram struct {
	cm.Addr
	RemoteQP ib.QPN
	MAD      mad.MAD
}

// Header returns the header for d, which comes to or goes from port.
func (d *Datagram) Header(port *ib.PortAttr) (Header, error) {
	h := Header{
		Length: HeaderLen + mad.Len, SL: d.SL, PKeyIndex: d.PKeyIndex,
		HasGRH: port.LinkLayer == ib.LinkEthernet || !d.RemoteGID.IsZero(),
	}
	binary.BigEndian.PutUint32(h.QPN[:], uint32(d.RemoteQP))
	binary.BigEndian.PutUint16(h.LID[:], uint16(d.RemoteLID))
	if h.HasGRH {
		var known bool
		h.GIDIndex, known = port.GIDIndex(d.LocalGID)
		if !known {
			return Header{}, fmt.Errorf("the port has no GID %v: %w", d.LocalGID, syscall.ENODATA)
		}
		h.GID, h.HopLimit, h.TrafficClass = d.RemoteGID, d.HopLimit, d.TrafficClass
		binary.BigEndian.PutUint32(h.FlowLabel[:], d.FlowLabel)
	}
	return h, nil
}

// Datagram undoes [Datagram.Header], for port number num. A short MAD is
// padded with zeros.
func (h *Header) Datagram(num ib.PortNum, port *ib.PortAttr, data []byte) (Datagram, error) {
	d := Datagram{
		Addr:     cm.Addr{Port: num, SL: h.SL, PKeyIndex: h.PKeyIndex},
		RemoteQP: ib.QPN(binary.BigEndian.Uint32(h.QPN[:])) & ib.MulticastQPN,
	}
	copy(d.MAD[:], data)
	if port.LinkLayer == ib.LinkInfiniBand {
		d.LocalLID, d.RemoteLID = port.LID, ib.LID(binary.BigEndian.Uint16(h.LID[:]))
	}
	switch {
	case !h.HasGRH && port.LinkLayer == ib.LinkEthernet:
		return Datagram{}, fmt.Errorf("a MAD on RoCE needs a global route: %w", syscall.EINVAL)
	case !h.HasGRH:
		return d, nil
	case int(h.GIDIndex) >= len(port.GIDs):
		return Datagram{}, fmt.Errorf("the port has no GID slot %d: %w", h.GIDIndex, syscall.EINVAL)
	case port.GIDs[h.GIDIndex].IsZero():
		return Datagram{}, fmt.Errorf("GID slot %d is empty: %w", h.GIDIndex, syscall.ENODATA)
	}
	d.LocalGID, d.RemoteGID, d.HopLimit, d.TrafficClass = port.GIDs[h.GIDIndex], h.GID, h.HopLimit, h.TrafficClass
	d.FlowLabel = binary.BigEndian.Uint32(h.FlowLabel[:]) & (1<<20 - 1)
	return d, nil
}

// Join returns a record: the first headerLen bytes of h, and then data.
func Join(h Header, headerLen int, data []byte) []byte {
	return append(abi.Append(make([]byte, 0, HeaderLen+len(data)), h)[:headerLen], data...)
}

// Split undoes [Join].
func Split(record []byte, headerLen int) (h Header, data []byte, err error) {
	if len(record) < headerLen {
		return h, nil, fmt.Errorf("%d bytes are too few for a header: %w", len(record), syscall.EINVAL)
	}
	var whole [HeaderLen]byte
	copy(whole[:], record[:headerLen])
	_, err = abi.Split(whole[:], &h)
	return h, record[headerLen:], err
}
