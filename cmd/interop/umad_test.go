//go:build interop

package interop

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins/conformance"
)

// The tests whose names start with TestUmad get a guest without ib_cm.

const plugIn = "rdma link show rxe0/1 || rdma link add rxe0 type rxe netdev eth0"

func inBothRoles(t *testing.T, test func(t *testing.T, serves bool)) {
	t.Run("server", func(t *testing.T) { test(t, true) })
	t.Run("client", func(t *testing.T) { test(t, false) })
}

func assertSays(t *testing.T, p *program, status int, parts ...string) {
	t.Helper()
	result := p.Wait()
	if result.Status != status || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(result.Stdout, part) }) {
		t.Errorf("%v ended with status %d, want %d and %q", p, result.Status, status, parts)
	}
}

func TestUmadPrograms(t *testing.T) {
	for _, s := range []stock{rping(10, unaligned), ucmatose()} {
		t.Run(s.name, func(t *testing.T) {
			inBothRoles(t, func(t *testing.T, serves bool) {
				k := newKernelStack(t)
				k.facing(serves).run(s)
				if loaded := k.shell("ls /sys/module"); strings.Contains(loaded, "ib_cm") {
					t.Error("ib_cm has been loaded")
				}
			})
		})
	}
}

// The guest's stack loses the REP as it leaves, or as it arrives.
func TestUmadDroppedREP(t *testing.T) {
	inBothRoles(t, func(t *testing.T, serves bool) {
		direction := map[bool]string{true: "tx", false: "rx"}[serves]
		k := newKernelStack(t, "--fault", "on=cm.rep,nth=1,do=drop,direction="+direction).hold()
		k.facing(serves).run(briefPing)
		if dropped := k.portCounters()["drops/cm_fault"]; dropped != 1 {
			t.Errorf("%d messages were dropped", dropped)
		}
	})
}

func TestUmadConformance(t *testing.T) {
	k := newKernelStack(t)
	suite := k.linux.start(e2etest.Verbena(), "drivers", "test", "--patience", "1m", "-c", umadExample(t), "umad")
	// The time limit is for a hang, so each check gets its own.
	for check := range conformance.Checks() {
		suite.AwaitOutput(" " + check.Name)
	}
	assertSays(t, suite, 0, "ok    mad/delivery", "ok    life/successor", "n/a   rc/transfers", " 0 failed")
}

func TestUmadMistakes(t *testing.T) {
	k := newKernelStack(t)
	run := func(before, config string) *program {
		return k.linux.start("sh", "-c", fmt.Sprintf("%s %s run -c %s -- true", before, e2etest.Verbena(), config))
	}
	k.shell(fmt.Sprintf("cp %s /run/umad.toml; sed s/rxe0/mlx5_0/ /run/umad.toml >/run/absent.toml", umadExample(t)))
	assertSays(t, run("", "/run/absent.toml"), 125, `the kernel has no RDMA device "mlx5_0"; use one of rxe0`)
	assertSays(t, run("TMPDIR=/dev/shm setpriv --reuid 65534 --regid 65534 --clear-groups", "/run/umad.toml"), 125,
		"user 65534 cannot open /dev/infiniband/umad0: permission denied; run as root, or give")

	k.hold()
	assertSays(t, run("", "/run/umad.toml"), 125, "another program holds the CM class on port 1 of rxe0; end it")
	assertSays(t, k.linux.start("sh", "-c", k.ask("ping")), 1, "driver umad only carries the MADs of rxe0")
}

// This one runs beside ib_cm.
func TestTheKernelsCMIsNamed(t *testing.T) {
	for command, status := range map[string]int{"check -c " + umadExample(t): 1, "run -c " + umadExample(t) + " -- true": 125} {
		assertSays(t, newLinux(t).start(with([]string{e2etest.Verbena()}, strings.Fields(command)...)...), status,
			"the kernel's ib_cm holds the CM class on port 1 of rxe0; run `rmmod ib_iser rdma_ucm rdma_cm ib_cm` as root")
	}
}

// Linux is the judge of what cmd/e2e expects of Verbena's own umad files. It
// uses its IPv6 GID, since over IPv4 it matches no response to its request.
func TestLinuxAgreesOnUmadFiles(t *testing.T) {
	cases := e2etest.CompileC(t, "../e2e/testdata/umad.c")
	assertSays(t, newLinux(t).start("sh", "-ec", `export NEAR=rxe0 FAR=rxe0 GID=0; for name in $("$0"); do echo "$name"; "$0" "$name"; done`, cases), 0,
		"a_vendor_class_is_echoed")
}

// aliased is a machine under another of its addresses.
type aliased struct {
	machine
	alias netip.Addr
}

func (a aliased) address() netip.Addr { return a.alias }

// One stack lives through all of these.
func TestUmadFollowsThePort(t *testing.T) {
	k := newKernelStack(t).hold()
	l := k.facing(true)

	t.Log("The device goes and comes back, and programs get the kernel's own files.")
	k.shell("rdma link delete rxe0; " + plugIn + "; " + k.ask("replug rxe0"))
	assertSays(t, k.start("sh", "-ec", "ibv_devinfo; ibstat; ls -lL /dev/infiniband/umad0 | cut -c1"), 0, "hca_id:\trxe0", "CA 'rxe0'", "\nc\n")

	t.Log("A successor of the driver gets the CM class, and can look up a datagram service.")
	k.shell(k.ask("kill driver/umad"))
	link{t: t, server: l.near, client: k, near: l.near}.run(udaddy())

	t.Log("A peer that never answers ARP holds up no other.")
	silent := k.start("rping", "-c", "-a", "198.51.100.77")
	silent.Await("a send to fail", func() bool { return k.portCounters()["drops/no_route"] > 0 })
	l.run(briefPing)

	t.Log("The link goes down and up. The guest cannot be reached in between.")
	await := func(state string) string {
		return fmt.Sprintf("timeout 60 sh -c 'until %s | grep -q \"rxe0/port/1 .* %s \"; do :; done'", k.ask("ps"), state)
	}
	k.shell("ip link set eth0 down; " + await("DOWN") + "; status=$?; ip link set eth0 up; [ $status = 0 ] && " + await("ACTIVE"))

	t.Log("A new address is taken up, and replies leave from it.")
	second := aliased{k, netip.MustParseAddr("198.51.100.3")}
	k.shell(fmt.Sprintf("ip address add %v/24 dev eth0", second.alias))
	t.Cleanup(func() { k.shell(fmt.Sprintf("ip address del %v/24 dev eth0", second.alias)) })
	k.owner.Await("the new GID", func() bool { return strings.Contains(k.shell(k.ask("events")), "GID_CHANGE") })
	l.server = second
	l.run(briefPing)
	if reps := l.near.stop().count(second, mad.AttrREP); reps == 0 {
		t.Errorf("no REP came from %v", second.alias)
	}
}

// The kernel takes a device from its modules in the reverse of their order of
// loading, and uverbs waits for programs to let go.
func TestUmadDeviceRemoval(t *testing.T) {
	const modprobe = "chroot /proc/1/root /bin/modprobe"
	for _, c := range []struct{ name, reload string }{
		{"uverbs first", "rdma link delete rxe0; rmmod rdma_rxe ib_uverbs; " + modprobe + " rdma_rxe"},
		{"umad first", "rdma link delete rxe0; rmmod ib_umad; " + modprobe + " ib_umad"},
	} {
		t.Run(c.name, func(t *testing.T) {
			k := newKernelStack(t)
			k.shell(c.reload + "; " + plugIn)
			t.Cleanup(func() { k.shell(plugIn) })
			l := k.facing(true)
			s := l.serve(rping(1_000_000_000, 64))
			client := s.connect()
			client.Await("traffic", func() bool { return l.near.counter(rxPayloadBytes) > 1000 })

			reader := k.linux.start("env", "NEAR=rxe0", e2etest.CompileC(t, "../e2e/testdata/umad_removal.c"), "removal_fails_every_call")
			reader.AwaitOutput("waiting")

			removal := k.linux.start("rdma", "link", "delete", "rxe0")
			if result := s.serverProgram.Wait(); result.Status == 0 || !strings.Contains(result.Stdout, "device removal") {
				t.Errorf("the server ended with status %d, and saw no DEVICE_REMOVAL", result.Status)
			}
			removal.Pass()
			reader.Pass()
		})
	}
}
