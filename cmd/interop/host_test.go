//go:build interop

package interop

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/ib"
)

// This file tests how a device sits in its host: neighbours, routes and interfaces.

func TestAddressesAndRegionsGetLinuxsAnswers(t *testing.T) {
	program := e2etest.CompileC(t, "testdata/answers.c")
	answers := func(m, peer machine) string {
		_, text, _ := strings.Cut(m.start(program, m.address().String(), peer.address().String(), "198.51.100.77", "203.0.113.9").output(), "\n")
		return text
	}
	guest, near := newLinux(t), besideLinux(t, withOffload)
	want, got := answers(guest, near), answers(near, guest)
	if t.Logf("Linux:\n%s", want); got != want || !strings.Contains(want, "RTR, an absent host: Connection timed out") {
		t.Errorf("Verbena:\n%s", got)
	}
}

// ibv_rc_pingpong asks for a hop limit of 1.
func TestTheRoutesHopLimitCrossesARouter(t *testing.T) {
	router := newNamespace(t)
	router.shell("echo 1 >/proc/sys/net/ipv4/ip_forward")
	var stacks [2]*verbena
	for i := range stacks {
		end, own := newNamespace(t), netip.AddrFrom4([4]byte{10, 0, byte(i), 2})
		router.shell(fmt.Sprintf("ip link add r%d type veth peer name eth0 netns %s; ip address add 10.0.%[1]d.1/24 dev r%[1]d; ip link set r%[1]d up", i, end.path()))
		end.shell(fmt.Sprintf("ip address add %v/24 dev eth0; ip link set eth0 up; ip route add default via 10.0.%d.1 hoplimit 9", own, i))
		e2etest.Await(t, "the link to come up", func() bool {
			return strings.Contains(end.shell("ip link show eth0"), "state UP") && strings.Contains(router.shell(fmt.Sprint("ip link show r", i)), "state UP")
		})
		stacks[i] = newVerbena(t, site{namespace: end, link: "eth0", roce: own, tcp: own}, withOffload)
	}
	link{t: t, server: stacks[0], client: stacks[1], near: stacks[1]}.run(pingpong("ibv_rc_pingpong", ib.RC, unaligned))
}

func TestGID0IsTheInterfacesLinkLocalAddress(t *testing.T) {
	for _, kind := range []topology{linuxServer, linuxClient, overIPv4} {
		t.Run(kind.name, func(t *testing.T) {
			l := kind.make(t, withOffload)
			for _, m := range []machine{l.server, l.client} {
				e2etest.Await(t, "a link-local address", func() bool { return strings.Contains(m.shell("ip -6 address show scope link -tentative"), "fe80") })
			}
			port := e2etest.FreePort(t)
			argv := strings.Fields("ibv_rc_pingpong -g 0 -c -n 20 -p " + port.String())
			server := l.server.start(argv...)
			server.awaitTCP(port)
			if out := l.client.start(with(argv, l.server.tcpAddress().String())...).output(); !strings.Contains(out, "20 iters in") {
				t.Errorf("the client said: %s", out)
			}
			server.Pass()
		})
	}
}

func TestAPortFollowsItsInterface(t *testing.T) {
	l := overIPv4.make(t, withOffload)
	watcher := l.client.start("stdbuf", "-oL", "ibv_asyncwatch")
	watcher.AwaitOutput("async event FD")
	address := l.client.address().String()
	for i, step := range []struct {
		on                 machine
		line, event, state string
		hasGID             bool
	}{
		{l.client, "ip link set veth0 down", "PORT_ERR", "PORT_DOWN", true},
		{l.client, "ip link set veth0 up", "PORT_ACTIVE", "PORT_ACTIVE", true},
		{l.server, "ip link set veth0 down", "PORT_ERR", "PORT_DOWN", true},
		{l.server, "ip link set veth0 up", "PORT_ACTIVE", "PORT_ACTIVE", true},
		{l.client, "ip address del " + address + "/24 dev veth0", "GID_CHANGE", "PORT_ACTIVE", false},
		{l.client, "ip address add " + address + "/24 dev veth0", "GID_CHANGE", "PORT_ACTIVE", true},
	} {
		events := func() [][]string {
			return regexp.MustCompile(`IBV_EVENT_(\w+)`).FindAllStringSubmatch(watcher.Stdout(), -1)
		}
		step.on.shell(step.line)
		watcher.Await("an event", func() bool { return len(events()) > i })
		info := l.client.start("ibv_devinfo", "-v").output()
		hasGID := strings.Contains(info, "::ffff:"+address+",")
		if events()[i][1] != step.event || !strings.Contains(info, step.state) || hasGID != step.hasGID {
			t.Fatalf("after %q the event is %s, and the port:\n%s", step.line, events()[i][1], info)
		}
	}
	l.run(pingpong("ibv_rc_pingpong", ib.RC, unaligned))
}
