package tid

import (
	"encoding/binary"

	"github.com/verbena-rdma/verbena/core/ib"
)

// MaxEntries bounds the entry list of one segment.
const MaxEntries = 64

const entryLen = 4

// Control picks from a pair of array slots. Zero marks a packet without data.
type Control uint8

// Controls. With Both, the odd slot's pages follow the even one's.
const (
	Even Control = 1 << iota
	Odd
	Both = Even | Odd
)

// TID names one or both slots of a pair in the expected-receive array.
type TID struct {
	Pair    uint16
	Control Control
}

// Entry is a TID and the number of pages behind it.
type Entry uint32

// EntryOf returns the entry for pages that lie behind t.
func EntryOf(t TID, pages int) Entry {
	return Entry(t.Pair)<<22 | Entry(t.Control&Both)<<20 | Entry(pages&0x7FF)
}

// TID returns what a data packet for e must name.
func (e Entry) TID() TID { return TID{Pair: uint16(e >> 22), Control: Control(e>>20) & Both} }

// Pages returns the size of e.
func (e Entry) Pages() int { return int(e & 0x7FF) }

// Append appends e as a packet carries it.
func (e Entry) Append(dst []byte) []byte { return binary.LittleEndian.AppendUint32(dst, uint32(e)) }

// target is a segment as its source knows it.
type target struct {
	// psn is the verbs PSN, and flowPSN the KDETH PSN, of the first packet.
	psn, flowPSN ib.PSN
	flowQP       ib.QPN
	pages        int
	entries      [MaxEntries]Entry
}

// setEntries reads a list, and reports whether it is sound and covers t.
func (t *target) setEntries(list []byte) bool {
	// An offset has no room for more than one page set's worth.
	const maxPages = MaxSetPages
	if len(list)%entryLen != 0 || len(list) > MaxEntries*entryLen {
		return false
	}
	covered := 0
	for i := range len(list) / entryLen {
		e := Entry(binary.LittleEndian.Uint32(list[i*entryLen:]))
		if e.Pages() == 0 || min(e.Pages(), t.pages-covered) > maxPages {
			return false
		}
		t.entries[i], covered = e, covered+e.Pages()
	}
	return covered >= t.pages
}

// locate returns the entry that holds a page of t, and the page's place in it.
func (t *target) locate(page int) (Entry, int) {
	i := 0
	for ; page >= t.entries[i].Pages(); i++ {
		page -= t.entries[i].Pages()
	}
	return t.entries[i], page
}
