//go:build compat

package compat

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// verbsTrial is for a program that takes a device and meets its peer over TCP.
func verbsTrial(name, command string, bytes uint64, want string) trial {
	return trial{
		name: name, server: command + " -p PORT -d vb1", client: command + " -p PORT -d vb0 SERVER", ready: onTCP, bytes: bytes, want: want,
	}
}

func pingpong(kind, flags string) trial {
	return verbsTrial("ibv_"+kind+"_pingpong", fmt.Sprintf("ibv_%s_pingpong -g 1 -n 200 -s 1024 -c %s", kind, flags), 2*200*1024, `200 iters in`)
}

var (
	rping = trial{
		name: "rping", server: "rping -s -a SERVER -p PORT -C 50 -S 4096 -V", client: "rping -c -a SERVER -p PORT -C 50 -S 4096 -V",
		ready: onCM, bytes: 2 * 50 * 4096,
	}
	rstream = trial{
		name: "rstream", server: "rstream -b SERVER -p PORT -S 4096 -C 10 -I 20 -T v", client: "rstream -s SERVER -p PORT -S 4096 -C 10 -I 20 -T v",
		ready: onCM, bytes: 2 * 10 * 20 * 4096, want: `custom +4k +10 +20`,
	}
	// The receiver exits only once it has had every message.
	mckey = trial{
		name: "mckey", server: "stdbuf -oL mckey -m 239.1.1.1 -b SERVER -C 10 -S 256", client: "mckey -m 239.1.1.1 -b CLIENT -C 10 -S 256 -s",
		ready: printing("joined dgid"), bytes: 10 * 256, want: `return status 0`,
	}
	cmtime = trial{
		name: "cmtime", server: "cmtime -b SERVER -p PORT -c 50", client: "cmtime -s SERVER -p PORT -c 50",
		ready: onCM, endless: true, connections: 50, want: `(?i)disconnect +: `,
	}
)

func TestRDMACoreTools(t *testing.T) {
	unbound := mckey
	unbound.name, unbound.client = "mckey with no address", strings.Replace(mckey.client, "-b CLIENT", "", 1)
	events := pingpong("srq", "-q 8 -e")
	events.name += " with events"
	runAll(t, plain, pingpong("srq", "-q 8"), events, rstream, mckey, unbound, cmtime)
}

// perftest's verbs, and the services that have each.
var services = map[string][]string{"send": {"RC", "UC", "UD"}, "write": {"RC", "UC"}, "read": {"RC"}, "atomic": {"RC"}}

func perftest(program, flags string) trial {
	const iterations = 200
	size, command := uint64(8), fmt.Sprintf("%s -F -n %d %s", program, iterations, flags)
	if !strings.Contains(program, "atomic") {
		size, command = 1024, command+" -s 1024"
	}
	tr := verbsTrial(program+" "+flags, command, iterations*size, fmt.Sprintf(`(?m)^ +%d +[1-9]\d*00 +\d`, size))
	if strings.Contains(flags, "-R") {
		tr.ready = onCM
	} else if !strings.Contains(flags, "-x") {
		tr.server, tr.client = tr.server+" -x 1", tr.client+" -x 1"
	}
	if size == 8 {
		tr.bytes, tr.packets = 0, iterations // An atomic's values are in its headers.
	}
	return tr
}

func TestPerftest(t *testing.T) {
	for _, verb := range []string{"send", "write", "read", "atomic"} {
		for _, program := range []string{"ib_" + verb + "_bw", "ib_" + verb + "_lat"} {
			for _, service := range services[verb] {
				runAll(t, plain, perftest(program, "-c "+service))
			}
			runAll(t, plain, perftest(program, "-R"))
		}
	}
	runAll(t, plain, perftest("ib_send_bw", "--use-srq -q 4"), perftest("ib_send_lat", "--use-srq -c UD"), perftest("ib_send_lat", "-e"),
		perftest("ib_write_bw", "-b -l 10 -Q 10"), perftest("ib_atomic_bw", "-A CMP_AND_SWAP"))
	// Its groups are IPv6 ones, so they need the link-local GID.
	runAll(t, plain, perftest("ib_send_bw", "-c UD -g -x 0"), perftest("ib_send_lat", "-c UD -g -x 0"))
}

// ucx leaves the memory hooks and the check of each datagram's GID as they are.
func ucx(test string, size uint64) trial {
	const common = "env UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=%s:1 ucx_perftest -p PORT"
	return trial{
		name: fmt.Sprintf("ucx_perftest %s %d", test, size), server: fmt.Sprintf(common, "vb1"),
		client: fmt.Sprintf(common+" SERVER -t %s -s %d -n 100 -w 10 -f", "vb0", test, size),
		ready:  onTCP, bytes: 100 * size, want: `(?m)^ +100 +\d`,
	}
}

func TestUCX(t *testing.T) {
	for _, test := range []string{"tag_lat", "tag_bw", "ucp_put_lat", "ucp_put_bw", "ucp_get"} {
		runAll(t, plain, ucx(test, 64), ucx(test, 256<<10))
	}
	runAll(t, plain, ucx("ucp_am_lat", 4096), ucx("stream_bw", 4096), ucx("ucp_fadd", 8))
}

// mpi is an implementation: its compiler, and how it starts ranks that use UCX's verbs.
type mpi struct{ compiler, launcher string }

var (
	openMPI = mpi{"mpicc.openmpi", "mpirun.openmpi --oversubscribe --mca pml ucx --mca osc ucx --mca btl self -x UCX_TLS"}
	mpich   = mpi{"mpicc.mpich", "mpirun.mpich -launcher fork -hosts localhost -genv MPIR_CVAR_NOLOCAL 1"}
)

func (m mpi) run(t *testing.T, where setting, ranks int) {
	const least = 4 << 20
	_, stack := where.start(t)
	program := e2etest.Compile(t, m.compiler, "testdata/ranks.c")
	output := stack.Pass(strings.Fields(fmt.Sprintf("env UCX_TLS=rc_verbs,ud_verbs %s -np %d %s", m.launcher, ranks, program))...).Stdout
	for rank := range ranks {
		e2etest.AssertMatches(t, output, fmt.Sprintf("rank %d of %d is right", rank, ranks))
	}
	assertCarried(t, stack, uint64(ranks)*least)
}

func TestOpenMPI(t *testing.T) { openMPI.run(t, plain, 4) }

func TestOpenMPIOnManyRanks(t *testing.T) {
	for _, where := range []setting{plain, overUDP} {
		t.Run(where.wire, func(t *testing.T) { openMPI.run(t, where, 32) })
	}
}

func TestMPICH(t *testing.T) { mpich.run(t, plain, 4) }

// libfabric checks the data of every message.
func libfabric(endpoint, domain string, size uint64) trial {
	common := fmt.Sprintf("fi_pingpong -p verbs -e %s -c -I 20 -S %d -d ", endpoint, size)
	return trial{
		name: fmt.Sprintf("fi_pingpong %s %d", endpoint, size), server: common + "vb1" + domain + " -B PORT", client: common + "vb0" + domain + " -P PORT SERVER",
		ready: onTCP, bytes: 2 * 20 * size, want: `20 +=20 `,
	}
}

func TestLibfabric(t *testing.T) {
	runAll(t, plain, libfabric("msg", "", 64), libfabric("msg", "", 1<<20), libfabric("rdm", "", 4096), libfabric("rdm", "", 1<<20),
		libfabric("dgram", "-dgram", 512))
}

func fio(verb string) trial {
	const common = "fio --thread --ioengine=rdma --bs=4k --size=400k --port=PORT"
	tr := trial{
		name: "fio " + verb, server: common + " --name=server --rw=read", client: common + " --name=client --rw=write --hostname=SERVER --verb=" + verb,
		ready: onCM, bytes: 400 << 10, want: `err= 0.*(?s:.*)io=400KiB`,
	}
	// A send that finds no receive ends the run, so there is one for each.
	if verb == "send" {
		tr.server += " --iodepth=128"
	}
	return tr
}

func TestFio(t *testing.T) { runAll(t, plain, fio("write"), fio("read"), fio("send")) }

func qperf(test string) trial {
	tr := trial{
		name: "qperf " + test, server: "qperf -lp PORT", client: "qperf SERVER -lp PORT -cm1 -t 1 ",
		ready: onTCP, endless: true, want: `(?m)^ +(bw|latency|msg_rate) += +[1-9]`,
	}
	if strings.Contains(test, "swap") || strings.Contains(test, "fetch") {
		tr.client, tr.packets = tr.client+test, 10
	} else {
		tr.client, tr.bytes = tr.client+"-m 4096 "+test, 10*4096
	}
	return tr
}

func TestQperf(t *testing.T) {
	for test := range strings.FieldsSeq(`rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw rc_rdma_write_lat
		rc_rdma_write_poll_lat rc_compare_swap_mr rc_fetch_add_mr ver_rc_compare_swap ver_rc_fetch_add`) {
		runAll(t, plain, qperf(test))
	}
}

func runMainPrograms(t *testing.T, where setting) {
	runAll(t, where, pingpong("rc", ""), pingpong("ud", ""), pingpong("srq", "-q 8"), rping, rstream, mckey,
		perftest("ib_write_bw", "-R"), perftest("ib_read_lat", "-c RC"), perftest("ib_atomic_bw", "-c RC"),
		ucx("tag_bw", 256<<10), ucx("ucp_put_bw", 4096), ucx("ucp_get", 4096), libfabric("msg", "", 64<<10), fio("write"), qperf("rc_bw"))
	t.Run("Open MPI", func(t *testing.T) { openMPI.run(t, where, 4) })
}

func TestWithoutProcessVM(t *testing.T) {
	runMainPrograms(t, confined)
	t.Run("rdma-core's tests", func(t *testing.T) { runSuite(t, confined) })
}

func TestOverUDP(t *testing.T) { runMainPrograms(t, overUDP) }

func TestUnderTheSanitizer(t *testing.T) { runMainPrograms(t, sanitized) }

func TestPinned(t *testing.T) { runMainPrograms(t, pinned) }

func TestWithRDMACore65(t *testing.T) {
	_, stack := newer.start(t)
	for _, program := range []string{"rping", "ib_write_bw", "fio"} {
		loaded := stack.Pass("sh", "-c", `realpath $(ldd "$(command -v $0)" | grep -o '/[^ ]*libibverbs[^ ]*')`, program).Stdout
		if !strings.HasPrefix(loaded, os.Getenv(newerEnv)) || !strings.Contains(loaded, ".65.") {
			t.Fatalf("%s loads %s", program, loaded)
		}
	}
	runMainPrograms(t, newer)
}

// The preload library reaches into the provider's structures, which these cases depend on.
func TestOptionalVerbsWithRDMACore65(t *testing.T) {
	user := e2etest.NewUser(t)
	newer.prepare(t, user)
	stack := user.StartStack()
	for _, name := range []string{"testdata/shared", "testdata/windows", "testdata/multicast", "testdata/extended", "testdata/ondemand", "dropin/testdata/processes"} {
		stack.PassCases(t, e2etest.CompileC(t, "../e2e/"+name+".c"))
	}
	stack.PassCases(t, e2etest.CompileC(t, "testdata/written.c"))
	stack.PassCases(t, e2etest.CompileC(t, "testdata/newer.c"))
	assertCarried(t, stack, 1)
}
