//go:build interop

package interop

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/mad"
)

// function is one virtual function of a stack's mlx adapter.
type function struct {
	*verbena
	name string
	addr netip.Addr
}

const functionFormat = `
[[device]]
name = "%s"
driver = "mlx"
guid = "0200:0001:%04x:%04x"
options = { wire = "udp" }

[[device.port]]
address = "%v"
`

// functionsBesideLinux starts two functions. The seed has both choose the same comm ids.
func functionsBesideLinux(t *testing.T) (*verbena, []function) {
	v := &verbena{site: site{namespace: tapNamespace(t), link: tapName, roce: tapAddress, tcp: tapAddress}, user: e2etest.NewUser(t)}
	second := netip.MustParseAddr("198.51.100.3")
	v.shell(fmt.Sprintf("ip address add %v/24 dev %s", second, tapName))
	t.Cleanup(func() { v.shell(fmt.Sprintf("ip address delete %v/24 dev %s", second, tapName)) })

	functions, config := []function{{v, "vb0", tapAddress}, {v, "vb1", second}}, "seed = 7\n"
	for _, f := range functions {
		config += fmt.Sprintf(functionFormat, f.name, rand.N(1<<16), rand.N(1<<16), f.addr)
	}
	v.config = v.user.WriteFile("verbena.toml", config, 0o644)
	v.boot()
	return v, functions
}

func (f function) address() netip.Addr { return f.addr }

func (f function) start(argv ...string) *program {
	f.t.Helper()
	p := &program{t: f.t, on: f}
	f.do(func() {
		p.Process = f.user.Start(slices.Concat([]string{e2etest.Verbena(), "run", "--socket", f.stack.Socket, "--device", f.name, "--"}, announced(argv))...)
	})
	return p
}

func (f function) counter(name counterName) uint64 {
	f.t.Helper()
	return f.stack.Counters()[f.name+"/port/1"][string(name)]
}

// mapping returns the function's only one.
func (f function) mapping() (local, wire mad.CommID, state string) {
	f.t.Helper()
	output := f.user.Pass(e2etest.Verbena(), "tables", "--json", "--socket", f.stack.Socket).Stdout
	rows := e2etest.DecodeJSON[map[string]map[string][]map[string]string](f.t, output)[f.name]["id_map"]
	if len(rows) != 1 {
		f.t.Fatalf("%s has the mappings %v", f.name, rows)
	}
	return parseID(f.t, "0x"+rows[0]["local_id"]), parseID(f.t, "0x"+rows[0]["wire_id"]), rows[0]["state"]
}

func parseID(t *testing.T, text string) mad.CommID {
	t.Helper()
	id, err := strconv.ParseUint(text, 0, 32)
	if err != nil {
		t.Fatal(err)
	}
	return mad.CommID(id)
}

// idsOnWire returns the distinct values that tshark finds in a field of what f sent.
func (f function) idsOnWire(field string) (ids []mad.CommID) {
	f.t.Helper()
	filter := fmt.Sprintf("ip.src == %v && %s", f.addr, field)
	for _, text := range strings.Fields(runAsRoot(f.t, "tshark", "-n", "-r", f.capturePath(), "-Y", filter, "-T", "fields", "-e", field)) {
		ids = append(ids, parseID(f.t, text))
	}
	return slices.Compact(ids)
}

func TestFunctionsWithOneCommID(t *testing.T) {
	for name, field := range map[string]string{"connect": "infiniband.cm.req", "accept": "infiniband.cm.rep"} {
		t.Run(name, func(t *testing.T) {
			v, functions := functionsBesideLinux(t)
			peer := newLinux(t)
			// Both servers are held, so that the two handshakes overlap.
			var trials []trial
			var clients []*program
			for _, f := range functions {
				l := link{t: t, server: peer, client: f, near: v}
				if name == "accept" {
					l.server, l.client = f, peer
				}
				s := l.serve(rping(20, unaligned))
				trials = append(trials, s)
				s.serverProgram.pause()
			}
			for i, s := range trials {
				clients = append(clients, s.connect())
				clients[i].Await("the request to arrive", func() bool { return functions[i].counter("mux_mappings")+functions[i].counter("mux_requests") > 0 })
			}
			for _, s := range trials {
				s.serverProgram.resume()
			}
			for i, s := range trials {
				s.finish(clients[i])
			}

			var locals, wires []mad.CommID
			for _, f := range functions {
				local, wire, state := f.mapping()
				if locals, wires = append(locals, local), append(wires, wire); state != "ENDED" || f.counter(rxPayloadBytes) < 20*unaligned {
					t.Errorf("%s received %d bytes, and its mapping is %s", f.name, f.counter(rxPayloadBytes), state)
				}
			}
			if v.stop(); locals[0] != locals[1] || wires[0] == wires[1] {
				t.Errorf("the functions' ids are %v, and on the wire %v", locals, wires)
			}
			for i, f := range functions {
				if seen := f.idsOnWire(field); !slices.Equal(seen, wires[i:i+1]) {
					t.Errorf("the capture has ids %v from %s, want %v", seen, f.name, wires[i])
				}
			}
		})
	}
}

func TestDatagramsBetweenAFunctionAndLinux(t *testing.T) {
	v, functions := functionsBesideLinux(t)
	peer := newLinux(t)
	link{t: t, server: peer, client: functions[0], near: v}.run(udaddy())
	link{t: t, server: peer, client: functions[1], near: v}.run(udaddy())
	link{t: t, server: functions[1], client: peer, near: v}.run(udaddy())
}
