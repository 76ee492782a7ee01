package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/abi"
)

func TestDevinfoShowsBothDevicesActive(t *testing.T) {
	output := e2etest.NewUser(t).Pass("verbena", "run", "--", "ibv_devinfo", "-v").Stdout
	devices := strings.Split(output, "hca_id:")[1:]
	if len(devices) != 2 {
		t.Fatalf("%d devices, want 2", len(devices))
	}
	slices.Sort(devices)
	for i, device := range devices {
		e2etest.AssertMatches(t, device, fmt.Sprintf(`^\s+vb%d\n`, i), `state:\s+PORT_ACTIVE`, `link_layer:\s+Ethernet`,
			fmt.Sprintf(`GID\[ +1\]:\s+::ffff:127\.0\.0\.%d, RoCE v2`, i+1))
	}
}

func TestRpingAsTypedInAShell(t *testing.T) {
	const typed = `rping -s -a 127.0.0.2 -C 1000 -V & sleep 1; rping -c -I 127.0.0.1 -a 127.0.0.2 -C 1000 -V; wait`
	user := e2etest.NewUser(t)
	// A bare wait always succeeds, so the counters have to tell.
	result := user.Pass("verbena", "run", "--", "sh", "-c", typed+"; verbena counters --json")
	counters := e2etest.DecodeJSON[e2etest.Counters](t, result.Stdout)
	assertMoved(t, counters, 1000*rpingBytes)
	for path, names := range map[string][]string{"vb0/port/1": {"req", "rtu"}, "vb1/port/1": {"rep"}} {
		for _, name := range names {
			if counters[path]["cm_tx_msgs/"+name] == 0 {
				t.Errorf("%s sent no %s", path, name)
			}
		}
	}
	if strings.Contains(result.Stderr, "mismatch") || strings.Contains(result.Stderr, "verbena") {
		t.Errorf("complaints: %s", result.Stderr)
	}
	assertNothingLeft(t, user, result)
}

func TestPsDuringARunShowsConnectionsAndTheDriver(t *testing.T) {
	user := e2etest.NewUser(t)
	stack := user.StartStack()
	_, client := rping(0).start(t, stack)
	awaitTraffic(stack, client)

	driver := stack.Driver()
	if pid := host.PID(driver.PID); pid == stack.Process.PID() || !slices.Contains(stack.Process.PID().Session(), pid) {
		t.Errorf("driver %d is not a subprocess of the stack", pid)
	}
	e2etest.AssertMatches(t, user.Pass("verbena", "ps", "--socket", stack.Socket).Stdout,
		`(?m)^vb0/cm/\w+ +cm_id +ESTABLISHED `, `(?m)^vb1/cm/\w+ +cm_id +ESTABLISHED `,
		fmt.Sprintf(`(?m)^driver/roce +driver +RUNNING +0 +%d `, driver.PID), `(?m)^client/\d+ +client `)
	if ids := stack.Actors(abi.KindCMID); len(ids) != 2 {
		t.Errorf("cm_id actors: %v, want two", ids)
	}
}

func TestStockPrograms(t *testing.T) {
	const pingpongBytes = 2 * 200 * 4096
	for name, test := range map[string]struct {
		pair
		prints string
	}{
		"rping":              {rping(1000), "DISCONNECT"},
		"ibv_rc_pingpong -c": {verbsPair("ibv_rc_pingpong -g 1 -n 200 -c", pingpongBytes), "200 iters in"},
		"ibv_rc_pingpong -e": {verbsPair("ibv_rc_pingpong -g 1 -n 200 -e", pingpongBytes), "200 iters in"},
		"ibv_uc_pingpong":    {verbsPair("ibv_uc_pingpong -g 1 -n 200 -c", pingpongBytes), "200 iters in"},
		"ibv_ud_pingpong":    {verbsPair("ibv_ud_pingpong -g 1 -n 200 -s 1024 -c", 2*200*1024), "200 iters in"},
		"ucmatose": {
			pair{"ucmatose -b 127.0.0.2 -p PORT -c 4 -C 20 -S 500", "ucmatose -s 127.0.0.2 -p PORT -c 4 -C 20 -S 500", overCM, 2 * 4 * 20 * 500},
			"return status 0",
		},
		"udaddy": {
			pair{"udaddy -b 127.0.0.2 -C 10 -S 500", "udaddy -s 127.0.0.2 -C 10 -S 500", overCMFixed, 2 * 10 * 500},
			"return status 0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			output := test.pass(t, e2etest.NewUser(t).StartStack())
			e2etest.AssertContains(t, output, test.prints)
			// The pingpong programs report bad data and still exit with 0.
			if strings.Contains(output, "invalid data") {
				t.Error("data was corrupted")
			}
		})
	}
}

func TestRdmaServerAndClient(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	output := pair{"rdma_server -s 127.0.0.2 -p PORT", "rdma_client -s 127.0.0.2 -p PORT", overCM, 2 * 16}.pass(t, stack)
	e2etest.AssertContains(t, output, "rdma_server: end 0", "rdma_client: end 0")
	// Neither looks at the status of its completions.
	if failed := stack.Counters().Sum("error_completions"); failed > 0 {
		t.Errorf("%d completions were errors", failed)
	}
}

func TestPerftest(t *testing.T) {
	const iterations = 200
	for program, size := range map[string]uint64{
		"ib_send_bw": 65536, "ib_write_bw": 65536, "ib_read_bw": 65536, "ib_send_lat": 8, "ib_write_lat": 8, "ib_read_lat": 8,
	} {
		command := fmt.Sprintf("%s -F -n %d -s %d", program, iterations, size)
		for name, p := range map[string]pair{
			program: verbsPair(command+" -x 1", iterations*size), program + " -R": perftestOverCM(command, iterations*size),
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel() // Most of a run is a pause in which perftest times the processor.
				e2etest.AssertMatches(t, p.pass(t, e2etest.NewUser(t).StartStack()), fmt.Sprintf(`(?m)^ *%d +%d +\d`, size, iterations))
			})
		}
	}
}

func TestPerftestAtomics(t *testing.T) {
	for _, operation := range []string{"FETCH_AND_ADD", "CMP_AND_SWAP"} {
		t.Run(operation, func(t *testing.T) {
			t.Parallel()
			stack := e2etest.NewUser(t).StartStack()
			// An atomic's operands are headers, so only packets show it.
			e2etest.AssertMatches(t, verbsPair("ib_atomic_bw -F -x 1 -n 200 -A "+operation, 0).pass(t, stack), `(?m)^ *8 +200 +\d`)
			if packets := stack.Counters()["vb1/port/1"]["rx_packets"]; packets < 200 {
				t.Errorf("vb1 received %d packets, want 200", packets)
			}
		})
	}
}

func TestConnectingWithNoServerIsRejected(t *testing.T) {
	result := e2etest.NewUser(t).Run("verbena", "run", "--", "rping", "-c", "-a", "127.0.0.2", "-C", "1")
	if result.Status == 0 {
		t.Error("rping passed")
	}
	e2etest.AssertContains(t, result.Stderr, "RDMA_CM_EVENT_REJECTED")
}
