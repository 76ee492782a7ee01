package ib

// FullMember is the bit of a P_Key that marks full membership.
const FullMember PKey = 0x8000

// PKeyIndex returns the slot of the P_Key table that accepts a packet with
// that key. A full member's slot wins over a limited one's.
func (p *PortAttr) PKeyIndex(key PKey) (index uint16, found bool) {
	for i, have := range p.PKeys {
		switch {
		case !have.Matches(key):
		case have&FullMember != 0:
			return uint16(i), true
		case !found:
			index, found = uint16(i), true
		}
	}
	return index, found
}
