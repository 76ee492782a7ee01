package mad

import (
	"encoding/binary"
	"fmt"
)

// Attribute says which CM message a MAD holds.
type Attribute uint16

// The CM messages. Their numbers are consecutive.
const (
	AttrREQ Attribute = 0x10 + iota
	AttrMRA
	AttrREJ
	AttrREP
	AttrRTU
	AttrDREQ
	AttrDREP
	AttrSIDRREQ
	AttrSIDRREP
	AttrLAP
	AttrAPR
)

var attributeNames = []string{
	AttrREQ: "REQ", AttrMRA: "MRA", AttrREJ: "REJ", AttrREP: "REP", AttrRTU: "RTU",
	AttrDREQ: "DREQ", AttrDREP: "DREP", AttrSIDRREQ: "SIDR_REQ", AttrSIDRREP: "SIDR_REP",
	AttrLAP: "LAP", AttrAPR: "APR",
}

// Valid reports whether a names a CM message.
func (a Attribute) Valid() bool { return a >= AttrREQ && a <= AttrAPR }

func (a Attribute) String() string { return name(attributeNames, a) }

// Header is the part of a MAD's header that varies between CM messages of one kind.
type Header struct {
	TID TID
	// Modifier holds the options of enhanced connection establishment (ECE) in
	// a REQ, REP or SIDR_REP, and is otherwise zero.
	Modifier uint32
}

func (h *Header) header() *Header { return h }

// Message is a pointer to one of the eleven CM messages.
type Message interface {
	// Attribute returns the message's kind.
	Attribute() Attribute
	// Private returns the whole private data area, which has no length field.
	// It aliases the message.
	Private() []byte

	header() *Header
	layout(c codec)
}

// New returns an empty message of that kind, or nil if there is no such kind.
func New(a Attribute) Message {
	switch a {
	case AttrREQ:
		return new(REQ)
	case AttrMRA:
		return new(MRA)
	case AttrREJ:
		return new(REJ)
	case AttrREP:
		return new(REP)
	case AttrRTU:
		return new(RTU)
	case AttrDREQ:
		return new(DREQ)
	case AttrDREP:
		return new(DREP)
	case AttrSIDRREQ:
		return new(SIDRREQ)
	case AttrSIDRREP:
		return new(SIDRREP)
	case AttrLAP:
		return new(LAP)
	case AttrAPR:
		return new(APR)
	}
	return nil
}

// Decode returns the CM message in m. It ignores reserved bits, and the
// result does not alias m.
func Decode(m *MAD) (Message, error) {
	if err := m.CheckCM(); err != nil {
		return nil, err
	}
	msg := New(m.Attribute())
	fill(msg, m)
	return msg, nil
}

// DecodeInto is [Decode] for a caller that expects one kind of message, or
// that reuses msg.
func DecodeInto(msg Message, m *MAD) error {
	if err := m.CheckCM(); err != nil {
		return err
	}
	if m.Attribute() != msg.Attribute() {
		return fmt.Errorf("%w %v, want %v", ErrAttribute, m.Attribute(), msg.Attribute())
	}
	fill(msg, m)
	return nil
}

func fill(msg Message, m *MAD) {
	*msg.header() = Header{TID: m.TID(), Modifier: m.Modifier()}
	msg.layout(codec{payload: m.Payload()})
}

// Encode returns the MAD that holds msg. A value too wide for its field loses
// its high bits.
func Encode(msg Message) MAD {
	m := MAD{BaseVersion, byte(ClassCM), ClassVersionCM, byte(MethodSend)}
	m.SetTID(msg.header().TID)
	binary.BigEndian.PutUint16(m[16:], uint16(msg.Attribute()))
	binary.BigEndian.PutUint32(m[20:], msg.header().Modifier)
	msg.layout(codec{payload: m.Payload(), encoding: true})
	return m
}
