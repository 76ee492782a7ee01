package mux

import (
	"encoding/binary"
	"hash/fnv"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// idField is where a comm id lies in a MAD. Ids are changed in place, so that
// reserved bits and unknown messages pass as they came.
type idField int

const (
	// senderID also holds the request id of both SIDR messages.
	senderID   idField = mad.HeaderLen
	receiverID idField = mad.HeaderLen + 4
)

func (f idField) of(m *mad.MAD) mad.CommID { return mad.CommID(binary.BigEndian.Uint32(m[f:])) }

func (m *Mux) rewrite(fn Function, p *Packet, f idField, id mad.CommID) {
	binary.BigEndian.PutUint32(p.MAD[f:], uint32(id))
	m.host.Count(fn, p.Port, Rewrites)
}

// Other classes match an answer to its request by TID, so the function's number
// travels in the TID's top byte.
const (
	tidShift = 56
	// ownTID marks the requests that the physical function's driver makes.
	ownTID = 0xFF
	// responseBit is set in the method of every answer.
	responseBit mad.Method = 0x80
)

func tidOwner(m *mad.MAD) uint8 { return uint8(m.TID() >> tidShift) }

func (m *Mux) rewriteTID(fn Function, p *Packet, owner uint8) {
	p.MAD.SetTID(p.MAD.TID()&(1<<tidShift-1) | mad.TID(owner)<<tidShift)
	m.host.Count(fn, p.Port, Rewrites)
}

// expectsAnswer reports whether method is Get, Set or Report, or one of subnet
// administration's GetTable, GetTraceTable, GetMulti and Delete.
func expectsAnswer(method mad.Method) bool {
	return method == 0x01 || method == 0x02 || method == 0x06 || method >= 0x12 && method <= 0x15
}

func digest(m *mad.MAD) uint64 {
	hash := fnv.New64a()
	hash.Write(m[:])
	return hash.Sum64()
}

// quitter returns the GUID with which the sender of a timeout REJ names itself.
func quitter(rej *mad.REJ) ib.GUID { return ib.GUID(binary.BigEndian.Uint64(rej.ARI.Data[:])) }

// turnRound makes a DREQ into the DREP that answers it.
func turnRound(p *Packet, dreq *mad.DREQ) {
	p.MAD = mad.Encode(&mad.DREP{Header: mad.Header{TID: dreq.TID}, LocalID: dreq.RemoteID, RemoteID: dreq.LocalID})
	p.Source, p.Dest, p.SLID, p.DLID = p.Dest, p.Source, p.DLID, p.SLID
}
