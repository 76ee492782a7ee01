package ib_test

import (
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
)

func TestMTUCodes(t *testing.T) {
	for size, want := range map[int]ib.MTU{256: 1, 512: 2, 1024: 3, 2048: 4, 4096: 5} {
		if got, ok := ib.MTUOf(size); !ok || got != want || !got.Valid() || got.Bytes() != size {
			t.Errorf("MTUOf(%d) = %d, %t; want %d", size, got, ok, want)
		}
	}
	for _, size := range []int{0, 128, 1500, 8192} {
		if got, ok := ib.MTUOf(size); ok || got.Valid() {
			t.Errorf("MTUOf(%d) = %d, %t; want no code", size, got, ok)
		}
	}
}

func TestPortsCountFromOne(t *testing.T) {
	device := ib.DeviceAttr{Ports: make([]ib.PortAttr, 2)}
	for num, want := range []*ib.PortAttr{nil, &device.Ports[0], &device.Ports[1], nil} {
		if got := device.Port(ib.PortNum(num)); got != want {
			t.Errorf("port %d is %p, want %p", num, got, want)
		}
	}
}

func TestGIDIndexSkipsUnusedSlots(t *testing.T) {
	port := ib.PortAttr{GIDs: []ib.GID{{1}, {}, {2}}}
	if index, ok := port.GIDIndex(ib.GID{2}); !ok || index != 2 {
		t.Errorf("got %d, %t; want slot 2", index, ok)
	}
	for _, absent := range []ib.GID{{}, {3}} {
		if index, ok := port.GIDIndex(absent); ok {
			t.Errorf("found %v in slot %d", absent, index)
		}
	}
}
