package cm_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestServiceIDs(t *testing.T) {
	for id, want := range map[mad.ServiceID]string{
		0x01061d2f: "TCP 7471", 0x01110001: "UDP 1", 0x013fffff: "IB 65535", 0x00020000: "IPoIB 0",
	} {
		space, port, ok := cm.SplitServiceID(id)
		if got := fmt.Sprint(space, port); !ok || got != want || space.ServiceID(port) != id {
			t.Errorf("%v splits into %s, %v, want %s", id, got, ok, want)
		}
	}
	for _, id := range []mad.ServiceID{0x01071d2f, 0x101061d2f} {
		if _, _, ok := cm.SplitServiceID(id); ok {
			t.Errorf("%v splits", id)
		}
	}
}

func TestIPHeaderRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		draw := func(label string) netip.AddrPort {
			addr, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, label))
			return netip.AddrPortFrom(addr, rapid.Uint16().Draw(t, label+" port"))
		}
		src, dst := draw("source"), draw("destination")
		private := append(must.Get(cm.AppendIPHeader(nil, src, dst)), "user"...)
		gotSrc, gotDst, user, err := cm.ParseIPHeader(cm.PortSpaceTCP.ServiceID(dst.Port()), private)
		if err != nil || gotSrc != src || gotDst != dst || string(user) != "user" {
			t.Fatalf("%x parses as %v, %v, %q, %v", private, gotSrc, gotDst, user, err)
		}
	})
}

func TestIPv6Header(t *testing.T) {
	src, dst := netip.MustParseAddrPort("[2001:db8::1]:258"), netip.MustParseAddrPort("[2001:db8::2]:7")
	const want = "00600102" + "20010db8000000000000000000000001" + "20010db8000000000000000000000002"
	if got := hex.EncodeToString(must.Get(cm.AppendIPHeader(nil, src, dst))); got != want {
		t.Errorf("header is %s, want %s", got, want)
	}
	for _, bad := range []netip.AddrPort{{}, netip.MustParseAddrPort("192.0.2.1:1")} {
		if _, err := cm.AppendIPHeader(nil, bad, dst); !errors.Is(err, cm.ErrIPHeader) {
			t.Errorf("source %v gives %v", bad, err)
		}
	}
}

func TestScenario28BadIPHeader(t *testing.T) {
	for name, private := range map[string][]byte{
		"version 1":    {1, 0x40, 35: 0},
		"IP version 5": {0, 0x50, 35: 0},
		"short":        {0, 0x40, 34: 0},
	} {
		if _, _, _, err := cm.ParseIPHeader(service, private); !errors.Is(err, cm.ErrIPHeader) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestScenario29UserData(t *testing.T) {
	a, b := newNode("A", ib.LinkEthernet), newNode("B", ib.LinkEthernet)
	addr := netip.MustParseAddrPort("192.0.2.1:1")
	connect := func(user string) ([]cm.Effect, error) {
		conn, p := must.Get(a.table.NewConn()), a.reqTo(b, cm.QPParams{QPN: ib.QPN(len(user))})
		p.PrivateData = append(must.Get(cm.AppendIPHeader(nil, addr, addr)), user...)
		return conn.SendREQ(epoch, p, a, nil)
	}
	full := strings.Repeat("x", 56)
	if _, err := connect(full + "x"); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("57 bytes give %v", err)
	}
	for user, want := range map[string]string{full: full, "hello": "hello" + strings.Repeat("\x00", 51)} {
		start := one[cm.Start](t, b.receive(b.pathTo(a, 1).Addr, sent(t, must.Get(connect(user)))))
		if _, _, got, err := cm.ParseIPHeader(service, start.Notify.PrivateData); err != nil || string(got) != want {
			t.Errorf("%q arrives as %q, %v", user, got, err)
		}
	}
}

func TestRoCEDefaults(t *testing.T) {
	for size, want := range map[int]ib.MTU{351: 0, 352: ib.MTU256, 1500: ib.MTU1024, 4191: ib.MTU2048, 65536: ib.MTU4096} {
		if got, ok := cm.RoCEMTU(size); got != want || ok != want.Valid() {
			t.Errorf("RoCEMTU(%d) = %d, %v, want %d", size, got, ok, want)
		}
	}
	for timeout, want := range map[ib.TimeCode]ib.TimeCode{0: 18, 1: 0, 14: 13} {
		if got := cm.PacketLifetime(timeout); got != want {
			t.Errorf("PacketLifetime(%d) = %d, want %d", timeout, got, want)
		}
	}
	for label, want := range map[uint32]uint16{0: 0xc000, 0x641c1: 0xc1d8, 0xfffff: 0xffc0} {
		if got := cm.UDPSourcePort(label); got != want {
			t.Errorf("UDPSourcePort(%#x) = %#x, want %#x", label, got, want)
		}
	}
}
