package hfi1_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/drivers/hfi1"
	"github.com/verbena-rdma/verbena/plugins"
)

var addr = netip.MustParseAddr

func TestPortsHaveLIDs(t *testing.T) {
	attr, err := hfi1.New().Describe(plugins.DeviceSpec{Ports: []plugins.PortSpec{
		{Address: addr("10.0.0.1"), LID: 9}, {Address: addr("10.0.129.2")}, {Address: addr("10.1.0.0")},
	}})
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []ib.LID{9, 0x102, 0x8000} {
		if port := attr.Ports[i]; port.LID != want || port.LinkLayer != ib.LinkInfiniBand {
			t.Errorf("port %d is %+v, and should have LID %#x", i+1, port, want)
		}
	}
}

func TestMistakesNameTheirKey(t *testing.T) {
	const udp = `wire = "udp"`
	own, peer := plugins.PortSpec{Address: addr("127.0.0.1")}, ib.Peer{Address: addr("127.0.0.2"), LID: 2}
	type spec = plugins.DeviceSpec
	for want, s := range map[string]spec{
		"options.array_entries: 100 is not allowed; use a multiple of 8 from 64 to 2048":           {Options: "array_entries = 100"},
		"options.array_entries: 56 is not allowed; use a multiple of 8 from 64 to 2048":            {Options: "array_entries = 56"},
		"options.flows: 33 is not allowed; use 1 to 32":                                            {Options: "flows = 33"},
		"options.contexts: 0 is not allowed; use 1 to 160":                                         {Options: "contexts = 0"},
		"options.max_len: 524288 is not allowed; use a multiple of 4096 from 4096 to 262144":       {Options: "max_len = 524288"},
		"options.max_read: 0 is not allowed; use 1 to 7":                                           {Options: "max_read = 0"},
		"options.max_write: 8 is not allowed; use 1 to 7":                                          {Options: "max_write = 8"},
		"options.jkey: 64 is not allowed; use 32 to 63":                                            {Options: "jkey = 64"},
		"options.contiguous_pages: 3 is not allowed; use a power of two":                           {Options: "contiguous_pages = 3"},
		"port 2: lid: 1 is also the LID of 127.0.0.1; give each port its own":                      {Ports: []plugins.PortSpec{{Address: addr("127.1.0.1")}}},
		"peer 2: lid: 2 is also the LID of 127.0.0.2; give each port its own":                      {Options: udp, Peers: []ib.Peer{peer, {Address: addr("127.0.0.3"), LID: 2}}},
		`peer 1: the local wire reaches only this stack; add wire = "udp" to the device's options`: {Peers: []ib.Peer{peer}},
	} {
		s.Ports = append([]plugins.PortSpec{own}, s.Ports...)
		_, err := hfi1.New().Describe(s)
		if mistake, ok := errors.AsType[*plugins.SpecError](err); !ok || mistake.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
