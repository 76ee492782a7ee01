package root_test

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/root"
	"github.com/verbena-rdma/verbena/actors/internal/server"
	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	_ "github.com/verbena-rdma/verbena/drivers/builtin"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/eventloop"
	"github.com/verbena-rdma/verbena/plugins/host"
)

var service = netip.MustParseAddrPort("127.0.0.2:7471")

// scene is a stack with a connection from one session on vb0 to another on vb1.
type scene struct {
	t      *testing.T
	ctx    context.Context
	system *actor.ActorSystem
	root   node.Ref
	panics bool

	active, passive *rdma.Session
	listener        *rdma.Listener
	client, server  *rdma.Endpoint
}

// forEachDeath plays a scene twice, with actors stopped and made to panic, and
// then checks that nothing was left behind.
func forEachDeath(t *testing.T, play func(*scene)) {
	// Under the race detector each driver would linger for a second as it exits.
	t.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	// The collector would close what was forgotten, and hide the leak.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for name, panics := range map[string]bool{"stop": false, "panic": true} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
			defer cancel()
			s := &scene{t: t, ctx: ctx, system: node.NewSystem(zap.NewNop()), panics: panics}
			socket := s.start()
			actors, descriptors := len(s.actorsUnder(s.root.ID())), len(must.Get(os.ReadDir("/proc/self/fd")))

			s.active, s.passive = must.Get(rdma.Join(ctx, socket)), must.Get(rdma.Join(ctx, socket))
			s.listener = must.Get(s.passive.NewListener(ctx, netip.AddrPortFrom(netip.IPv4Unspecified(), service.Port())))
			s.client, s.server = s.connect()
			must.Do(errors.Join(s.client.QP().PostRecv(0), s.server.QP().PostRecv(0)))
			play(s)
			must.Do(errors.Join(s.active.Close(), s.passive.Close()))
			s.eventually("actors and descriptors are given back", func() bool {
				return len(s.actorsUnder(s.root.ID())) <= actors && len(must.Get(os.ReadDir("/proc/self/fd"))) <= descriptors
			})
		})
	}
}

func (s *scene) start() (socket string) {
	var background sync.WaitGroup
	dir, loop := s.t.TempDir(), must.Get(eventloop.New())
	s.root = root.Spawn(s.system, root.Config{Loop: loop, SocketDir: dir, Log: zap.NewNop(), Background: background.Go})
	s.t.Cleanup(func() { s.root.Stop(); <-s.root.Stopped(); background.Wait(); loop.Close() })
	for i, name := range []string{"vb0", "vb1"} {
		spec := plugins.DeviceSpec{Name: name, GUID: ib.GUID(i + 1), Ports: []plugins.PortSpec{{Address: netip.AddrFrom4([4]byte{127, 0, 0, byte(i + 1)})}}}
		must.Do(must.Get(node.Ask(s.ctx, s.root, func(r node.Reply[msg.Done]) node.Message {
			return &msg.AddDevice{Driver: host.Program{Name: "roce"}, Spec: spec, Number: abi.Handle(i), Reply: r}
		})).Err)
	}
	listening := must.Get(server.Listen(server.Config{Socket: filepath.Join(dir, "s"), Root: s.root, Loop: loop, Log: zap.NewNop()}))
	s.t.Cleanup(func() { listening.Close(context.Background()) })
	must.Get(rdma.Join(s.ctx, listening.Socket)).Close()
	s.find("vb1/port/1") // The devices have now made their ports.
	return listening.Socket
}

func (s *scene) request() (client, server *rdma.Endpoint, connected <-chan error) {
	client = must.Get(s.active.Resolve(s.ctx, netip.Addr{}, service))
	must.Get(client.NewQP(rdma.QPConfig{}))
	result := make(chan error, 1)
	go func() { result <- client.Connect(s.ctx, rdma.Params{}) }()
	server = must.Get(s.listener.Next(s.ctx))
	must.Get(server.NewQP(rdma.QPConfig{}))
	return client, server, result
}

func (s *scene) connect() (client, server *rdma.Endpoint) {
	client, server, connected := s.request()
	must.Do(errors.Join(server.Accept(s.ctx, rdma.Params{}), <-connected))
	return client, server
}

func (s *scene) eventually(what string, holds func() bool) {
	s.t.Helper()
	for !holds() {
		select {
		case <-s.ctx.Done():
			s.t.Fatalf("never happened: %s", what)
		case <-time.After(time.Millisecond):
		}
	}
}

func (s *scene) want(what string, err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

func (s *scene) wantEnd(e *rdma.Endpoint, want error) {
	s.t.Helper()
	s.eventually("the connection ends", func() bool { return e.Err() != nil })
	s.want("the connection", e.Err(), want)
}

func (s *scene) wantFlushed(e *rdma.Endpoint) {
	s.t.Helper()
	s.want("the receive", must.ErrorOf(e.QP().RecvCQ().Next(s.ctx)), ib.WCFlushed)
}

func (s *scene) wantEvent(d *rdma.Device, want rdma.Event) {
	s.t.Helper()
	if got := must.Get(d.NextEvent(s.ctx)); got != want {
		s.t.Errorf("got %+v, want %+v", got, want)
	}
}

// find returns the actors that have a path, or a detail that starts so.
func (s *scene) find(what string) (found []node.Ref) {
	for refs := []node.Ref{s.root}; len(refs) > 0; refs = refs[1:] {
		report, _ := node.Ask(s.ctx, refs[0], func(r node.Reply[msg.Report]) node.Message { return &msg.Inspect{Reply: r} })
		if len(report.Actors) > 0 && (report.Actors[0].Path == what || strings.HasPrefix(report.Actors[0].Detail, what)) {
			found = append(found, refs[0])
		}
		refs = append(refs, report.Next...)
	}
	return found
}

// actorsUnder returns an actor's descendants, which the library names after it.
func (s *scene) actorsUnder(parent node.ID) (ids []node.ID) {
	for _, bucket := range s.system.ProcessRegistry.LocalPIDs.LocalPIDs {
		for _, id := range bucket.Keys() {
			if strings.HasPrefix(id, string(parent)+"/") {
				ids = append(ids, node.ID(id))
			}
		}
	}
	return ids
}

func (s *scene) kill(refs ...node.Ref) {
	for _, ref := range refs {
		if s.panics {
			node.Then(ref, func(cause string) { panic(cause) }).Send("on purpose")
		} else {
			ref.Stop()
		}
		<-ref.Stopped()
	}
}

// killCMIDs needs the library's registry, since only its device knows a cm_id.
func (s *scene) killCMIDs(device string) {
	port := s.find(device + "/port/1")[0].ID()
	for _, id := range slices.DeleteFunc(s.actorsUnder(s.find(device)[0].ID()), func(id node.ID) bool { return id == port }) {
		if pid := s.system.NewLocalPID(string(id)); s.panics {
			s.system.Root.Send(pid, (*msg.ConnInbound)(nil))
		} else {
			s.system.Root.Stop(pid)
		}
	}
}

func (s *scene) write(e *rdma.Endpoint) error {
	must.Do(e.QP().Post(rdma.Work{Op: ib.WRWrite}))
	return must.ErrorOf(e.QP().SendCQ().Next(s.ctx))
}

func (s *scene) restarts(path string) int {
	actors := must.Get(s.active.Status(s.ctx)).Actors
	if i := slices.IndexFunc(actors, func(a rdma.Actor) bool { return a.Path == path }); i >= 0 {
		return actors[i].Restarts
	}
	return -1
}

func TestADeadCMIDDisconnectsBothEnds(t *testing.T) {
	forEachDeath(t, func(s *scene) {
		s.killCMIDs("vb0")
		for _, e := range []*rdma.Endpoint{s.client, s.server} {
			s.wantEnd(e, rdma.ErrDisconnected)
			s.wantFlushed(e)
		}
		s.connect()
	})
}

func TestADeadCMIDEndsAHandshake(t *testing.T) {
	forEachDeath(t, func(s *scene) {
		_, server, connected := s.request()
		s.killCMIDs("vb1")
		s.want("Connect", <-connected, rdma.ErrRejected)
		s.want("Accept", server.Accept(s.ctx, rdma.Params{}), syscall.EINVAL)

		_, _, connected = s.request()
		s.killCMIDs("vb0")
		s.want("Connect", <-connected, syscall.ECONNABORTED)
	})
}

func TestADeadPortComesBackUnderItsConnections(t *testing.T) {
	forEachDeath(t, func(s *scene) {
		s.kill(s.find("vb1/port/1")...)
		s.wantEvent(s.server.Device(), rdma.Event{Type: ib.EventPortError, Port: 1})
		s.wantEvent(s.server.Device(), rdma.Event{Type: ib.EventPortActive, Port: 1})
		s.want("a WRITE", s.write(s.client), nil)
		s.want("Disconnect", s.client.Disconnect(s.ctx), nil)
		if n := s.restarts("vb1/port/1"); n != 1 {
			s.t.Errorf("%d restarts", n)
		}
	})
}

func TestADeadDeviceComesBackAsAfterAReboot(t *testing.T) {
	const staleConnection = 10
	forEachDeath(t, func(s *scene) {
		old := s.server.Device()
		bound := must.Get(s.passive.NewListener(s.ctx, netip.AddrPortFrom(service.Addr(), 1)))
		pending, unanswered, connected := s.request()
		s.kill(s.find("vb1")...)
		s.wantEvent(old, rdma.Event{Type: ib.EventDeviceFatal})
		s.wantEnd(s.server, rdma.ErrLost)
		s.want("a command", must.ErrorOf(old.NewCQ(1)), rdma.ErrLost)
		s.want("Accept", unanswered.Accept(s.ctx, rdma.Params{}), rdma.ErrLost)
		s.want("its listener", must.ErrorOf(bound.Next(s.ctx)), rdma.ErrLost)
		must.Do(pending.Close())
		s.want("the abandoned Connect", <-connected, rdma.ErrClosed)

		s.eventually("the device is back", func() bool { return s.restarts("vb1") == 1 })
		s.wantFlushed(s.server)
		s.want("the peer, which was told nothing", s.client.Err(), nil)

		// The new life's first QP has the number that the peer still knows.
		_, server, _ := s.request()
		if refusal, ok := errors.AsType[*rdma.RejectError](server.Accept(s.ctx, rdma.Params{})); !ok || refusal.Reason != staleConnection {
			s.t.Errorf("reusing the QP number gave %v", refusal)
		}
		s.wantEnd(s.client, rdma.ErrDisconnected)
		client, server := s.connect()
		s.want("a WRITE on a new connection", s.write(client), nil)
		if d := server.Device(); d == old || d.Attr().GUID != old.Attr().GUID {
			s.t.Errorf("the device came back as %+v", d.Attr())
		}
		must.Get(s.passive.NewListener(s.ctx, bound.Addr()))
	})
}

func TestADeadVerbsClientLosesItsQueues(t *testing.T) {
	forEachDeath(t, func(s *scene) {
		s.kill(s.find("verbs on vb1")...)
		s.want("a command", must.ErrorOf(s.server.Device().NewCQ(1)), rdma.ErrLost)
		s.wantFlushed(s.server)
		s.want("a post", s.server.QP().PostRecv(0), rdma.ErrLost)
		s.want("the other session", must.ErrorOf(s.client.Device().NewCQ(1)), nil)
	})
}

func TestADeadCMClientLosesItsIDs(t *testing.T) {
	forEachDeath(t, func(s *scene) {
		s.kill(s.find("RDMA-CM, 2 ids")...)
		s.wantEnd(s.server, rdma.ErrLost)
		s.wantFlushed(s.server)
		s.want("its listener", must.ErrorOf(s.listener.Next(s.ctx)), rdma.ErrLost)
		s.wantEnd(s.client, rdma.ErrDisconnected)
		must.Get(s.active.NewListener(s.ctx, service))
	})
}

func TestADeviceThatKeepsFailingIsGivenUpOn(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	s := &scene{t: t, ctx: ctx, system: node.NewSystem(zap.NewNop())}
	s.active = must.Get(rdma.Join(ctx, s.start()))
	defer s.active.Close()
	var device rdma.Actor
	s.eventually("vb1 is given up on", func() bool {
		// Each life has the next ID, after vb0's 1.
		for id := range plugins.DeviceID(20) {
			s.root.Send(&msg.DeviceEvent{Driver: "roce", Event: plugins.Event{Type: ib.EventDeviceFatal, Device: id + 2}})
		}
		actors := must.Get(s.active.Status(ctx)).Actors
		i := slices.IndexFunc(actors, func(a rdma.Actor) bool { return a.Path == "vb1" })
		if i >= 0 {
			device = actors[i]
		}
		return device.State == "FAILED"
	})
	if device.Restarts != 10 || !strings.Contains(device.Detail, "failed 11 times in a row") || s.restarts("vb0") != 0 {
		t.Errorf("vb1 is %+v", device)
	}
}

func TestADriverKilledBeforeItsFirstDeviceGetsASuccessor(t *testing.T) {
	forEachDeath(t, func(s *scene) {
		added := make(chan error, 1)
		spec := plugins.DeviceSpec{Name: "vb2", GUID: 3, Ports: []plugins.PortSpec{{Address: netip.MustParseAddr("127.0.0.3")}}}
		s.root.Send(&msg.AddDevice{Driver: host.Program{Name: "mlx"}, Spec: spec, Number: 2, Reply: node.Then(s.root, func(done msg.Done) { added <- done.Err })})
		killed := must.Get(node.Ask(s.ctx, s.root, func(r node.Reply[msg.Named]) node.Message {
			return &msg.Act{Rule: fault.Rule{Do: fault.Kill, Target: "driver/mlx", Panic: s.panics}, Reply: r}
		}))
		s.want("the kill", killed.Err, nil)
		s.want("adding the device", <-added, nil)
		if n := s.restarts("driver/mlx"); n != 1 {
			s.t.Errorf("%d restarts", n)
		}
		must.Get(node.Ask(s.ctx, s.root, func(r node.Reply[msg.Done]) node.Message { return &msg.RemoveDevice{Name: spec.Name, Reply: r} }))
		must.Get(node.Ask(s.ctx, s.root, func(r node.Reply[msg.Done]) node.Message { return &msg.StopIdleDrivers{Reply: r} }))
	})
}
