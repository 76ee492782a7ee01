package rdma_test

import (
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/must"
)

func (r *rig) confined(device string) *rig {
	other := &rig{Session: must.Get(r.Confine(r.ctx, device)), t: r.t, ctx: r.ctx}
	r.t.Cleanup(func() { other.Close() })
	return other
}

func TestAConfinedSessionSeesOneDevice(t *testing.T) {
	r := newRig(t)
	guest := r.confined("vb1")
	if names := must.Get(guest.join().Devices(r.ctx)); !slices.Equal(names, []string{"vb1"}) {
		t.Errorf("it sees %v", names)
	}
	wantError(t, "opening the other", must.ErrorOf(guest.Device(r.ctx, "vb0")), rdma.ErrNoDevice)
	wantError(t, "listening on the other", must.ErrorOf(guest.NewListener(r.ctx, netip.AddrPortFrom(addr0, 0))), syscall.EADDRNOTAVAIL)
	wantError(t, "connecting from the other", must.ErrorOf(guest.Resolve(r.ctx, addr0, netip.AddrPortFrom(addr1, 1))), syscall.EADDRNOTAVAIL)
	// The stack would otherwise choose vb0 for the second.
	for _, to := range []netip.Addr{addr0, addr1, netip.IPv4Unspecified()} {
		if from := must.Get(guest.Resolve(r.ctx, netip.Addr{}, netip.AddrPortFrom(to, 1))).LocalAddr().Addr(); from != addr1 {
			t.Errorf("it reaches %v from %v", to, from)
		}
	}
	for _, name := range []string{"", "vb2"} {
		wantError(t, "confining to "+name, must.ErrorOf(r.Confine(r.ctx, name)), rdma.ErrNoDevice)
	}
}

func TestEachConfinedSessionHasItsOwnWildcard(t *testing.T) {
	r := newRig(t)
	everywhere := netip.AddrPortFrom(netip.IPv4Unspecified(), 7471)
	first := must.Get(r.confined("vb0").NewListener(r.ctx, everywhere))
	refused := func() {
		t.Helper()
		wantError(t, "a request to the other device", r.dial(netip.AddrPortFrom(addr1, 7471)).Connect(r.ctx, rdma.Params{}), rdma.ErrRejected)
	}
	refused()
	must.Get(r.Kill(r.ctx, "vb1"))
	refused()

	second := must.Get(r.confined("vb1").NewListener(r.ctx, everywhere))
	wantError(t, "the same device again", must.ErrorOf(r.confined("vb1").NewListener(r.ctx, everywhere)), syscall.EADDRNOTAVAIL)
	wantError(t, "every device", must.ErrorOf(r.NewListener(r.ctx, everywhere)), syscall.EADDRNOTAVAIL)
	// A wildcard outlives its device, and serves the next life.
	must.Get(r.Kill(r.ctx, "vb1"))
	for addr, l := range map[netip.Addr]*rdma.Listener{addr0: first, addr1: second} {
		client := r.join().dial(netip.AddrPortFrom(addr, 7471))
		connected := background(func() error { return client.Connect(r.ctx, rdma.Params{}) })
		request := must.Get(l.Next(r.ctx))
		must.Do(request.Reject(nil))
		if wantError(t, "the request", connected(), rdma.ErrRejected); request.LocalAddr().Addr() != addr {
			t.Errorf("the listener of %v got a request for %v", addr, request.LocalAddr())
		}
	}
}
