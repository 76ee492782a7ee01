package service

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/packet"
)

func local(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}) }

// pair is two devices on the local wire, for traffic from local(1) to local(2).
func pair(keys string) string { return device("vb0", keys, local(1)) + device("vb1", keys, local(2)) }

// service is a stack whose file a test rewrites.
type service struct {
	*e2etest.Stack
	t    *testing.T
	user *e2etest.User
}

func startService(t *testing.T, user *e2etest.User, config string) service {
	t.Helper()
	return service{user.Up("-c", user.WriteFile("verbena.toml", config, 0o644)), t, user}
}

// reload checks that a new file gives just these changes.
func (s service) reload(config string, want ...string) {
	s.t.Helper()
	s.user.WriteFile("verbena.toml", config, 0o644)
	got := strings.Split(strings.TrimSpace(s.MustControl("reload")), "\n")
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		s.t.Fatalf("the changes are %q, want %q", got, want)
	}
}

func (s service) refuse(config string, causes ...string) {
	s.t.Helper()
	s.user.WriteFile("verbena.toml", config, 0o644)
	assertFails(s.t, s.Control("reload"), causes...)
}

// assertDevices checks what a stock program sees.
func (s service) assertDevices(want ...string) {
	s.t.Helper()
	var got []string
	for _, line := range strings.Split(strings.TrimSpace(s.Pass("ibv_devices").Stdout), "\n")[2:] {
		got = append(got, strings.Fields(line)[0])
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.t.Errorf("the devices are %q, want %q", got, want)
	}
}

func (s service) traffic() *traffic { return startTraffic(s.t, s.Stack, s.Stack, local(1), local(2)) }

// unharmed checks that the traffic goes on over the connection that it began on.
func (f *traffic) unharmed() {
	f.t.Helper()
	f.flows()
	now := f.at.Actors(abi.KindCMID)
	for _, c := range f.connections {
		if !slices.ContainsFunc(now, func(a abi.Actor) bool { return a.Path == c.Path && a.State == "ESTABLISHED" }) {
			f.t.Errorf("%s is not established among %v", c.Path, now)
		}
	}
	if len(f.connections) == 0 {
		f.t.Error("there was no connection")
	}
}

func descriptors(t *testing.T, s service) int {
	t.Helper()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.Process.PID()))
	must.Succeed(t, err)
	return len(entries)
}

func TestAHundredReloadsUnderTraffic(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	install(t, user, "roce", 0)
	base := mineTable + pair(onMine)
	s := startService(t, user, base)
	traffic := s.traffic()
	before := descriptors(t, s)
	const rule = "[[fault]]\nname = \"r\"\non = \"cm.req\"\ndo = \"drop\"\n"
	for round := 1; round <= 20; round++ {
		s.reload(base+device("vb2", onMine, local(3)), "added device vb2")
		s.reload(base+device("vb2", onMine, local(4))+rule, "replaced device vb2", "added rule r")
		s.reload(base+device("vf0", `driver = "mlx"`, local(4))+"[log]\nlevel = \"error\"\n",
			"removed device vb2", "added device vf0", "removed rule r", "changed the log level to error")
		s.reload(base, "removed device vf0", "changed the log level to warn")
		install(t, user, "roce", round)
		s.reload(base, "upgraded driver mine")
		traffic.flows()
	}
	traffic.unharmed()
	s.assertDevices("vb0", "vb1")
	counters := s.Counters()
	if lost := counters.Sum("error_completions") + counters.Sum("cm_tx_msgs/dreq"); lost > 0 {
		t.Errorf("%d errors and disconnections", lost)
	}
	if driver, version := s.Driver(), lastRun(user); driver.Restarts != 20 || version != "20" {
		t.Errorf("the driver is %+v, at version %s", driver, version)
	}
	e2etest.Await(t, "the stack to hold no more descriptors than before", func() bool { return descriptors(t, s) <= before })
	if log := s.Process.Stderr(); log != "" {
		t.Errorf("the log has %s", log)
	}
}

func TestABadFileChangesNothing(t *testing.T) {
	t.Parallel()
	user, taken := e2etest.NewUser(t), e2etest.Loopback()
	holder, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(taken, packet.UDPPort)))
	must.Succeed(t, err)
	defer holder.Close()
	s := startService(t, user, pair(""))
	traffic := s.traffic()
	s.MustControl("fault", "add", "name=mine,on=cm.req,do=drop")
	before := s.MustControl("ps") + s.MustControl("fault", "ls")

	// Each of these would also remove the devices that the traffic is on.
	good := device("vb2", "", local(3))
	for config, cause := range map[string]string{
		"":                                  "is empty",
		good + "[[device":                   "verbena.toml:6",
		good + "colour = 1":                 "unknown key",
		"seed = 7\n" + good:                 "seed: cannot change while the stack runs",
		good + "[log]\nformat = \"json\"\n": "log: format: cannot change",
		good + device("x", `options = { wrie = "udp" }`, local(4)):                   "options.wrie",
		good + device("x", onMine, local(4)) + mineTable:                             "mine does not exist",
		good + "[[fault]]\non = \"cm\"\ndo = \"drop\"\ndevice = \"vb0\"\n":           `there is no device "vb0"`,
		good + "[[fault]]\non = \"cm\"\ndo = \"drop\"\nname = \"mine\"\n":            `there is a rule "mine" already`,
		good + device("x", "driver = \"mlx\"", local(4)) + device("y", onUDP, taken): "in use",
	} {
		s.refuse(config, cause, "nothing has changed")
	}
	must.Succeed(t, os.Remove(user.Home+"/verbena.toml"))
	assertFails(t, s.Control("reload"), "no such file", "nothing has changed")
	if after := s.MustControl("ps") + s.MustControl("fault", "ls"); after != before {
		t.Errorf("the stack was\n%s\nand is\n%s", before, after)
	}
	traffic.unharmed()
	s.reload(pair(""), "nothing to change")
}

func TestOnePortChangesAndTheOtherCarriesOn(t *testing.T) {
	t.Parallel()
	user, first, second, moved, far := e2etest.NewUser(t), e2etest.Loopback(), e2etest.Loopback(), e2etest.Loopback(), e2etest.Loopback()
	s := startService(t, user, device("vb0", onUDP, first, second))
	peer := user.Up("--socket", "peer", "-c", user.WriteFile("peer.toml", device("vb0", onUDP, far), 0o644))
	kept := startTraffic(t, s.Stack, peer, first, far)
	startTraffic(t, s.Stack, peer, second, far)
	watcher := s.Start("stdbuf", "-oL", "ibv_asyncwatch", "-d", "vb0")
	watcher.AwaitOutput("async event FD")

	s.reload(device("vb0", onUDP, first, moved), "changed the ports or peers of device vb0")
	watcher.AwaitOutput("IBV_EVENT_GID_CHANGE (18), port 2")
	e2etest.Await(t, "the DREQ", func() bool { return peer.Counters().Sum("cm_rx_msgs/dreq") > 0 })
	kept.unharmed()
	s.MustControl("link", "down", "vb0/port/2")
	s.MustControl("link", "up", "vb0/port/2")
	startTraffic(t, peer, s.Stack, far, moved)

	s.refuse(device("vb0", onUDP, first, far), "in use", "the old configuration is back")
	startTraffic(t, peer, s.Stack, far, moved)

	// The old address is another device's now, and the driver's successor knows both.
	s.reload(device("vb0", onUDP, first, moved)+device("vb1", onUDP, second), "added device vb1")
	s.MustControl("kill", "driver/roce")
	startTraffic(t, peer, s.Stack, far, second)
	kept.unharmed()
}

func TestAPeerIsAddedUnderTraffic(t *testing.T) {
	t.Parallel()
	user, near, middle, far := e2etest.NewUser(t), e2etest.Loopback(), e2etest.Loopback(), e2etest.Loopback()
	lids := map[netip.Addr]int{near: 1, middle: 2, far: 3}
	hfi := func(own netip.Addr, peers ...netip.Addr) string {
		table := device("hfi0", "driver = \"hfi1\"\n"+onUDP, own) + fmt.Sprintln("lid =", lids[own])
		for _, peer := range peers {
			table += fmt.Sprintf("[[device.peer]]\naddress = \"%v\"\nlid = %d\n", peer, lids[peer])
		}
		return table
	}
	other := func(own netip.Addr) *e2etest.Stack {
		return user.Up("--socket", own.String(), "-c", user.WriteFile(own.String()+".toml", hfi(own, middle), 0o644))
	}
	s := startService(t, user, hfi(middle, near))
	traffic := startTraffic(t, s.Stack, other(near), middle, near)
	s.reload(hfi(middle, near, far), "changed the ports or peers of device hfi0")
	startTraffic(t, s.Stack, other(far), middle, far)
	traffic.unharmed()
}

func TestVirtualFunctionsComeAndGo(t *testing.T) {
	t.Parallel()
	const vf = `driver = "mlx"`
	s := startService(t, e2etest.NewUser(t), pair(vf))
	traffic := s.traffic()
	s.reload(pair(vf)+device("vf2", vf, local(3)), "added device vf2")
	guest := startTraffic(t, s.Stack, s.Stack, local(3), local(2))
	confined := s.user.Start("verbena", "run", "--socket", s.Socket, "--device", "vf2", "sh", "-c",
		`echo ready; until [ -e again ]; do sleep 0.05; done; ibv_devinfo`)
	confined.AwaitOutput("ready")

	s.reload(pair(vf)+device("vf3", vf, local(4)), "removed device vf2", "added device vf3")
	guest.client.Await("word of the removal", func() bool { return guest.client.Stderr() != "" })
	e2etest.Await(t, "the DREQ", func() bool { return s.Counters()["vb1/port/1"]["cm_rx_msgs/dreq"] > 0 })
	s.assertDevices("vb0", "vb1", "vf3")

	s.reload(device("vf4", vf, local(5))+pair(vf)+device("vf2", vf, local(4)), "removed device vf3", "added device vf4", "added device vf2")
	s.MustControl("kill", "driver/mlx")
	startTraffic(t, s.Stack, s.Stack, local(4), local(5))
	s.user.WriteFile("again", "", 0o644)
	if seen := confined.Pass().Stdout; strings.Count(seen, "hca_id") != 1 || !strings.Contains(seen, "vf2") {
		t.Errorf("a program that was confined to vf2 sees %s", seen)
	}
	traffic.unharmed()
}

func TestRulesThatStayKeepTheirCounts(t *testing.T) {
	t.Parallel()
	const (
		stays = "[[fault]]\nname = \"stays\"\non = \"cm.req\"\ndo = \"duplicate\"\n"
		fails = "[[fault]]\nname = \"fails\"\non = \"verb.alloc_pd\"\ndo = \"fail\"\nerrno = \"ENOMEM\"\n"
	)
	s := startService(t, e2etest.NewUser(t), stays)
	s.MustControl("ping", "-n", "1")
	s.MustControl("fault", "add", "name=added,on=cm.lap,do=drop")
	s.reload(fails+stays, "added rule fails")
	assertFails(t, s.Control("ping", "-n", "1"), "cannot allocate memory")
	s.reload(stays, "removed rule fails")
	s.MustControl("ping", "-n", "1")
	rules := e2etest.DecodeJSON[[]abi.RuleReport](t, s.MustControl("fault", "ls", "--json"))
	if len(rules) != 2 || rules[0].Name != "stays" || rules[0].Fired < 2 || rules[1].Name != "added" {
		t.Errorf("the rules are %+v", rules)
	}
}

func TestHangUpReloads(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	next := fakeManager(t, user)
	s := startService(t, user, pair(""))
	next()
	hangUp := func(config, status string) {
		t.Helper()
		user.WriteFile("verbena.toml", config, 0o644)
		s.Process.Signal(unix.SIGHUP)
		e2etest.AssertContains(t, next(), "RELOADING=1\nMONOTONIC_USEC=")
		e2etest.AssertContains(t, next(), "READY=1\nSTATUS="+status)
	}
	hangUp("colour = 1", "the reload has failed")
	s.Process.AwaitOutput("colour: unknown key")

	// The driver's own log follows the level, though its process stays.
	driver := s.Driver()
	hangUp(pair("")+"[log]\nlevel = \"info\"\n[[fault]]\non = \"packet\"\ndo = \"fail\"\nstatus = \"rem_access_err\"\n", "ready")
	assertFails(t, s.Control("ping", "-n", "1"))
	s.Process.AwaitOutput("queue pair failed")
	if now := s.Driver(); now != driver {
		t.Errorf("the driver was %+v and is %+v", driver, now)
	}
}
