package ib_test

import (
	"net/netip"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
)

func TestPKeyMatching(t *testing.T) {
	for _, tt := range []struct {
		name string
		a, b ib.PKey
		want bool
	}{
		{"two full members", 0xFFFF, 0xFFFF, true},
		{"a full and a limited member", 0xFFFF, 0x7FFF, true},
		{"another partition's members", 0x8001, 0x0001, true},
		{"two limited members", 0x7FFF, 0x7FFF, false},
		{"different partitions", 0xFFFF, 0x8001, false},
		{"full members of the invalid partition", 0x8000, 0x8000, false},
		{"an empty slot", 0x8000, 0, false},
	} {
		if tt.a.Matches(tt.b) != tt.want || tt.b.Matches(tt.a) != tt.want {
			t.Errorf("%s: %t one way and %t the other, want %t", tt.name, tt.a.Matches(tt.b), tt.b.Matches(tt.a), tt.want)
		}
	}
}

func TestGIDOfAnAddress(t *testing.T) {
	for text, want := range map[string]string{"192.0.2.1": "::ffff:192.0.2.1", "2001:db8::1": "2001:db8::1"} {
		addr := netip.MustParseAddr(text)
		if gid := ib.GIDOf(addr); gid.String() != want || gid.Addr() != addr || gid.IsZero() {
			t.Errorf("%s has GID %v, which stands for %v; want %s", text, gid, gid.Addr(), want)
		}
	}
}

func TestGUID(t *testing.T) {
	const guid ib.GUID = 0x0002C90300000001
	if got := guid.String(); got != "0002:c903:0000:0001" {
		t.Errorf("prints as %s", got)
	}
	if got := guid.LinkLocal().String(); got != "fe80::2:c903:0:1" {
		t.Errorf("link-local GID %s", got)
	}
}
