package mlx

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/mux"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/conformance"
)

func TestMain(m *testing.M) {
	plugins.Register("mlx", New)
	os.Exit(m.Run())
}

// Package builtin checks the driver with no options.
func TestConformance(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	for _, link := range []string{"udp", "infiniband"} {
		t.Run(link, func(t *testing.T) {
			conformance.Test(t, conformance.Subject{Name: "mlx", Options: plugins.Options(links[link])})
		})
	}
}

func TestTheMapIsListedAndCounted(t *testing.T) {
	onEveryLink(t, func(b *bench, link string) {
		pf, vf := b.add(0, link+"physical = true"), b.add(1, link+"max_mappings = 7")
		active, passive := b.connect(vf, pf, 5)
		b.send(pf, vf, pf.req(vf, 6))
		request := next[*mad.REQ](b, vf).LocalID

		peer := pf.Ports[0].Address.String()
		for table, want := range map[string][]string{
			"function": {"mlx0", "1", "7", "511"},
			"id_map":   {"00000005", active.String(), passive.String(), peer, "16", "ESTABLISHED", "-"},
			"requests": {pf.GUID.String(), request.String(), peer, "REQ_RCVD"},
		} {
			if rows := b.rows(vf, table); len(rows) != 1 || !reflect.DeepEqual(rows[0][:len(want)], want) {
				b.Errorf("%s is %q, want %q", table, rows, want)
			}
		}
		for counter, want := range map[string]uint64{"mux_mappings": 1, "mux_requests": 1, "mux_rewrites": 3} {
			b.await(vf, counter, want)
		}
	})
}

func TestTheMapSurvivesACrash(t *testing.T) {
	onEveryLink(t, func(b *bench, link string) {
		a, c, gone := b.add(0, link), b.add(1, link), b.add(2, link)
		elsewhere := b.add(3, link+`adapter = "other"`)
		active, passive := b.connect(a, c, 5)
		b.connect(gone, elsewhere, 5)
		_, last := b.connect(gone, c, 6)
		before := b.rows(c, "id_map")

		// The other two devices are removed while there is no process.
		b.crash(c, a)
		if after := b.rows(c, "id_map"); !reflect.DeepEqual(after, before) {
			b.Errorf("the map was %q and is %q", before, after)
		}
		b.await(c, "mux_mappings", 2)
		b.send(a, c, dreq(5, passive))
		if got := next[*mad.DREQ](b, c); got.LocalID != active || got.RemoteID != 5 {
			b.Errorf("the DREQ is %+v", got)
		}
		if id, _ := b.connect(a, c, 7); id != last+1 {
			b.Errorf("after wire id %v came %v", last, id)
		}
		for _, d := range []*device{gone, elsewhere} {
			if rows := b.rows(b.plug(d.DeviceSpec), "id_map"); len(rows) > 0 {
				b.Errorf("%s left %q", d.Name, rows)
			}
		}
	})
}

func TestAnUnpluggedFunctionsDREQsAreAnswered(t *testing.T) {
	onEveryLink(t, func(b *bench, link string) {
		stays, goes := b.add(0, link), b.add(1, link)
		_, first := b.connect(stays, goes, 5)
		_, second := b.connect(stays, goes, 6)
		number := b.rows(goes, "function")[0][1]
		disconnect := func(id, remote mad.CommID) {
			b.send(stays, goes, dreq(id, remote))
			if drep := next[*mad.DREP](b, stays); drep.LocalID != remote || drep.RemoteID != id {
				b.Errorf("the DREP is %+v", drep)
			}
		}

		must.Do(b.RemoveDevice(goes.ID))
		disconnect(5, first)
		b.send(stays, goes, stays.req(goes, 7))
		b.await(stays, "drops/mux_function_down", 1)

		b.add(2, link)
		goes = b.add(1, link)
		disconnect(6, second)
		b.await(goes, "mux_answered_dreqs", 1)
		b.await(goes, "mux_mappings", 0)
		if again := b.rows(goes, "function")[0][1]; again != number {
			b.Errorf("function %s came back as %s", number, again)
		}
		b.connect(goes, stays, 8)
	})
}

func TestEachPortHasItsShareOfTheMap(t *testing.T) {
	onEveryLink(t, func(b *bench, link string) {
		spec, single := b.spec(0, link), b.add(1, link)
		spec.Ports = append(spec.Ports, b.spec(2, link).Ports...)
		first := b.plug(spec)
		second := &device{DeviceSpec: spec, num: 2, port: must.Get(b.Describe(spec)).Ports[1]}
		b.connect(first, single, 5)
		b.connect(single, second, 6)
		_, last := b.connect(single, second, 7)
		b.crash(first, single)
		b.await(first, "mux_mappings", 1)
		b.await(second, "mux_mappings", 2)

		must.Do(b.RemoveDevice(spec.ID))
		b.send(single, second, dreq(7, last))
		next[*mad.DREP](b, single)
	})
}

func TestTheLastFunctionReleasesEveryAddress(t *testing.T) {
	b := newBench(t, 0)
	descriptors := func() int { return len(must.Get(os.ReadDir("/proc/self/fd"))) }
	bind := func(address netip.Addr) (*net.UDPConn, error) {
		return net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, packet.UDPPort)))
	}
	taken := b.spec(2, links["udp"])
	taker := must.Get(bind(taken.Ports[0].Address))
	defer taker.Close()
	before := descriptors()
	if err := b.AddDevice(taken); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("on a port that is taken: %v", err)
	}
	devices := []*device{b.add(0, links["udp"]), b.add(1, links["udp"])}
	b.connect(devices[0], devices[1], 5)
	for _, d := range devices {
		must.Do(b.RemoveDevice(d.ID))
	}
	for _, d := range devices {
		must.Get(bind(d.Ports[0].Address)).Close()
	}
	if after := descriptors(); after != before {
		t.Errorf("%d descriptors were open, and %d are", before, after)
	}
}

func TestEndedMappingsGoWithoutAnyTraffic(t *testing.T) {
	b := newBench(t, 0.01)
	a, c := b.add(0, ""), b.add(1, "")
	b.send(a, c, &mad.SIDRREQ{RequestID: 5})
	b.send(c, a, &mad.SIDRREP{RequestID: next[*mad.SIDRREQ](b, c).RequestID})
	next[*mad.SIDRREP](b, a)
	b.crash(a, c)
	b.await(a, "mux_mappings", 0)
	b.await(a, "mux_abandoned", 0)
}

func TestAFloodedQueueLeavesRoomForNeighbours(t *testing.T) {
	b := newBench(t, 0)
	source, flooded, quiet := b.add(0, ""), b.add(1, "max_queued_mads = 4"), b.add(2, "")
	b.busy.Store(true)
	for id := range mad.CommID(100) {
		b.send(source, flooded, source.req(flooded, 1+id))
	}
	b.send(source, quiet, source.req(quiet, 200))
	b.await(flooded, "drops/mux_queue_cap", 96)
	b.await(flooded, "drops/mad_backlog", 0)
	b.busy.Store(false)
	for _, at := range []*device{flooded, quiet, flooded, flooded, flooded} {
		next[*mad.REQ](b, at)
	}
}

func TestASharedLIDNeedsAGRHForData(t *testing.T) {
	a, c := &port{function: &function{}, num: 1}, &port{function: &function{}, num: 1}
	for i, p := range []*port{a, c} {
		p.own, p.function.profile.Ports = new(adapter.Port), []ib.PortAttr{{GIDs: []ib.GID{{byte(1 + i)}}}}
	}
	gone := &port{function: c.function, num: 1}
	for name, test := range map[string]struct {
		holders []*port
		dest    ib.GID
		qp      ib.QPN
		want    *port
	}{
		"alone":               {[]*port{a}, ib.GID{}, 16, a},
		"alone, another GID":  {[]*port{a}, ib.GID{2}, 16, nil},
		"the other has gone":  {[]*port{gone, a}, ib.GID{}, 16, a},
		"shared":              {[]*port{a, c}, ib.GID{}, 16, nil},
		"shared, with a GRH":  {[]*port{a, c}, ib.GID{2}, 16, c},
		"a MAD":               {[]*port{a, c}, ib.GID{}, 1, c},
		"a MAD, unknown GID":  {[]*port{a, c}, ib.GID{3}, 1, a},
		"a MAD, unknown LID":  {nil, ib.GID{}, 1, nil},
		"a MAD, all are gone": {[]*port{gone}, ib.GID{}, 1, gone},
	} {
		if got := choose(test.holders, &packet.Burst{Route: packet.Route{Dest: test.dest}, DestQP: test.qp}); got != test.want {
			t.Errorf("%s: the wrong port was chosen", name)
		}
	}
}

func wantMistake(t *testing.T, err error, want string) {
	t.Helper()
	if _, ok := errors.AsType[*plugins.SpecError](err); !ok || !strings.HasPrefix(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestMistakesInOneFunction(t *testing.T) {
	b := newBench(t, 0)
	for options, want := range map[string]string{
		`link = "opa"`:                     `options.link: there is no link "opa"`,
		links["udp"] + links["infiniband"]: "options.wire: the UDP wire carries only RoCEv2",
		`adapter = ""`:                     "options.adapter: the name has 0 bytes",
		"max_mappings = 0":                 "options.max_mappings: 0 is out of range",
		"max_queued_mads = 99999":          "options.max_queued_mads: 99999 is out of range",
		"pkeys = []":                       "options.pkeys: there are 0 P_Keys",
		"pkeys = [0x8000]":                 "options.pkeys: 0x8000 is not a P_Key",
		"pkeys = [0x10001]":                "options.pkeys: 0x10001 is not a P_Key",
		"pkeys = [1, 1]":                   "options.pkeys: 0x0001 is there twice",
		`pkeys = "all"`:                    "options.pkeys: this string is not a valid value",
		"vlan = 3":                         "options.vlan: unknown key",
	} {
		_, err := b.Describe(b.spec(0, options))
		wantMistake(t, err, want)
	}
	for want, change := range map[string]func(*plugins.DeviceSpec){
		"port 1: lid: an Ethernet port has no LID": func(s *plugins.DeviceSpec) { s.Ports[0].LID = 1 },
		"port: the function has 3 ports":           func(s *plugins.DeviceSpec) { s.Ports = make([]plugins.PortSpec, 3) },
		"peer: this driver's InfiniBand ports":     func(s *plugins.DeviceSpec) { s.Peers = make([]ib.Peer, 1) },
	} {
		spec := b.spec(0, "")
		change(&spec)
		_, err := b.Describe(spec)
		wantMistake(t, err, want)
	}
}

func TestMistakesBetweenFunctions(t *testing.T) {
	b := newBench(t, 0)
	pf, vf := b.add(0, "physical = true"), b.add(1, "")
	onSubnet := b.add(2, links["infiniband"]+`adapter = "ib"`)
	twin, sameLID := b.spec(3, ""), b.spec(3, links["infiniband"]+`adapter = "ib2"`)
	twin.GUID, sameLID.Ports[0].LID = vf.GUID, onSubnet.port.LID
	for want, spec := range map[string]plugins.DeviceSpec{
		`options.physical: "vf0" is the physical function of adapter "mlx0"`:        b.spec(3, "physical = true"),
		`options.wire: the other functions of adapter "mlx0" are on the local wire`: b.spec(3, links["udp"]),
		`options.link: the other functions of adapter "mlx0" are on Ethernet`:       b.spec(3, links["infiniband"]),
		`guid: "vf1" has`: twin,
		fmt.Sprintf(`port 1: lid: LID %d belongs to port 1 of "vf2"`, onSubnet.port.LID): sameLID,
	} {
		wantMistake(t, b.AddDevice(spec), want)
	}
	b.connect(pf, vf, 5)

	for host := range byte(7) {
		b.add(10+host, fmt.Sprint("max_mappings = ", mostMappings))
	}
	wantMistake(t, b.AddDevice(b.spec(20, fmt.Sprint("max_mappings = ", mostMappings))), "options.max_mappings: the caps of all functions")
	for host := range byte(mux.MaxFunctions - 9) {
		b.add(30+host, "max_mappings = 1")
	}
	wantMistake(t, b.AddDevice(b.spec(200, "max_mappings = 1")), `options.adapter: adapter "mlx0" has its 127 virtual functions`)
}
