package abi

import (
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
)

// GUID is a GUID in network byte order.
type GUID [8]byte

// GUIDOf converts g.
func GUIDOf(g ib.GUID) (out GUID) {
	binary.BigEndian.PutUint64(out[:], uint64(g))
	return out
}

// Value undoes GUIDOf.
func (g GUID) Value() ib.GUID { return ib.GUID(binary.BigEndian.Uint64(g[:])) }

// DeviceResponse answers QueryDevice.
type DeviceResponse struct {
	Firmware                             uint64
	NodeGUID, SystemGUID                 GUID
	MaxMRSize, PageSizes                 uint64
	Vendor, Part, Hardware               uint32
	MaxQPs, MaxWRs, Flags                uint32
	MaxSGEs, MaxReadSGEs                 uint32
	MaxCQs, MaxCQEntries, MaxMRs, MaxPDs uint32
	MaxQPRdAtom, _, MaxResRdAtom         uint32
	MaxQPInitRdAtom, _, Atomics          uint32
	_, _, MaxWindows, _, _               uint32
	MaxGroups, MaxGroupQPs, MaxMembers   uint32
	MaxAHs                               uint32
	_, _, MaxSRQs, MaxSRQWRs, MaxSRQSGEs uint32
	MaxPKeys                             uint16
	AckDelay                             ib.TimeCode
	Ports                                uint8
	_                                    [4]byte
}

// DeviceExResponse answers QueryDeviceEx. Of the extensions it claims flags and on-demand paging.
type DeviceExResponse struct {
	DeviceResponse
	_      uint32
	Length uint32
	// Paging is what on-demand regions can do, and the next three are the work that can use them.
	Paging                       uint64
	PagingRC, PagingUC, PagingUD uint32
	_                            uint32
	_                            [2]uint64 // Timestamps.
	AllFlags                     uint64
}

// DeviceResponseOf describes a device as Linux would.
func DeviceResponseOf(d *ib.DeviceAttr) *DeviceResponse {
	const (
		// Programs take this for Soft-RoCE, whose provider they are using.
		vendor = 0xFFFFFF

		pathMigration     = 1 << 4
		currentStateCheck = 1 << 7
		portActiveEvent   = 1 << 10
		systemGUID        = 1 << 11
		rnrNAK            = 1 << 12
		resizeSRQ         = 1 << 13
		windows           = 1<<17 | 1<<21 | 1<<24 // Of types 1 and 2B, and invalidation.
		atomicPerDevice   = 1
	)
	l := d.Limits
	r := &DeviceResponse{
		NodeGUID: GUIDOf(d.GUID), SystemGUID: GUIDOf(d.GUID), MaxMRSize: ^uint64(0), PageSizes: 0xFFFFF000, Vendor: vendor,
		MaxQPs: l.QPs, MaxWRs: l.WorkRequests, Flags: currentStateCheck | portActiveEvent | systemGUID | rnrNAK,
		MaxSGEs: l.SGEs, MaxReadSGEs: l.SGEs, MaxCQs: l.CQs, MaxCQEntries: l.CQEntries, MaxMRs: l.MRs, MaxPDs: l.PDs,
		MaxQPRdAtom: uint32(l.ReadDepth), MaxQPInitRdAtom: uint32(l.ReadDepth), MaxResRdAtom: l.QPs * uint32(l.ReadDepth),
		Atomics: atomicPerDevice, MaxAHs: l.AHs, AckDelay: d.AckDelay, Ports: uint8(len(d.Ports)),
	}
	r.MaxGroups, r.MaxGroupQPs, r.MaxMembers = l.Groups, l.GroupQPs, l.Groups*l.GroupQPs
	if l.SRQs > 0 {
		r.Flags, r.MaxSRQs, r.MaxSRQWRs, r.MaxSRQSGEs = r.Flags|resizeSRQ, l.SRQs, l.WorkRequests, l.SGEs
	}
	if l.Windows > 0 {
		r.Flags, r.MaxWindows = r.Flags|windows, l.Windows
	}
	for _, p := range d.Ports {
		r.MaxPKeys = max(r.MaxPKeys, uint16(len(p.PKeys)))
		if p.LinkLayer == ib.LinkInfiniBand {
			r.Flags |= pathMigration
		}
	}
	return r
}

// DeviceExResponseOf is DeviceResponseOf for the extended command.
func DeviceExResponseOf(d *ib.DeviceAttr) *DeviceExResponse {
	const (
		flush, atomicWrite = 1 << 38, 1 << 40

		explicit, implicit                          = 1, 2
		send, recv, write, read, atomic, sharedRecv = 1, 2, 4, 8, 16, 32
		pagedFlush, pagedAtomicWrite                = 64, 128
	)
	r := &DeviceExResponse{DeviceResponse: *DeviceResponseOf(d), Length: uint32(binary.Size(DeviceExResponse{}))}
	r.AllFlags, r.Paging = uint64(r.Flags), explicit|implicit
	r.PagingUD = send | recv | sharedRecv
	r.PagingUC = r.PagingUD | write
	r.PagingRC = r.PagingUC | read | atomic
	if d.Limits.AtomicWrite {
		r.AllFlags, r.PagingRC = r.AllFlags|atomicWrite, r.PagingRC|pagedAtomicWrite
	}
	if d.Limits.Flush {
		r.AllFlags, r.PagingRC = r.AllFlags|flush, r.PagingRC|pagedFlush
	}
	return r
}

// PortResponse answers QueryPort.
type PortResponse struct {
	Capabilities, MaxMessage uint32
	_                        [2]uint32 // Key violations, which `verbena counters` has.
	GIDs                     uint32
	PKeys                    uint16
	LID, _                   ib.LID
	State                    ib.PortState
	MaxMTU, MTU              ib.MTU
	_, VirtualLanes          uint8
	_                        [3]uint8 // The subnet manager's settings.
	Width, Speed, Physical   uint8
	LinkLayer                ib.LinkLayer
	Flags, _                 uint8
}

// GIDTable returns a port's GIDs as programs see them. A real adapter's table
// has unused slots, which a program that scans it must be able to step over.
func GIDTable(p *ib.PortAttr) []ib.GID {
	const leastSlots = 4
	table := make([]ib.GID, max(len(p.GIDs), leastSlots))
	copy(table, p.GIDs)
	return table
}

// PortResponseOf describes a port as Linux would.
func PortResponseOf(p *ib.PortAttr, limits ib.Limits) *PortResponse {
	const (
		hasCM       = 1 << 16
		ipBasedGIDs = 1 << 26
		needsGRH    = 1
		disabled    = 3
		linkUp      = 5
	)
	// Software has no line rate. These are Soft-RoCE's: one lane at 2.5 Gb/s.
	r := &PortResponse{
		Capabilities: hasCM, MaxMessage: limits.MessageBytes, GIDs: uint32(len(GIDTable(p))), PKeys: uint16(len(p.PKeys)),
		LID: p.LID, State: p.State, MaxMTU: ib.MTU4096, MTU: p.MTU, VirtualLanes: 1, Width: 1, Speed: 1,
		Physical: linkUp, LinkLayer: p.LinkLayer,
	}
	if p.State == ib.PortDown {
		r.Physical = disabled
	}
	if p.LinkLayer == ib.LinkEthernet {
		r.Capabilities, r.Flags = r.Capabilities|ipBasedGIDs, needsGRH
	}
	return r
}

func (*DeviceResponse) response() {}
func (*PortResponse) response()   {}
