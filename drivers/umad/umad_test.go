package umad

import (
	"errors"
	"net/netip"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/core/umad"
	"github.com/verbena-rdma/verbena/plugins"
)

func host(last byte) ib.GID { return ib.GIDOf(netip.AddrFrom4([4]byte{192, 0, 2, last})) }

func TestOnlyRoCEv2GIDsAreOfferedEachInItsSlot(t *testing.T) {
	f := newFake(t)
	attr, err := f.Describe(f.spec)
	want := ib.DeviceAttr{GUID: 0x0002c90300000001, AckDelay: ackDelay, Ports: []ib.PortAttr{{
		State: ib.PortActive, LinkLayer: ib.LinkEthernet, MTU: ib.MTU4096, GIDs: []ib.GID{{}, host(1)}, PKeys: []ib.PKey{0xFFFF},
	}}}
	if err != nil || !reflect.DeepEqual(attr, want) {
		t.Errorf("got %+v, %v\nwant %+v", attr, err, want)
	}
	for frame, want := range map[string]ib.MTU{"1500": ib.MTU1024, "4191": ib.MTU2048, "4192": ib.MTU4096} {
		f.set("sys/class/net/eth7/mtu", frame)
		if attr, _ := f.Describe(f.spec); attr.Ports[0].MTU != want {
			t.Errorf("an interface's MTU of %s gives %d", frame, attr.Ports[0].MTU.Bytes())
		}
	}
}

func TestMistakesNameCauseAndRemedy(t *testing.T) {
	const holders = "sys/module/ib_cm/holders/"
	for want, spoil := range map[string]func(*fake){
		`no RDMA device "rxe0"; use one of mlx5_0`: func(f *fake) { f.spec.Name = "rxe0" },
		"rdma link add mlx5_0":                     func(f *fake) { f.remove("sys/class/infiniband") },
		"has no port 2; remove":                    func(f *fake) { f.spec.Ports = append(f.spec.Ports, plugins.PortSpec{}) },
		"has no options":                           func(f *fake) { f.spec.Options = "a = 1" },
		"modprobe ib_umad":                         func(f *fake) { f.remove("sys/class/infiniband_mad") },
		"version 6 of the umad ABI":                func(f *fake) { f.set("sys/class/infiniband_mad/abi_version", "6") },
		"modprobe ib_uverbs":                       func(f *fake) { f.remove("sys/class/infiniband_verbs") },
		"being removed":                            func(f *fake) { f.remove("sys/class/infiniband_verbs/uverbs3") },
		"iWARP":                                    func(f *fake) { f.remove("sys/class/infiniband_mad/umad4") },
		"umad4: permission denied; run as root":    func(f *fake) { f.openErr = syscall.EACCES },
		"umad4 does not exist; in a container":     func(f *fake) { f.openErr = syscall.ENOENT },
		"another program holds the CM class":       func(f *fake) { f.registerErr = syscall.EINVAL },
		"has ib_cm as a module":                    func(f *fake) { f.set(portDir+"cm_rx_msgs/req", "0") },
		"`rmmod rdma_ucm rdma_cm ib_cm`": func(f *fake) {
			f.set(portDir+"cm_rx_msgs/req", "0", holders+"rdma_cm", "", holders+"rdma_ucm", "", "sys/module/rdma_cm/holders/rdma_ucm", "")
		},
		"no RoCE v2 GID for 192.0.2.9; add it to the device's interface, or use 192.0.2.1": func(f *fake) { f.spec.Ports[0].Address = host(9).Addr() },
		"port 1: mtu: 4096 does not fit the device's interface; use 1024": func(f *fake) {
			f.spec.Ports[0].MTU = ib.MTU4096
			f.set("sys/class/net/eth7/mtu", "1500")
		},
		"port 1: lid": func(f *fake) { f.spec.Ports[0].LID = 1 },
	} {
		f := newFake(t)
		spoil(f)
		f.check(f.Start(plugins.Env{Stack: f, Log: zap.NewNop()}))
		_, err := f.Describe(f.spec)
		if err == nil {
			err = f.AddDevice(f.spec)
		}
		if _, ok := errors.AsType[*plugins.SpecError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		f.open.Wait()
	}
}

func TestPortChangesAreFollowed(t *testing.T) {
	f := newFake(t)
	f.start()
	f.set(portDir+"state", "1: DOWN")
	f.expect(ib.EventPortError)
	f.set(portDir+"state", "4: ACTIVE")
	f.expect(ib.EventPortActive)
	f.set(portDir+"pkeys/1", "0x8001")
	f.expect(ib.EventPKeyChange)
	f.set(portDir+"gids/1", noGID)
	f.expect(ib.EventGIDChange)
	if attr, err := f.Describe(f.spec); err != nil || len(attr.Ports[0].GIDs) != 1 || len(attr.Ports[0].PKeys) != 2 {
		t.Errorf("without its address the device is described as %+v, %v", attr, err)
	}
}

func TestRemovalIsReportedOnceWhereverItShowsFirst(t *testing.T) {
	for _, first := range []string{"umad", "uverbs"} {
		f := newFake(t)
		f.start()
		if first == "umad" {
			close(f.incoming)
		} else {
			f.remove("sys/class/infiniband_verbs/uverbs3")
		}
		f.expect(ib.EventDeviceFatal)
		f.check(f.RemoveDevice(f.spec.ID))
		if f.open.Wait(); len(f.events) > 0 {
			t.Errorf("%s: then came %+v", first, <-f.events)
		}
	}
}

func datagramTo(last, mark byte) plugins.Datagram {
	return plugins.Datagram{
		Device: 1, Port: 1, RemoteQP: 1, PKey: ib.DefaultPKey, Route: packet.Route{Source: host(1), Dest: host(last)}, MAD: [256]byte{mark},
	}
}

func TestASilentPeerHoldsUpNobodyElse(t *testing.T) {
	const silent, other = 2, 3
	f := newFake(t)
	stuck, giveUp, written := make(chan struct{}, 2), make(chan struct{}), make(chan byte, 100)
	f.write = func(h umad.Header, data []byte) error {
		if h.GID == host(silent) {
			stuck <- struct{}{}
			<-giveUp
			return syscall.ETIMEDOUT
		}
		written <- data[0]
		return nil
	}
	f.start()
	defer close(giveUp)
	f.SendMAD(datagramTo(silent, 0))
	<-stuck
	for mark := range byte(cap(written)) {
		f.SendMAD(datagramTo(other, mark))
	}
	for mark := range byte(cap(written)) {
		if got := <-written; got != mark {
			t.Fatalf("MAD %d left in place of %d", got, mark)
		}
	}
	f.incoming <- umad.Join(umad.Header{HasGRH: true, GIDIndex: 1, GID: host(other)}, umad.HeaderLen, []byte{7})
	if in := <-f.mads; in.Route.Source != host(other) || in.Route.Dest != host(1) || in.MAD[0] != 7 {
		t.Errorf("got %+v", in)
	}

	for range 2 * maxQueued {
		f.SendMAD(datagramTo(silent, 0))
	}
	if dropped := f.Counters()[0].Values["drops/send_backlog"]; dropped < maxQueued {
		t.Errorf("only %d of the silent peer's MADs were dropped", dropped)
	}
}

func TestADuplicateTIDIsTriedAgain(t *testing.T) {
	f := newFake(t)
	tries, written := 0, make(chan umad.Header)
	f.write = func(h umad.Header, _ []byte) error {
		if tries++; tries < 3 {
			return syscall.EINVAL
		}
		written <- h
		return nil
	}
	f.start()
	f.SendMAD(datagramTo(2, 0))
	if h := <-written; !h.HasGRH || h.GIDIndex != 1 || h.TimeoutMS != 0 {
		t.Errorf("the header is %+v", h)
	}
}

func TestInfiniBandPortsGoByLID(t *testing.T) {
	f := newFake(t)
	f.set(portDir+"link_layer", "InfiniBand", portDir+"lid", "0x11", portDir+"pkeys/1", "0x0005")
	written := make(chan umad.Header)
	f.write = func(h umad.Header, _ []byte) error { written <- h; return nil }
	if attr, err := f.Describe(f.spec); err != nil || attr.Ports[0].LID != 0x11 || attr.Ports[0].Address != ownAddress {
		t.Errorf("got %+v, %v", attr, err)
	}
	f.start()
	f.SendMAD(plugins.Datagram{Device: 1, Port: 1, RemoteQP: 1, PKey: 5, Route: packet.Route{SLID: 0x11, DLID: 0x122, SL: 3}})
	h := <-written
	if h.HasGRH || h.LID != [2]byte{1, 0x22} || h.SL != 3 || h.PKeyIndex != 1 {
		t.Errorf("the header is %+v", h)
	}
	f.incoming <- umad.Join(h, umad.HeaderLen, nil)
	if in := <-f.mads; in.Route != (packet.Route{SLID: 0x122, DLID: 0x11, SL: 3}) || in.PKey != 0x8005 {
		t.Errorf("got %+v", in)
	}
	f.set(portDir+"lid", "0x12")
	f.expect(ib.EventLIDChange)
}
