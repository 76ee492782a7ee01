package service

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/remote"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/must"
)

// cluster is nodes on loopback, each with a device vb0 on the UDP wire.
type cluster struct {
	t       *testing.T
	user    *e2etest.User
	control map[string]netip.AddrPort
}

func newCluster(t *testing.T, names ...string) *cluster {
	t.Helper()
	c := &cluster{t, e2etest.NewUser(t), map[string]netip.AddrPort{}}
	c.write("", names...)
	c.user.Pass("verbena", "certs", "-c", "nodes.toml")
	return c
}

func (c *cluster) write(more string, names ...string) {
	for _, name := range names {
		if !c.control[name].IsValid() {
			c.control[name] = netip.AddrPortFrom(e2etest.Loopback(), uint16(e2etest.FreePort(c.t)))
		}
		more += fmt.Sprintf("[[node]]\nname = %q\naddress = \"%v\"\n", name, c.control[name]) +
			device("vb0", fmt.Sprintf("node = %q\n%s", name, onUDP), c.control[name].Addr())
	}
	c.user.WriteFile("nodes.toml", more, 0o644)
}

func (c *cluster) up(name string) *e2etest.Stack {
	c.t.Helper()
	return c.user.Up("-c", "nodes.toml", "--node", name, "--socket", name)
}

func joined(stacks ...*e2etest.Stack) {
	for _, s := range stacks {
		s.MustControl("wait", "--nodes", "--timeout", e2etest.Limit.String())
	}
}

// awaitDown waits until a stack says that a node is down, and for what cause.
func awaitDown(t *testing.T, s *e2etest.Stack, node, cause string) {
	t.Helper()
	e2etest.Await(t, node+" to be down with "+cause, func() bool {
		for _, a := range s.Actors(abi.KindNode) {
			if a.Path == node && a.State == abi.NodeDown && strings.Contains(a.Detail, cause) {
				return true
			}
		}
		return false
	})
}

func TestCommandsReachAnotherNode(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a", "b")
	c.write("[[fault]]\nname = \"everywhere\"\non = \"cm.lap\"\ndo = \"drop\"\n[[fault]]\nname = \"there\"\ndevice = \"b/vb0\"\non = \"cm.apr\"\ndo = \"drop\"\n", "a", "b")
	c.user.Pass("verbena", "check", "-c", "nodes.toml")
	a := c.up("a")
	assertFails(t, a.Control("kill", "b/vb0"), "the control link to node b is down")
	assertFails(t, a.Control("wait", "--nodes", "--timeout", "1s"), "not ready after 1s")
	b := c.up("B")
	joined(a, b)

	e2etest.AssertContains(t, a.MustControl("ps"), "a/vb0/port/1", "b/vb0/port/1", "b/driver/roce")
	for path, want := range map[string]string{"b/vb0/port": "b/vb0/port/1", "vb0/port/*": "vb0/port/1"} {
		if rows := e2etest.DecodeJSON[[]abi.Actor](t, a.MustControl("ps", "--json", path)); len(rows) != 1 || rows[0].Path != want {
			t.Errorf("ps %s lists %+v", path, rows)
		}
	}
	assertFails(t, a.Control("ps", "b/vb9"), `there is no "b/vb9"`)
	assertFails(t, a.Control("kill", "b/vb9"), `node b: there is no "vb9" to kill`)
	assertFails(t, a.Control("kill", "b"), `"b" is a node`)
	assertFails(t, a.Control("fault", "add", "on=cm,device=z/vb0,do=drop"), `there is no node "z"`)
	assertFails(t, a.Control("fault", "add", "on=cm,device=a/vb0,do=kill,target=b/vb0"), "keep a rule to one node")
	if unfired := c.user.Run("verbena", "run", "--socket", a.Socket, "--fault", "on=cm.rej,device=b/vb0,do=drop", "true"); unfired.Status != 125 {
		t.Errorf("a run whose rule on another node never fired gives %+v", unfired)
	}

	e2etest.AssertContains(t, a.MustControl("fault", "add", "on=cm.rep,device=b/*,do=duplicate"), "b/cm.rep-duplicate")
	traffic := startTraffic(t, a, b, c.control["a"].Addr(), c.control["b"].Addr())
	var rules []string
	for _, r := range e2etest.DecodeJSON[[]abi.RuleReport](t, a.MustControl("fault", "ls", "--json")) {
		rules = append(rules, fmt.Sprint(r.Name, " ", r.Fired > 0))
	}
	if got, want := strings.Join(rules, ", "), "a/everywhere false, b/everywhere false, b/there false, b/cm.rep-duplicate true"; got != want {
		t.Errorf("the rules are %s, want %s", got, want)
	}
	a.MustControl("fault", "rm", "b/cm.rep-duplicate")

	e2etest.AssertContains(t, a.MustControl("kill", "b/driver/roce"), "b/driver/roce")
	traffic.flows()
	for _, driver := range a.Actors(abi.KindDriver) {
		if (driver.Restarts == 1) != (driver.Path == "b/driver/roce") {
			t.Errorf("after the kill there is %+v", driver)
		}
	}
	if counters := e2etest.DecodeJSON[e2etest.Counters](t, a.MustControl("counters", "--json", "b")); counters["b/vb0/port/1"]["cm_rx_msgs/req"] == 0 {
		t.Errorf("b's counters are %v", counters)
	}

	e2etest.AssertContains(t, a.MustControl("kill", "b/stack"), "b/stack")
	assertFails(t, b.Process.Wait(), "the stack has been killed")
	awaitDown(t, a, "b", "")
	e2etest.AssertContains(t, a.Control("counters").Stderr, "node b cannot be reached")
	joined(c.up("b"), a)
	e2etest.AssertContains(t, a.MustControl("events"), "LINK_DOWN", "LINK_UP")
}

// The mesh and the library both hear of a connection's end. Whichever acts first,
// the node must be dialled again.
func TestANodeRejoinsEveryTime(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a", "b")
	a := c.up("a")
	for range 10 {
		b := c.up("b")
		joined(a, b)
		b.Process.Signal(unix.SIGKILL)
		b.Process.Wait()
		awaitDown(t, a, "b", "")
	}
}

func TestAKillThatWasHeldUpDoesNotStrike(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a", "b")
	a, b := c.up("a"), c.up("b")
	joined(a, b)
	b.Process.Signal(unix.SIGSTOP)
	assertFails(t, a.Control("kill", "b/vb0"), "the control link to node b")
	time.Sleep(3 * time.Second) // What b goes by is the age of the query.
	b.Process.Signal(unix.SIGCONT)
	joined(a, b)
	for _, d := range a.Actors(abi.KindDevice) {
		if d.Restarts > 0 {
			t.Errorf("%s was killed", d.Path)
		}
	}
}

func TestNodesJoinAndLeaveByReload(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a", "b")
	a, b := c.up("a"), c.up("b")
	joined(a, b)
	traffic := startTraffic(t, a, b, c.control["a"].Addr(), c.control["b"].Addr())

	c.write("", "a", "b", "c")
	assertFails(t, c.user.Run("verbena", "up", "-c", "nodes.toml", "--node", "c"), "c.pem", "verbena certs")
	if made := strings.Fields(c.user.Pass("verbena", "certs", "-c", "nodes.toml").Stdout); len(made) != 2 {
		t.Errorf("for one more node it has made %v", made)
	}
	newcomer := c.up("c")
	awaitDown(t, newcomer, "a", "bad certificate")
	for _, s := range []*e2etest.Stack{a, b} {
		e2etest.AssertContains(t, s.MustControl("reload"), "changed the nodes")
	}
	joined(a, b, newcomer)
	newcomer.MustControl("kill", "a/driver/roce")

	c.write("", "a", "b")
	a.MustControl("reload")
	awaitDown(t, newcomer, "a", "bad certificate")
	joined(a)
	traffic.flows()
}

func TestOnlyNodesAreLetIn(t *testing.T) {
	t.Parallel()
	c, foreign := newCluster(t, "a", "b"), newCluster(t, "a", "b")
	a := c.up("a")
	as := func(owner *cluster, name string) credentials.TransportCredentials {
		config := &tls.Config{ServerName: "a", RootCAs: x509.NewCertPool()}
		authority, err := os.ReadFile(filepath.Join(c.user.Home, "certs", "ca.pem"))
		must.Succeed(t, err)
		config.RootCAs.AppendCertsFromPEM(authority)
		if owner != nil {
			stem := filepath.Join(owner.user.Home, "certs", name)
			own, err := tls.LoadX509KeyPair(stem+".pem", stem+".key")
			must.Succeed(t, err)
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own, nil }
		}
		return credentials.NewTLS(config)
	}
	connect := func(with credentials.TransportCredentials) remote.RemotingClient {
		conn, err := grpc.NewClient(c.control["a"].String(), grpc.WithTransportCredentials(with), grpc.WithNoProxy())
		must.Succeed(t, err)
		t.Cleanup(func() { conn.Close() })
		return remote.NewRemotingClient(conn)
	}
	for who, with := range map[string]credentials.TransportCredentials{
		"no TLS": insecure.NewCredentials(), "no certificate": as(nil, ""), "another authority's": as(foreign, "b"), "the authority's own": as(c, "ca"),
	} {
		if _, err := connect(with).ListProcesses(t.Context(), new(remote.ListProcessesRequest)); status.Code(err) != codes.Unavailable {
			t.Errorf("a client with %s gets %v", who, err)
		}
	}
	a.Process.AwaitOutput("refused a client of the control link")
	e2etest.Await(t, "the refusals to be counted", func() bool { return a.Counters()["a"]["refused_clients"] >= 4 })

	// The library would panic at each of these.
	client := connect(as(c, "b"))
	if _, err := client.ListProcesses(t.Context(), new(remote.ListProcessesRequest)); status.Code(err) != codes.Unimplemented {
		t.Errorf("a node's call gets %v", err)
	}
	for _, batch := range []*remote.MessageBatch{
		{Envelopes: []*remote.MessageEnvelope{{Target: 7}}},
		{Envelopes: []*remote.MessageEnvelope{{}}, TypeNames: []string{"no.Such"}, Targets: []*actor.PID{{Id: "gateway"}}},
	} {
		stream, err := client.Receive(t.Context())
		must.Succeed(t, err)
		must.Succeed(t, stream.Send(&remote.RemoteMessage{MessageType: &remote.RemoteMessage_MessageBatch{MessageBatch: batch}}))
		if _, err := stream.Recv(); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%v gets %v", batch, err)
		}
	}
	joined(c.up("b"), a)
}

func TestMistakesInANodesSetUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "left", "right")
	up := func(flags ...string) e2etest.Result {
		return c.user.Run(append([]string{"verbena", "up", "-c", "nodes.toml"}, flags...)...)
	}
	assertFails(t, up(), "give --node one of left, right")
	assertFails(t, up("--node", "lef"), `did you mean "left"`)
	assertFails(t, c.user.Run("verbena", "up", "--node", "left"), "add a [[node]]")
	c.up("left")
	assertFails(t, up("--node", "left"), `node "left": address`, "address already in use")

	c.user.Pass("chmod", "644", "certs/right.key")
	assertFails(t, up("--node", "right"), "right.key is open to every user")
	c.user.Pass("sh", "-c", "cd certs && cp -p left.key right.key && cp left.pem right.pem")
	assertFails(t, c.user.Run("verbena", "check", "-c", "nodes.toml", "--node", "right"), "valid for left, not right")
	c.user.Pass("rm", "certs/ca.pem")
	assertFails(t, c.user.Run("verbena", "certs", "-c", "nodes.toml"), "without ca.pem")
}

func TestAStackWithoutNodesListensOnNoPort(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	for s, want := range map[*e2etest.Stack]int{c.user.Up(): 0, c.up("a"): 1} {
		tables := c.user.Pass("sh", "-c", "cat /proc/net/tcp*").Stdout
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.Process.PID()))
		sockets := 0
		for _, path := range paths {
			target, _ := os.Readlink(path)
			if inode, ok := strings.CutPrefix(target, "socket:["); ok && strings.Contains(tables, " "+strings.TrimSuffix(inode, "]")+" ") {
				sockets++
			}
		}
		if sockets != want {
			t.Errorf("%v has %d TCP sockets, want %d", s.Process, sockets, want)
		}
	}
}
