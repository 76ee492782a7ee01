package queue

import "github.com/verbena-rdma/verbena/core/ib"

// Offsets in the control page that are used only under the sanitizer.
const (
	// LoggingOffset holds 1 if the adapter keeps the log of accesses.
	LoggingOffset = ArmOffset + 4*MaxSlots
	// LoggedOffset counts the accesses that it has begun.
	LoggedOffset = LoggingOffset + 8
	// LandedOffset counts those that are over.
	LandedOffset = LoggingOffset + 16
	// UnmappingsOffset counts the times that registered pages have been unmapped.
	// From the first, reads are logged too.
	UnmappingsOffset = LoggingOffset + 64
	// UsesOffset counts the program's calls, so that it can tell if a forked process makes some.
	UsesOffset = LoggingOffset + 128
	// AccessesOffset holds the latest LoggedAccesses entries, each at its count's remainder.
	AccessesOffset = LoggingOffset + 256
)

// The log's shape. An entry is an address with the kind above it, and a length with the key above it.
const (
	LoggedAccesses  = 2048
	AccessLen       = 16
	AccessKindShift = 62
)

// AccessKind says why an adapter has touched a program's memory.
type AccessKind uint8

// The kinds of access.
const (
	// Placed is the payload of a receive, or the answer to a READ or an atomic.
	Placed AccessKind = iota
	Read
	// PeersWrite is a peer's WRITE or atomic, which no completion need announce.
	PeersWrite
)

// Access is one entry of the log. Addr is the process's own address.
type Access struct {
	Kind   AccessKind
	Addr   uint64
	Length uint32
	Key    ib.Key
}

// Accesses is the log by which the sanitizer tells the adapter's doing from the program's.
type Accesses struct{ mem []byte }

// Sanitized reports whether the stack sanitizes.
func (c Control) Sanitized() bool { return word(c.mem, SanitizedOffset).Load() != 0 }

// Accesses returns the log.
func (c Control) Accesses() Accesses { return Accesses(c) }

// Begin says that the adapter keeps the log.
func (l Accesses) Begin() { word(l.mem, LoggingOffset).Store(1) }

// Add logs an access before it is made. Only the adapter calls it.
func (l Accesses) Add(a Access) {
	count := l.Logged()
	at := AccessesOffset + int(count%LoggedAccesses)*AccessLen
	native.PutUint64(l.mem[at:], a.Addr|uint64(a.Kind)<<AccessKindShift)
	native.PutUint32(l.mem[at+8:], a.Length)
	native.PutUint32(l.mem[at+12:], uint32(a.Key))
	doubleWord(l.mem, LoggedOffset).Store(count + 1)
}

// Land says that all that is logged has been done.
func (l Accesses) Land() {
	if count := l.Logged(); count != l.Landed() {
		doubleWord(l.mem, LandedOffset).Store(count)
	}
}

// Logged counts the accesses that have begun.
func (l Accesses) Logged() uint64 { return doubleWord(l.mem, LoggedOffset).Load() }

// Landed counts those that are over.
func (l Accesses) Landed() uint64 { return doubleWord(l.mem, LandedOffset).Load() }

// Since returns the accesses from a count on, the count after them, and whether the log still had them all.
func (l Accesses) Since(from uint64) (accesses []Access, end uint64, whole bool) {
	end = l.Logged()
	for count := end - min(end-from, LoggedAccesses); count != end; count++ {
		entry := l.mem[AccessesOffset+int(count%LoggedAccesses)*AccessLen:]
		first := native.Uint64(entry)
		a := Access{AccessKind(first >> AccessKindShift), first & (1<<AccessKindShift - 1), native.Uint32(entry[8:]), ib.Key(native.Uint32(entry[12:]))}
		// The adapter may have been writing over it.
		if l.Logged()-count < LoggedAccesses {
			accesses = append(accesses, a)
		}
	}
	return accesses, end, word(l.mem, LoggingOffset).Load() != 0 && uint64(len(accesses)) == end-from
}

// Unmappings counts the times that registered pages have been unmapped.
func (l Accesses) Unmappings() uint32 { return word(l.mem, UnmappingsOffset).Load() }

// NoteUnmapping adds one.
func (l Accesses) NoteUnmapping() { word(l.mem, UnmappingsOffset).Add(1) }
