package mux

import (
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
)

// saGUID is subnet administration's well-known GUID. It names no function.
const saGUID = 0x0200000000000002

type gidKey struct {
	port ib.PortNum
	gid  ib.GID
}

type lidKey struct {
	port ib.PortNum
	lid  ib.LID
}

// directory says whose each address is, whether that function is up or not.
type directory struct {
	byGID map[gidKey]*function
	byLID map[lidKey][]*function
}

func (m *Mux) gidKey(port ib.PortNum, gid ib.GID) gidKey {
	if m.Link == ib.LinkInfiniBand {
		clear(gid[:8]) // Only the GUID counts, whatever the subnet's prefix.
	}
	return gidKey{port, gid}
}

func (m *Mux) indexAddresses() {
	m.directory = directory{byGID: map[gidKey]*function{}, byLID: map[lidKey][]*function{}}
	for i := range m.functions {
		f := &m.functions[i]
		for n, attr := range f.Ports {
			port := ib.PortNum(n + 1)
			m.byLID[lidKey{port, attr.LID}] = append(m.byLID[lidKey{port, attr.LID}], f)
			for _, gid := range attr.GIDs {
				if key := m.gidKey(port, gid); !gid.IsZero() && (f.up || m.byGID[key] == nil) {
					m.byGID[key] = f
				}
			}
		}
	}
}

// addressee returns the function that a packet's headers name. It is nil for a
// packet to a LID that functions share, which the MAD itself must then route.
// ours is false if the packet is for no function at all.
func (m *Mux) addressee(p *Packet) (f *function, ours bool) {
	if m.Link == ib.LinkEthernet || !p.Dest.IsZero() && binary.BigEndian.Uint64(p.Dest[8:]) != saGUID {
		f = m.byGID[m.gidKey(p.Port, p.Dest)]
		return f, f != nil
	}
	holders := m.byLID[lidKey{p.Port, p.DLID}]
	if len(holders) == 1 {
		f = holders[0]
	}
	return f, len(holders) > 0
}

func (m *Mux) peer(gid ib.GID, lid ib.LID) Peer {
	if m.Link == ib.LinkEthernet {
		lid = 0
	}
	return Peer{GID: gid, LID: lid}
}

// holdsGID reports whether gid is on one of the function's ports.
func (f *function) holdsGID(gid ib.GID) bool {
	for i := range f.Ports {
		if _, ok := f.Ports[i].GIDIndex(gid); ok {
			return true
		}
	}
	return false
}

// pkeyFor returns the key with which the function can answer a packet: a full
// member's if it has one.
func (f *function) pkeyFor(p *Packet) (ib.PKey, bool) {
	if port := f.port(p.Port); port != nil {
		if index, ok := port.PKeyIndex(p.PKey); ok {
			return port.PKeys[index], true
		}
	}
	return 0, false
}
