package queue

import (
	"math/bits"

	"github.com/verbena-rdma/verbena/core/ib"
)

// Slot is a queue pair's or a completion queue's place in the control page.
// It is also the handle by which the program names that object.
type Slot uint32

// MaxSlots bounds the queue pairs, and the completion queues, of a context.
const MaxSlots = 1 << 17

// SharedSlot is no queue pair's. Its word and its doorbell serve all of a
// context's shared receive queues.
const SharedSlot Slot = 0

// Offsets in the control page. The preload library has the same table.
const (
	// SleepingOffset holds 1 while the adapter is not watching this context.
	SleepingOffset = 0
	// AdapterCPUOffset and PollerCPUOffset each hold a CPU: where the adapter
	// runs, and where the program last found a completion queue empty.
	AdapterCPUOffset = 4
	PollerCPUOffset  = 8
	// RuledOffset holds a bit for each abi.DataVerb that the stack must be asked
	// about first. Only the stack writes it, and nothing else is in its cache line.
	RuledOffset = 64
	// SanitizedOffset holds 1 from the start if the stack sanitizes. See [Accesses].
	SanitizedOffset = 68
	// SharingOffset holds a [Sharing] from the start.
	SharingOffset = 72
	// SummaryOffset holds 64 bits. Bit b covers ready words b, b+64 and so on.
	SummaryOffset = 128
	// ReadyOffset holds a bit for each queue pair with new work.
	ReadyOffset = 256
	// QPOffset holds a QPWord for each queue pair.
	QPOffset = ReadyOffset + MaxSlots/8
	// ArmOffset holds an Arm for each completion queue.
	ArmOffset = QPOffset + 4*MaxSlots
	// ControlBytes is the size of the control page. Rings follow it.
	ControlBytes = (ArmOffset + 4*MaxSlots + Align - 1) &^ (Align - 1)
)

// Sharing says which registered memory a program is to offer the driver as a file.
// A stack of the first release takes none, and leaves it zero.
type Sharing uint32

// With ShareFiles it offers what lies in a file already, and with ShareAll it moves the rest into one.
const (
	ShareFiles Sharing = iota + 1
	ShareAll
)

// QPWord is what the adapter tells a program about a queue pair.
type QPWord uint32

// Bits of a QPWord.
const (
	// MaySend and MayReceive say that the state allows posting.
	MaySend QPWord = 1 << iota
	MayReceive
	// AwaitsReceive asks for the doorbell after a receive is posted.
	AwaitsReceive
)

// WordOf returns the posting rights of a queue pair in the given state.
func WordOf(state ib.QPState) QPWord {
	switch {
	case state >= ib.QPReadyToSend:
		return MaySend | MayReceive
	case state >= ib.QPInit:
		return MayReceive
	}
	return 0
}

// Arm says which completions raise an event on a completion queue's channel.
type Arm uint32

// Bits of an Arm. A program sets them and the adapter clears them.
const (
	ArmSolicited Arm = 1 << iota
	ArmAll
)

// CPU is a processor's number plus one, or zero if it is not known. It is only
// a hint, for choosing between spinning and yielding.
type CPU uint32

// Control is the page through which posting, polling and arming bypass the
// stack. It lies at the start of a context's memory.
//
// The ready list is a bitmap rather than a queue so that no content can make
// it invalid and no thread can leave it half written.
type Control struct{ mem []byte }

// OpenControl returns the control page of mem, which must hold ControlBytes.
func OpenControl(mem []byte) Control { return Control{mem: mem[:ControlBytes]} }

// Ring marks a queue pair as having new work. If it reports true the adapter
// sleeps, and the caller must wake it.
func (c Control) Ring(qp Slot) bool {
	index := int(qp / 64)
	doubleWord(c.mem, ReadyOffset+8*index).Or(1 << (qp % 64))
	doubleWord(c.mem, SummaryOffset).Or(1 << (index % 64))
	sleeping := word(c.mem, SleepingOffset)
	return sleeping.Load() != 0 && sleeping.Swap(0) != 0
}

// TakeReady clears the ready list and appends to out the marked slots. It
// looks no further than is needed to find those below limit.
func (c Control) TakeReady(limit Slot, out []Slot) []Slot {
	summary := doubleWord(c.mem, SummaryOffset)
	if summary.Load() == 0 {
		return out
	}
	for groups := summary.Swap(0); groups != 0; groups &= groups - 1 {
		for index := bits.TrailingZeros64(groups); Slot(index*64) < min(limit, MaxSlots); index += 64 {
			for ready := doubleWord(c.mem, ReadyOffset+8*index).Swap(0); ready != 0; ready &= ready - 1 {
				if slot := Slot(index*64 + bits.TrailingZeros64(ready)); slot < limit {
					out = append(out, slot)
				}
			}
		}
	}
	return out
}

// Sleep asks to be woken by the next Ring. It reports false, and stays awake,
// if work is already waiting.
func (c Control) Sleep() bool {
	word(c.mem, SleepingOffset).Store(1)
	if doubleWord(c.mem, SummaryOffset).Load() == 0 {
		return true
	}
	c.Wake()
	return false
}

// Wake says that the adapter is watching again.
func (c Control) Wake() { word(c.mem, SleepingOffset).Store(0) }

// SetAdapterCPU says where the adapter runs.
func (c Control) SetAdapterCPU(cpu CPU) {
	if w := word(c.mem, AdapterCPUOffset); CPU(w.Load()) != cpu {
		w.Store(uint32(cpu))
	}
}

// PollerCPU returns where the program last polled in vain.
func (c Control) PollerCPU() CPU { return CPU(word(c.mem, PollerCPUOffset).Load()) }

// QP returns what the adapter last said about a queue pair.
func (c Control) QP(qp Slot) QPWord { return QPWord(word(c.mem, QPOffset+4*int(qp)).Load()) }

// SetQP publishes a queue pair's word.
func (c Control) SetQP(qp Slot, w QPWord) { word(c.mem, QPOffset+4*int(qp)).Store(uint32(w)) }

// Arm asks for one event from a completion queue.
func (c Control) Arm(cq Slot, a Arm) { word(c.mem, ArmOffset+4*int(cq)).Or(uint32(a)) }

// Armed returns what a completion queue is armed for.
func (c Control) Armed(cq Slot) Arm { return Arm(word(c.mem, ArmOffset+4*int(cq)).Load()) }

// Disarm takes back a completion queue's request for an event.
func (c Control) Disarm(cq Slot) { word(c.mem, ArmOffset+4*int(cq)).Store(0) }

// Ruled reports whether a bit at RuledOffset is set.
func (c Control) Ruled(bit uint8) bool { return word(c.mem, RuledOffset).Load()&(1<<bit) != 0 }
