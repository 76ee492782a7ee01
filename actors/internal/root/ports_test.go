package root

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
)

func bindingAt(serial uint64, source string) *binding {
	return &binding{owner: msg.Owner{Serial: serial}, source: netip.MustParseAddrPort(source)}
}

func TestPortClashes(t *testing.T) {
	for _, c := range []struct {
		one, two string
		v6Only   bool
		want     error
	}{
		{"10.0.0.1:1", "10.0.0.1:1", false, syscall.EADDRINUSE},
		{"10.0.0.1:1", "[::ffff:10.0.0.1]:1", false, syscall.EADDRINUSE},
		{"10.0.0.1:1", "10.0.0.1:2", false, nil},
		{"10.0.0.1:1", "10.0.0.2:1", false, nil},
		{"10.0.0.1:1", "0.0.0.0:1", false, syscall.EADDRNOTAVAIL},
		{"10.0.0.1:1", "[::]:1", false, syscall.EADDRNOTAVAIL},
		{"10.0.0.1:1", "[::]:1", true, nil},
		{"[fd00::1]:1", "0.0.0.0:1", false, nil},
	} {
		for _, order := range [][2]string{{c.one, c.two}, {c.two, c.one}} {
			table, first, second := newPortTable(), bindingAt(1, order[0]), bindingAt(2, order[1])
			first.v6Only, second.v6Only = c.v6Only, c.v6Only
			if err := errors.Join(table.claim(first), table.claim(second)); !errors.Is(err, c.want) {
				t.Errorf("%v: got %v, want %v", order, err, c.want)
			}
			table.release(first.owner)
			table.release(second.owner)
			if len(table.byPort)+len(table.byClient) != 0 {
				t.Errorf("%v: left %+v", order, table)
			}
		}
	}
}

func TestEphemeralPortsRunOutForEachDestination(t *testing.T) {
	table, serial := newPortTable(), uint64(0)
	claim := func(dest string) error {
		serial++
		b := bindingAt(serial, "10.0.0.1:0")
		b.dest = netip.MustParseAddrPort(dest)
		return table.claim(b)
	}
	for range ephemerals {
		if err := claim("10.0.0.2:1"); err != nil {
			t.Fatal(err)
		}
	}
	if err := claim("10.0.0.2:1"); !errors.Is(err, syscall.EADDRNOTAVAIL) || len(table.byPort) != ephemerals {
		t.Errorf("with %d ports taken: %v", len(table.byPort), err)
	}
	if err := claim("10.0.0.2:2"); err != nil {
		t.Errorf("to another port: %v", err)
	}
}
