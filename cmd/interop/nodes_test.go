//go:build interop

package interop

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
	"github.com/verbena-rdma/verbena/core/abi"
)

// member is one of three hosts on a bridge. Its data and its control link share
// an address.
type member struct {
	*namespace
	*e2etest.Stack
	name, address string
	// rping is the client of the next member's server.
	rping *e2etest.Process
}

func threeNodes(t *testing.T, user *e2etest.User) (members []*member) {
	bridge, config := newNamespace(t), ""
	bridge.shell("ip link add bridge0 type bridge; ip link set bridge0 up")
	for i, name := range []string{"a", "b", "c"} {
		m := &member{namespace: newNamespace(t), name: name, address: fmt.Sprint("192.0.2.", i+1)}
		bridge.shell(fmt.Sprintf("ip link add to-%s type veth peer name eth0 netns %s; ip link set to-%[1]s master bridge0 up", name, m.path()))
		m.shell(fmt.Sprintf("ip address add %s/24 dev eth0; ip link set eth0 up", m.address))
		e2etest.Await(t, "the link to come up", func() bool { return strings.Contains(m.shell("ip link show eth0"), "state UP") })
		config += fmt.Sprintf(`[[node]]
			name = %q
			address = %q
			[[device]]
			name = "vb0"
			node = %[1]q
			options = { wire = "udp" }
			port = [{ address = %[2]q }]
			`, name, m.address)
		members = append(members, m)
	}
	user.Pass("verbena", "certs", "-c", user.WriteFile("nodes.toml", config, 0o644))
	for _, m := range members {
		m.do(func() { m.Stack = user.Up("-c", "nodes.toml", "--node", m.name, "--socket", m.name) })
	}
	return members
}

func awaitJoined(members []*member) {
	for _, m := range members {
		m.MustControl("wait", "--nodes", "--timeout", e2etest.Limit.String())
	}
}

// assertFlowing waits until each member's server has read more from its client.
func assertFlowing(t *testing.T, members []*member) {
	t.Helper()
	for _, m := range members {
		rounds := func() int { return strings.Count(m.rping.Stdout(), "\n") }
		before := rounds()
		m.rping.Await("more of "+m.name+"'s traffic", func() bool { return rounds() > before+100 })
		if complaint := m.rping.Stderr(); complaint != "" {
			t.Fatalf("%s: %s", m.name, complaint)
		}
	}
}

func (m *member) sees(node, state string) bool {
	for _, a := range m.Actors(abi.KindNode) {
		if a.Path == node {
			return a.State == state
		}
	}
	return false
}

func TestThreeNodes(t *testing.T) {
	user := e2etest.NewUser(t)
	members := threeNodes(t, user)
	a, b, c := members[0], members[1], members[2]
	awaitJoined(members)
	for i, m := range members {
		next := members[(i+1)%len(members)]
		next.do(func() { next.AwaitListener(next.Start("rping", "-s", "-V", "-a", next.address, "-p", "7174"), 7174) })
		m.do(func() { m.rping = m.Start("rping", "-c", "-V", "-v", "-S", "26", "-a", next.address, "-p", "7174") })
	}
	assertFlowing(t, members)

	t.Log("One command kills an actor on another node.")
	for _, path := range []string{"c/driver/roce", "b/vb0/port/1"} {
		killed, rows := a.MustControl("kill", path), e2etest.DecodeJSON[[]abi.Actor](t, b.MustControl("ps", "--json", path))
		if killed != path+"\n" || len(rows) != 1 || rows[0].Restarts != 1 {
			t.Errorf("killing %s printed %q, and left %+v", path, killed, rows)
		}
		assertFlowing(t, members)
	}

	t.Log("A partition of the control link is reported, and data goes on.")
	c.shell(`echo 'table inet partition {
		chain input { type filter hook input priority 0; ip protocol tcp drop; }
		chain output { type filter hook output priority 0; ip protocol tcp drop; }
	}' | nft -f -`)
	e2etest.Await(t, "the partition to be seen", func() bool {
		return a.sees("c", abi.NodeDown) && b.sees("c", abi.NodeDown) && c.sees("a", abi.NodeDown) && a.sees("b", abi.NodeUp)
	})
	a.Process.AwaitOutput("the control link is down")
	if result := a.Control("kill", "c/vb0"); result.Status != 1 || !strings.Contains(result.Stderr, "the control link to node c is down") {
		t.Errorf("a kill across the partition gives %+v", result)
	}
	assertFlowing(t, members)

	t.Log("It heals.")
	c.shell("nft delete table inet partition")
	awaitJoined(members)
	a.Process.AwaitOutput("the control link is up")
	c.MustControl("kill", "a/driver/roce")
	assertFlowing(t, members)

	t.Log("Strangers are refused.")
	var err error
	b.do(func() { err = greetWithoutCertificate(net.JoinHostPort(a.address, "4792")) })
	if err == nil || !strings.Contains(err.Error(), "certificate required") {
		t.Errorf("a client without a certificate gets %v", err)
	}
	// The stack must not depend on the modes of its files.
	for _, path := range []string{a.Socket, user.Home, filepath.Dir(user.Home)} {
		if err := os.Chmod(path, 0o777); err != nil {
			t.Fatal(err)
		}
	}
	result := e2etest.NewUserWithID(t, host.Nobody-1).Run("verbena", "kill", "--socket", a.Socket, "c/vb0")
	if result.Status != 1 || !strings.Contains(result.Stderr, "the stack belongs to user") {
		t.Errorf("another user gets %+v", result)
	}
	assertFlowing(t, members)
}

func greetWithoutCertificate(address string) error {
	// It is the server's check of the client that is being tested.
	conn, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2"}})
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.Read(make([]byte, 1))
	return err
}
