package load

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
)

func numberIn(t *testing.T, text, pattern string) int {
	t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if found == nil {
		t.Fatalf("no %s in %q", pattern, text)
	}
	return must.Get(strconv.Atoi(found[1]))
}

// The program also kills the driver at the limit, and then moves data.
func TestTheDoctorForetellsTheLastContext(t *testing.T) {
	user := e2etest.NewUser(t)
	user.Launcher = []string{"prlimit", "--nofile=1000"}
	foretold := numberIn(t, user.Run("verbena", "doctor").Stdout, `allows about (\d+) open devices`)
	stack := user.StartStack()
	user.Launcher = nil
	if opened := numberIn(t, stack.Pass(crowd(t, "contexts")...).Stdout, `(\d+) EMFILE`); opened < foretold*9/10 || opened > foretold*11/10 {
		t.Errorf("%d devices were opened, and the doctor said %d", opened, foretold)
	}
}

func TestThreadsDoNotGrowWithClients(t *testing.T) {
	const clients = 200
	user := e2etest.NewUser(t)
	user.Env = append(user.Env, "GOMAXPROCS=2")
	stack := user.StartStack()
	stack.Pass("sh", "-c", fmt.Sprintf("for i in $(seq %d); do ibv_asyncwatch >/dev/null 2>&1 & all=\"$all $!\"; done; "+
		"until [ $(verbena ps | grep -c ^client) -ge %[1]d ]; do sleep 0.1; done; kill $all; wait", clients))
	// Go ends no thread, so the count now is the most that there have been.
	for _, pid := range []int{int(stack.Process.PID()), stack.Driver().PID} {
		if threads := must.Get(os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))); len(threads) > 2*(runtime.NumCPU()+8) {
			t.Errorf("process %d has %d threads", pid, len(threads))
		}
	}
}

func TestAFullLogPipeHoldsNothingUp(t *testing.T) {
	user := e2etest.NewUser(t)
	user.Pass("sh", "-ec", `export VERBENA_SOCKET=$PWD/socket
		mkfifo log; exec 9<>log
		verbena up --log-level debug >/dev/null 2>log & up=$!
		verbena wait
		dd if=/dev/zero of=log bs=1 oflag=nonblock 2>/dev/null || true
		verbena kill driver/roce
		verbena ping -n 1
		kill $up; wait $up`)
}

func TestTheNextStackClearsWhatAKilledOneLeft(t *testing.T) {
	user := e2etest.NewUser(t)
	if result := user.Run("verbena", "run", "--", "sh", "-c", "kill -KILL $PPID"); result.Status != -1 {
		t.Fatalf("the stack ended with %+v", result)
	}
	must.Equal(t, "directories", len(must.Get(filepath.Glob(user.Tmp+"/verbena*"))), 1)
	user.Pass("verbena", "run", "--", "true")
	must.Equal(t, "directories", len(must.Get(filepath.Glob(user.Tmp+"/verbena*"))), 0)
}

// packetsIn fails unless a capture can be read to its end.
func packetsIn(t *testing.T, path string) (packets int) {
	t.Helper()
	file := must.Get(os.Open(path))
	defer file.Close()
	for reader := must.Get(pcapgo.NewReader(file)); ; packets++ {
		if _, _, err := reader.ZeroCopyReadPacketData(); errors.Is(err, io.EOF) {
			return packets
		} else if err != nil {
			t.Fatalf("packet %d: %v", packets+1, err)
		}
	}
}

func TestACaptureIsPrivateAndWholeAfterKills(t *testing.T) {
	user := e2etest.NewUser(t)
	path := filepath.Join(user.Home, "old.pcap")
	user.Pass("sh", "-c", "echo before >old.pcap; chmod 666 old.pcap")
	stack := user.StartStack("--pcap", path)
	for range 8 {
		ping := stack.Start("verbena", "ping", "-n", "4", "--size", "1M")
		size := must.Get(os.Stat(path)).Size()
		ping.Await("traffic", func() bool { return ping.Ended() || must.Get(os.Stat(path)).Size() > size+1<<20 })
		must.Succeed(t, syscall.Kill(stack.Driver().PID, syscall.SIGKILL))
		ping.Pass()
	}
	stack.Stop()
	must.Equal(t, "the mode", must.Get(os.Stat(path)).Mode().Perm(), 0o600)
	if packets := packetsIn(t, path); packets < 8*4*256 {
		t.Errorf("it has %d packets", packets)
	}
}

func TestACaptureThatFillsTheDiskFailsTheRun(t *testing.T) {
	user := e2etest.NewUser(t)
	result := user.Run("unshare", "-rm", "sh", "-ec", `mkdir small; mount -t tmpfs -o size=3m none small
		trap 'cp small/x.pcap .' EXIT
		verbena run --pcap small/x.pcap -- verbena ping -n 8 --size 1M`)
	if result.Status == 0 {
		t.Error("the run passed")
	}
	e2etest.AssertMatches(t, result.Stderr, `the capture lacks its last [\d,]+ packets: .*no space left`)
	if packetsIn(t, filepath.Join(user.Home, "x.pcap")) == 0 {
		t.Error("nothing was kept")
	}
}
