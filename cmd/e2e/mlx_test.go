package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
)

// startFunctions starts the example's stack, or a changed one. With a seed, both
// functions choose the same comm ids.
func startFunctions(t *testing.T, changes ...string) *e2etest.Stack {
	example, err := os.ReadFile("../../conf/examples/mlx.toml")
	must.Succeed(t, err)
	user := e2etest.NewUser(t)
	return user.StartStack("--seed", "1", "-c", user.WriteFile("mlx.toml", strings.NewReplacer(changes...).Replace(string(example)), 0o644))
}

func onFunction(name string) string { return e2etest.Verbena() + " run --device " + name + " -- " }

func TestStockProgramsBetweenFunctions(t *testing.T) {
	t.Parallel()
	for name, changes := range map[string][]string{
		"the example": nil,
		"one LID and another partition": {
			`driver = "mlx"`, `driver = "mlx"` + "\noptions = { link = \"infiniband\", pkeys = [0x8005] }", "\naddress =", "\nlid = 4\naddress =",
		},
	} {
		t.Run(name, func(t *testing.T) {
			stack := startFunctions(t, changes...)
			// No program is told which device to use.
			for _, p := range []pair{
				{"rping -s -p PORT -V -C 5", "rping -c -a 127.0.0.2 -p PORT -V -C 5", overCM, 5 * rpingBytes},
				{"ucmatose -p PORT -c 4 -C 20 -S 500", "ucmatose -s 127.0.0.2 -p PORT -c 4 -C 20 -S 500", overCM, 2 * 4 * 20 * 500},
				{"udaddy -C 10 -S 500", "udaddy -s 127.0.0.2 -C 10 -S 500", overCMFixed, 2 * 10 * 500},
			} {
				before := stack.Counters()
				p.server, p.client = onFunction("vf1")+p.server, onFunction("vf0")+p.client
				server, client := p.start(t, stack)
				client.Pass()
				server.Pass()
				after := stack.Counters()
				if moved := after.Sum("rx_payload_bytes") - before.Sum("rx_payload_bytes"); moved < p.bytes ||
					after["vf0/port/1"]["mux_rewrites"] == before["vf0/port/1"]["mux_rewrites"] {
					t.Errorf("%s moved %d bytes, and the counters are %v", p.client, moved, after)
				}
			}

			tables := e2etest.DecodeJSON[map[string]map[string][]map[string]string](t, stack.Pass(e2etest.Verbena(), "tables", "--json").Stdout)
			near, far := tables["vf0"]["id_map"], tables["vf1"]["id_map"]
			if !slices.ContainsFunc(far, func(other map[string]string) bool {
				return slices.ContainsFunc(near, func(row map[string]string) bool {
					return row["local_id"] == other["local_id"] && row["wire_id"] == other["peer_id"] && row["wire_id"] != other["wire_id"]
				})
			}) {
				t.Errorf("the id maps are %v and %v", near, far)
			}
			e2etest.AssertMatches(t, stack.Pass(e2etest.Verbena(), "tables").Stdout, `vf0 function\n.*\nmlx0 +1 `, `vf0 id_map\nLOCAL_ID +WIRE_ID .*\n[0-9a-f]{8}  [0-9a-f]{8} .* ENDED `)
		})
	}
}

func TestRunShowsOneDevice(t *testing.T) {
	t.Parallel()
	stack := startFunctions(t)
	const list = "echo $(ls /sys/class/infiniband /dev/infiniband) $(ibv_devices | grep -o 'vf.')"
	script := strings.NewReplacer("LIST", list, "VERBENA", e2etest.Verbena()).Replace(
		"LIST; VERBENA unplug vf1 >&2; LIST; VERBENA replug vf1 >&2; VERBENA run -- ibv_devinfo -l | tail -n +2; ibv_devinfo -d vf0 || echo refused")
	e2etest.AssertMatches(t, stack.Pass(append(strings.Fields(onFunction("vf1")), "sh", "-c", script)...).Stdout,
		`^/dev/infiniband: [^/0]*uverbs1 /sys/class/infiniband: vf1 vf1\n/dev/infiniband: rdma_cm /sys/class/infiniband:\n\s+vf1\s+refused\n$`)

	for name, want := range map[string]string{"vf2": `--device: "vf2" is not one of vf0, vf1`, "": "--device: the name is empty"} {
		result := stack.Start(e2etest.Verbena(), "run", "--device", name, "--", "true").Wait()
		assertStatus(t, result, 125)
		e2etest.AssertContains(t, result.Stderr, want)
	}
}
