package ib

import "testing"

func TestAFullMembersSlotWins(t *testing.T) {
	port := PortAttr{PKeys: []PKey{0x0001, 0x0002, 0x0002, 0x8001, 0}}
	const none = -1
	for key, want := range map[PKey]int{0x8001: 3, 0x0001: 3, 0x8002: 1, 0x0002: none, 0x8003: none, 0x8000: none} {
		if index, found := port.PKeyIndex(key); found != (want != none) || found && int(index) != want {
			t.Errorf("P_Key %#04x: slot %d, %t; want %d", key, index, found, want)
		}
	}
}
