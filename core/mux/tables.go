package mux

import (
	"cmp"
	"container/list"
	"maps"
	"math"
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// entry is an Entry with its places in the indexes.
type entry struct {
	Entry
	slot Slot
	// timerIndex is one more than its place in the heap of deadlines, or zero.
	timerIndex int
	// dying is its place in its share's list.
	dying *list.Element
}

// share is one function's part of a table.
type share struct {
	used int
	// dying holds the entries that await clean-up, soonest first.
	dying list.List
}

type localKey struct {
	function Function
	id       mad.CommID
}

// senderKey is how a REJ for a timeout names its connection.
type senderKey struct {
	guid ib.GUID
	id   mad.CommID
}

// answerKey is how the function's own messages name a request.
type answerKey struct {
	function Function
	peer     Peer
	id       mad.CommID
}

func answerKeyOf(fn Function, peer Peer, id mad.CommID) answerKey {
	if peer.LID != 0 {
		peer.GID = ib.GID{} // A request and its answer need not both have a GRH.
	}
	return answerKey{fn, peer, id}
}

func (e *Entry) localKey() localKey   { return localKey{e.Function, e.LocalID} }
func (e *Entry) senderKey() senderKey { return senderKey{e.PeerGUID, e.PeerID} }
func (e *Entry) answerKey() answerKey { return answerKeyOf(e.Function, e.Peers[0], e.PeerID) }

type tables struct {
	// The id map.
	byWireID  map[mad.CommID]*entry
	byLocalID map[localKey]*entry
	// answers holds the mappings that answer a request.
	answers map[answerKey]*entry

	// The request table, which Linux calls the REJ-timeout table. A peer that
	// gives up before any REP knows no id of ours to put in its REJ.
	bySender map[senderKey]*entry
	byAnswer map[answerKey]*entry

	timers timers
}

func newTables() tables {
	return tables{
		byWireID: map[mad.CommID]*entry{}, byLocalID: map[localKey]*entry{}, answers: map[answerKey]*entry{},
		bySender: map[senderKey]*entry{}, byAnswer: map[answerKey]*entry{},
	}
}

func (m *Mux) shareOf(e *Entry) *share {
	if e.Stage == REQReceived {
		return &m.functions[e.Function].requests
	}
	return &m.functions[e.Function].mappings
}

// add makes an entry, unless its function has its cap of live ones. A function
// that only opens and closes connections quickly loses its oldest dying entry.
func (m *Mux) add(value Entry) *entry {
	if s := m.shareOf(&value); s.used >= m.functions[value.Function].MaxMappings {
		oldest := s.dying.Front()
		if oldest == nil {
			return nil
		}
		if m.remove(oldest.Value.(*entry)); value.Stage != REQReceived {
			m.host.Count(value.Function, value.Port, Evictions)
		}
	}
	if value.Stage != REQReceived {
		value.WireID = m.nextWireID()
	}
	e := &entry{Entry: value}
	e.slot = m.host.Add(&e.Entry)
	m.index(e)
	return e
}

// nextWireID goes round in a cycle, so that an id is not reused while messages
// for it may be about. Zero means "unknown", and Linux cannot look up all ones.
func (m *Mux) nextWireID() mad.CommID {
	for {
		m.LastID++
		if m.LastID != 0 && m.LastID != math.MaxUint32 && m.byWireID[m.LastID] == nil {
			return m.LastID
		}
	}
}

func (m *Mux) index(e *entry) {
	m.shareOf(&e.Entry).used++
	m.reschedule(e)
	if e.Stage == REQReceived {
		m.bySender[e.senderKey()], m.byAnswer[e.answerKey()] = e, e
		return
	}
	m.byWireID[e.WireID], m.byLocalID[e.localKey()] = e, e
	if e.awaitsRTU() {
		m.answers[e.answerKey()] = e
	}
}

func (e *Entry) awaitsRTU() bool { return e.Stage == MRASent || e.Stage == REPSent }

// change replaces an entry's value, other than its function and its own ids.
func (m *Mux) change(e *entry, value Entry) {
	if value == e.Entry {
		return
	}
	if e.awaitsRTU() && !value.awaitsRTU() {
		release(m.answers, e.answerKey(), e)
	}
	moved := value.Deadline != e.Deadline || value.Dying != e.Dying
	e.Entry = value
	m.host.Update(e.slot, &e.Entry)
	if moved {
		m.reschedule(e)
	}
}

func (m *Mux) remove(e *entry) {
	m.host.Remove(e.slot, &e.Entry)
	m.shareOf(&e.Entry).used--
	e.Deadline, e.Dying = 0, false
	m.reschedule(e)
	release(m.byWireID, e.WireID, e)
	release(m.byLocalID, e.localKey(), e)
	release(m.answers, e.answerKey(), e)
	release(m.bySender, e.senderKey(), e)
	release(m.byAnswer, e.answerKey(), e)
}

// release takes e out of an index, and leaves any other entry with that key.
func release[K comparable](index map[K]*entry, key K, e *entry) {
	if index[key] == e {
		delete(index, key)
	}
}

// Restore gives a new Mux the entries of its predecessor's Store.
func (m *Mux) Restore(saved map[Slot]Entry) {
	byDeadline := func(a, b Slot) int {
		return cmp.Or(cmp.Compare(saved[a].Deadline, saved[b].Deadline), cmp.Compare(a, b))
	}
	for _, slot := range slices.SortedFunc(maps.Keys(saved), byDeadline) {
		m.index(&entry{Entry: saved[slot], slot: slot})
	}
}

func (m *Mux) entriesOf(fn Function) (all []*entry) {
	for _, e := range m.byWireID {
		if e.Function == fn {
			all = append(all, e)
		}
	}
	for _, e := range m.bySender {
		if e.Function == fn {
			all = append(all, e)
		}
	}
	return all
}

// Entries returns a function's requests and then its mappings, each in the
// order of their ids.
func (m *Mux) Entries(fn Function) (all []Entry) {
	for _, e := range m.entriesOf(fn) {
		all = append(all, e.Entry)
	}
	slices.SortFunc(all, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.WireID, b.WireID), cmp.Compare(a.PeerID, b.PeerID), cmp.Compare(a.PeerGUID, b.PeerGUID))
	})
	return all
}

// Empty reports whether the Mux holds no entry and no trace of one.
func (m *Mux) Empty() bool {
	return len(m.byWireID)+len(m.byLocalID)+len(m.answers)+len(m.bySender)+len(m.byAnswer)+len(m.timers) == 0
}
