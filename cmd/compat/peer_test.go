//go:build compat

package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// inPeer runs a shell line as root in the Linux peer, which sees this machine's files.
func inPeer(t *testing.T, line string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "guest", line).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}

// onPeersStack runs a script under `verbena run` there, as an ordinary user.
func onPeersStack(t *testing.T, script string) string {
	t.Helper()
	path := filepath.Join(filepath.Dir(e2etest.Verbena()), filepath.Base(t.Name())+".sh")
	if err := os.WriteFile(path, []byte(script), 0o644); err != nil {
		t.Fatal(err)
	}
	return inPeer(t, fmt.Sprintf("cd /dev/shm && timeout -k 5 240 setpriv --reuid 65534 --regid 65534 --clear-groups "+
		"env HOME=/dev/shm TMPDIR=/dev/shm PATH=%s:$PATH verbena run -- bash -e %s", filepath.Dir(path), path))
}

func TestPeerShowsVerbenasDevicesInPlaceOfItsOwn(t *testing.T) {
	e2etest.AssertMatches(t, inPeer(t, "ibv_devices"), `rxe0`)
	output := onPeersStack(t, "ibv_devices; ls /sys/class/infiniband; ibv_devinfo -d vb1")
	e2etest.AssertMatches(t, output, `(?s)vb0 .*vb0\nvb1\n.*PORT_ACTIVE`)
	if strings.Contains(output, "rxe0") {
		t.Errorf("the kernel's device shows:\n%s", output)
	}
}

// pairsScript runs some of the main programs. The peer's processor is emulated, so they do little.
const pairsScript = `
pair() {
	$2 & server=$!
	until eval "$1" | grep -q .; do kill -0 $server; sleep 0.5; done
	$3
	wait $server
}
tcp='ss -Hltn sport = :20001' cm='verbena ps | grep listen/20001'
pair "$cm" "rping -s -a 127.0.0.2 -p 20001 -C 5 -S 60000 -V" "rping -c -a 127.0.0.2 -p 20001 -C 5 -S 60000 -V"
pair "$tcp" "ibv_srq_pingpong -p 20001 -d vb1 -g 1 -q 2 -n 20 -s 16384 -c" "ibv_srq_pingpong -p 20001 -d vb0 -g 1 -q 2 -n 20 -s 16384 -c 127.0.0.1"
pair "$tcp" "ib_write_bw -p 20001 -d vb1 -x 1 -F -n 10" "ib_write_bw -p 20001 -d vb0 -x 1 -F -n 10 127.0.0.1"
export UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=vb0:1
pair "$tcp" "ucx_perftest -p 20001" "ucx_perftest -p 20001 127.0.0.1 -t tag_bw -s 65536 -n 10 -w 1 -f"
echo COUNTERS; verbena counters --json
`

// Under scope 1 a program can name the stack as its tracer. Under scope 2
// nothing unprivileged may reach it, but for the file that it passes itself.
func TestPeerUnderYama(t *testing.T) {
	for _, scope := range []string{"1", "2"} {
		t.Run("ptrace_scope "+scope, func(t *testing.T) {
			const setting = "/proc/sys/kernel/yama/ptrace_scope"
			e2etest.AssertMatches(t, inPeer(t, "echo "+scope+" >"+setting+"; cat "+setting), "^"+scope+"\n$")
			output, counters, _ := strings.Cut(onPeersStack(t, pairsScript), "COUNTERS\n")
			if found := complaint.FindString(output); found != "" {
				t.Errorf("a program complains of %q:\n%s", found, output)
			}
			const least = 2*5*60000 + 2*20*16384 + 2*10*65536
			if received := e2etest.DecodeJSON[e2etest.Counters](t, counters).Sum("rx_payload_bytes"); received < least {
				t.Errorf("%d bytes were received, want at least %d", received, least)
			}
		})
	}
}
