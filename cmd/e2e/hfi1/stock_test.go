package hfi1

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/opa"
	"github.com/verbena-rdma/verbena/core/packet"
)

// startExample runs conf/examples/hfi1.toml, with more at its end.
func startExample(user *e2etest.User, more string, flags ...string) *e2etest.Stack {
	example := string(must.Get(os.ReadFile("../../../conf/examples/hfi1.toml")))
	return user.StartStack(append(flags, "-c", user.WriteFile("hfi1.toml", example+more, 0o644))...)
}

// runPair runs a server on hfi1 and its client on hfi0. PORT stands for a free port.
func runPair(t *testing.T, stack *e2etest.Stack, server, client string, overCM bool) {
	t.Helper()
	port := e2etest.FreePort(t)
	argv := func(line string) []string { return strings.Fields(strings.ReplaceAll(line, "PORT", port.String())) }
	running := stack.Start(argv(server)...)
	if overCM {
		stack.AwaitListener(running, port)
	} else {
		running.AwaitTCP(port)
	}
	stack.Pass(argv(client)...)
	running.Pass()
}

func runPerftest(t *testing.T, stack *e2etest.Stack, command string) {
	t.Helper()
	runPair(t, stack, command+" -F -p PORT -d hfi1", command+" -F -p PORT -d hfi0 127.0.0.2", strings.Contains(command, " -R"))
}

func TestStockPrograms(t *testing.T) {
	stack := startExample(e2etest.NewUser(t), "")
	segments := func(kind string) uint64 { return stack.Counters()["hfi0/port/1"]["tid_"+kind+"_segments"] }

	info := stack.Pass("ibv_devinfo", "-v", "-d", "hfi1").Stdout
	for _, pattern := range []string{`link_layer:\s+InfiniBand`, `port_lid:\s+2\n`, `active_mtu:\s+4096`, `AUTO_PATH_MIG`} {
		if !regexp.MustCompile(pattern).MatchString(info) {
			t.Errorf("no match for %q in:\n%s", pattern, info)
		}
	}

	const rping = " -a 127.0.0.2 -p PORT -V -C 20 -S 60000"
	runPair(t, stack, "rping -s"+rping, "rping -c -I 127.0.0.1"+rping, true)
	for _, program := range []string{"ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong"} {
		runPair(t, stack, program+" -c -n 20 -p PORT -d hfi1", program+" -c -n 20 -p PORT -d hfi0 127.0.0.2", false)
	}
	if moved := stack.Counters().Sum("rx_payload_bytes"); moved < 20*2*60000 || segments("read")+segments("write") > 0 {
		t.Errorf("%d bytes have moved, and some by TID RDMA", moved)
	}

	// What leaves before the two ends have negotiated goes as plain RC. That is
	// at most the wire's window of 32 MiB before the request, and as much behind it.
	const iterations, early = 200, 70
	for _, kind := range []string{"write", "read"} {
		for _, cm := range []string{"", " -R"} {
			before := segments(kind)
			runPerftest(t, stack, fmt.Sprintf("ib_%s_bw -s 1048576 -n %d%s", kind, iterations, cm))
			if moved := (segments(kind) - before) / 4; moved < iterations-early || moved > iterations {
				t.Errorf("ib_%s_bw%s moved %d of %d MiB by TID RDMA", kind, cm, moved, iterations)
			}
		}
	}
}

func TestTraceAndCapture(t *testing.T) {
	user := e2etest.NewUser(t)
	path := filepath.Join(user.Tmp, "tid.pcap")
	stack := startExample(user, "\n[log]\nlevel = \"debug\"\n", "--pcap", path)
	runPerftest(t, stack, "ib_write_bw -s 262144 -n 5 -t 1")
	runPerftest(t, stack, "ib_read_bw -s 262144 -n 5 -t 1")
	counters := stack.Counters()["hfi0/port/1"]
	log := stack.Stop().Stderr

	const ipAndUDP = 28
	captured, records := map[packet.Opcode]uint64{}, must.Get(pcapgo.NewReader(bytes.NewReader(must.Get(os.ReadFile(path)))))
	for frame, _, err := records.ReadPacketData(); !errors.Is(err, io.EOF); frame, _, err = records.ReadPacketData() {
		var b packet.Burst
		must.Do(opa.Decode(must.Get(frame, err)[ipAndUDP:], &b))
		if line, isTID := opa.Trace(frame[ipAndUDP:]); isTID {
			captured[b.VendorOpcode]++
			if want := fmt.Sprintf("[hfi%d] tx %s", b.SLID-1, line); !strings.Contains(log, want) {
				t.Fatalf("the log lacks %s", want)
			}
		}
	}
	writes, reads := counters["tid_write_segments"], counters["tid_read_segments"]
	if writes == 0 || reads == 0 || captured[packet.TIDWriteDataLast] < writes || captured[packet.TIDWriteData] < 63*writes ||
		captured[packet.TIDReadResponse] < 64*reads {
		t.Errorf("%d and %d segments were counted, and the capture has %v", writes, reads, captured)
	}
}
