package mlx

import (
	"fmt"
	"math/rand/v2"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/mux"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

const (
	maxCards = 64
	// maxEntries has room for the default caps of one full adapter.
	maxEntries = 2 * defaultMappings * int(mux.MaxFunctions)
)

type cardRecord struct {
	// Name is empty in a free record.
	Name      cardName
	LastID    mad.CommID
	Functions [mux.MaxFunctions]functionRecord
}

type cardName struct {
	Len   uint8
	Bytes [maxAdapterName]byte
}

// functionRecord keeps a number for its GUID through all the device's lives.
type functionRecord struct {
	GUID ib.GUID
	// Device is the life that the entries belong to, or zero between lives.
	Device plugins.DeviceID
}

type entryRecord struct {
	Card uint8
	// Entry has no stage in a free record.
	Entry mux.Entry
}

// store is the part of the state file that holds the multiplexers.
type store struct {
	arena       *arena.Arena
	cardRecords []cardRecord
	entries     []entryRecord
	// used[0] counts the entries ever handed out, so that a successor scans no further.
	used []mux.Slot
	free []mux.Slot
	// reserved is the sum of the functions' caps. As it fits, none can starve another.
	reserved int
	// inherited holds the predecessor's entries, by card, until that is opened.
	inherited map[uint8]map[mux.Slot]mux.Entry
}

// Tables implements adapter.Resident.
func (s *store) Tables(a *arena.Arena) {
	s.arena, s.used = a, arena.Table[mux.Slot](a, 1)
	s.cardRecords, s.entries = arena.Table[cardRecord](a, maxCards), arena.Table[entryRecord](a, maxEntries)
}

// save makes one change that a crash cannot tear.
func save[T any](s *store, dst *T, value T) {
	arena.Stage(s.arena, dst, &value)
	s.arena.Commit()
}

// inherit reads what the predecessor left, the first time that it is called.
func (s *store) inherit() {
	if s.inherited != nil {
		return
	}
	s.inherited = map[uint8]map[mux.Slot]mux.Entry{}
	for i := range s.cardRecords {
		if s.cardRecords[i].Name.Len > 0 {
			s.inherited[uint8(i)] = map[mux.Slot]mux.Entry{}
		}
	}
	for slot := range s.used[0] {
		if r := &s.entries[slot]; r.Entry.Stage == 0 {
			s.free = append(s.free, slot)
		} else {
			s.inherited[r.Card][slot] = r.Entry
		}
	}
}

// openCard finds or makes an adapter's record, and returns the entries that it has.
func (s *store) openCard(name string) (uint8, map[mux.Slot]mux.Entry, error) {
	s.inherit()
	wanted := cardName{Len: uint8(len(name))}
	copy(wanted.Bytes[:], name)
	for index, entries := range s.inherited {
		if s.cardRecords[index].Name == wanted {
			delete(s.inherited, index)
			return index, entries, nil
		}
	}
	for i := range s.cardRecords {
		if s.cardRecords[i].Name.Len == 0 {
			save(s, &s.cardRecords[i], cardRecord{Name: wanted, LastID: mad.CommID(rand.Uint32())})
			return uint8(i), nil, nil
		}
	}
	return 0, nil, fmt.Errorf("the driver can have %d adapters: %w", maxCards, syscall.ENOSPC)
}

// closeCard frees the record of an adapter that has no entries.
func (s *store) closeCard(index uint8) { save(s, &s.cardRecords[index], cardRecord{}) }

// dropUnclaimed frees the inherited adapters that have not been opened.
func (s *store) dropUnclaimed() {
	s.inherit()
	for index, entries := range s.inherited {
		for slot := range entries {
			s.removeEntry(slot)
		}
		s.closeCard(index)
	}
	clear(s.inherited)
}

func (s *store) addEntry(card uint8, e *mux.Entry) (slot mux.Slot) {
	if n := len(s.free); n > 0 {
		slot, s.free = s.free[n-1], s.free[:n-1]
	} else {
		slot = s.used[0]
		arena.Stage(s.arena, &s.used[0], new(slot+1))
	}
	if e.WireID != 0 {
		arena.Stage(s.arena, &s.cardRecords[card].LastID, &e.WireID)
	}
	save(s, &s.entries[slot], entryRecord{Card: card, Entry: *e})
	return slot
}

func (s *store) removeEntry(slot mux.Slot) {
	save(s, &s.entries[slot], entryRecord{})
	s.free = append(s.free, slot)
}
