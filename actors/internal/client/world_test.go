package client_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/client"
	"github.com/verbena-rdma/verbena/actors/internal/device"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/timeline"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

var (
	activeAddr  = netip.MustParseAddrPort("192.0.2.1:40000")
	passiveAddr = netip.MustParseAddrPort("192.0.2.2:7471")
)

// world is two hosts' real clients, devices, ports and cm_ids, on a virtual
// clock. It is itself the actor that stands in for their root and their driver.
type world struct {
	t       *testing.T
	self    node.Ref
	began   time.Time
	devices map[netip.Addr]*msg.Device
	ports   map[ib.GID]node.Ref
	change  func(mad.Message) mad.Message
	// space is that of the latest binding.
	space     cm.PortSpace
	timeScale float64
	// driverLag is how long the driver takes to answer a ping.
	driverLag time.Duration
	// rules are those that the world judges by, as the root would.
	rules   *msg.Rules
	tallies map[judge.ID]*judge.Tally
	// active and passive are the two programs.
	active, passive *program
}

// tamper sets what happens to each MAD on the wire. It returns nil to lose one.
type tamper struct{ change func(mad.Message) mad.Message }

func (w *world) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		notes := timeline.Spawn(ctx, zap.NewNop())
		for i, addr := range []netip.Addr{activeAddr.Addr(), passiveAddr.Addr()} {
			d := &msg.Device{ID: plugins.DeviceID(i + 1), Name: fmt.Sprint("vb", i), Attr: ib.DeviceAttr{
				GUID: ib.GUID(i + 1), AckDelay: cm.DefaultAckDelay, Ports: []ib.PortAttr{{
					State: ib.PortActive, LinkLayer: ib.LinkEthernet, MTU: ib.MTU1024, GIDs: []ib.GID{ib.GIDOf(addr)}, PKeys: []ib.PKey{ib.DefaultPKey},
				}},
			}}
			w.devices[addr] = d
			device.Spawn(ctx, device.Config{Info: d, Root: w.self, TimeScale: w.timeScale, Driver: w.self, Timeline: notes, Log: zap.NewNop()})
		}
		for i, p := range []*program{w.active, w.passive} {
			p.actor = client.Spawn(ctx, client.Config{Number: client.Number(i + 1), Op: abi.OpOpenCM, Root: w.self, Log: zap.NewNop()})
		}
	case *msg.Rules:
		w.rules = m
		for _, to := range []node.Ref{w.active.actor, w.passive.actor, w.devices[activeAddr.Addr()].Actor, w.devices[passiveAddr.Addr()].Actor} {
			to.Send(m)
		}
	case *msg.Consult:
		w.judge(m)
	case *msg.DriverCall:
		if call, is := m.Request.(host.Execute); is && call.Command == (plugins.Ping{}) {
			time.AfterFunc(w.driverLag, func() { m.Reply.Send(host.Reply{}) })
		}
	case *tamper:
		w.change = m.change
	case *msg.Attach:
		if m.Port != 0 {
			w.ports[ib.GIDOf([]netip.AddrPort{activeAddr, passiveAddr}[m.Device-1].Addr())] = m.Actor
		}
	case *msg.Transmit:
		d := m.Datagram
		sent, err := mad.Decode((*mad.MAD)(&d.MAD))
		if err != nil {
			w.ports[d.Route.Dest].Send(&msg.Arrival{Datagram: d})
		} else if arriving := w.change(sent); arriving != nil {
			d.MAD, d.Port = mad.Encode(arriving), 1
			w.ports[d.Route.Dest].Send(&msg.Arrival{Datagram: d})
		}
	case *msg.Bind:
		d := w.devices[m.Source.Addr()]
		m.Reply.Send(msg.Bound{Source: m.Source, Dest: m.Dest, Device: d, Attr: &d.Attr, Port: 1, MTU: ib.MTU1024})
		w.space = m.Space
	case *msg.Unbind:
		if m.Owner.Client == w.passive.actor {
			w.devices[passiveAddr.Addr()].Actor.Send(&msg.RemoveListener{Owner: m.Owner, Service: w.space.ServiceID(passiveAddr.Port())})
		}
	case *msg.Listen:
		w.devices[passiveAddr.Addr()].Actor.Send(&msg.AddListener{
			Owner: m.Owner, Service: w.space.ServiceID(passiveAddr.Port()), Type: m.Type, Addr: passiveAddr.Addr(),
		})
		m.Reply.Send(msg.Done{})
	}
}

// scenario runs a test in a new world.
func scenario(t *testing.T, test func(w *world, a, p *program)) { scaledScenario(t, 1, test) }

func scaledScenario(t *testing.T, timeScale float64, test func(w *world, a, p *program)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, began: time.Now(), timeScale: timeScale, devices: map[netip.Addr]*msg.Device{}, ports: map[ib.GID]node.Ref{}}
		w.active, w.passive = &program{world: w}, &program{world: w}
		node.SpawnTop(node.NewSystem(zap.NewNop()), nil, zap.NewNop(), func(self node.Ref) actor.Actor { w.self = self; return w })
		defer func() {
			w.self.Stop()
			time.Sleep(time.Minute) // The library's throttles have timers to run out.
		}()
		w.lose()
		w.active.open()
		w.passive.open()
		test(w, w.active, w.passive)
	})
}

func (w *world) tamper(change func(mad.Message) mad.Message) {
	w.self.Send(&tamper{change})
	synctest.Wait()
}

// lose has the wire lose those messages from now on, and no others.
func (w *world) lose(lost ...mad.Attribute) {
	w.tamper(func(m mad.Message) mad.Message {
		if slices.Contains(lost, m.Attribute()) {
			return nil
		}
		return m
	})
}

// until moves the clock to that many milliseconds from the start.
func (w *world) until(ms int) {
	time.Sleep(time.Until(w.began.Add(time.Duration(ms) * time.Millisecond)))
	synctest.Wait()
}

// program is a user of RDMA-CM, with one event channel.
type program struct {
	world   *world
	actor   node.Ref
	channel abi.Handle
	// id is the latest that it made or was given.
	id abi.Handle
}

func (p *program) exchange(h abi.RequestHeader, body []byte) (abi.ReplyHeader, []byte, error) {
	answer, err := node.Ask(p.world.t.Context(), p.actor, func(r node.Reply[msg.Answer]) node.Message {
		return &msg.Frame{Header: h, Body: body, Reply: r}
	})
	if err != nil {
		p.world.t.Fatal(err)
	}
	synctest.Wait()
	return abi.SplitReply(answer.Frame)
}

func (p *program) open() {
	header, _, err := p.exchange(abi.RequestHeader{Op: abi.OpOpenChannel}, nil)
	if p.channel = header.File; err != nil {
		p.world.t.Fatal(err)
	}
}

func (p *program) try(command abi.Command, response abi.Response) error {
	_, body, err := p.exchange(abi.RequestHeader{Op: abi.OpWrite, File: p.channel}, abi.EncodeCM(command))
	if err == nil && response != nil {
		_, err = abi.Split(body, response)
	}
	return err
}

func (p *program) do(command abi.Command) {
	p.world.t.Helper()
	if err := p.try(command, nil); err != nil {
		p.world.t.Fatal(err)
	}
}

// expect reads all the events there are, which must be those wanted. A status
// other than 0 follows its event's name.
func (p *program) expect(want string) {
	p.world.t.Helper()
	var got []string
	for {
		var e abi.CMEvent
		if err := p.try(&abi.GetEvent{}, &e); errors.Is(err, syscall.EAGAIN) {
			break
		} else if err != nil {
			p.world.t.Fatal(err)
		}
		if got = append(got, e.Type.String()); e.Status != 0 {
			got = append(got, fmt.Sprint(e.Status))
		}
		if e.Type == abi.ConnectRequest {
			p.id = e.ID
		}
	}
	if strings.Join(got, " ") != want {
		p.world.t.Fatalf("at %v: got %q, want %q", time.Since(p.world.began), got, want)
	}
}

func (p *program) create(space cm.PortSpace) {
	var made abi.HandleResponse
	if err := p.try(&abi.CreateID{UserHandle: 1, Space: space}, &made); err != nil {
		p.world.t.Fatal(err)
	}
	p.id = made.Handle
}

func (p *program) listen(backlog uint32) {
	p.create(cm.PortSpaceTCP)
	p.do(&abi.Bind{ID: p.id, Addr: abi.SockaddrOf(passiveAddr)})
	p.do(&abi.Listen{ID: p.id, Backlog: backlog})
}

func (p *program) param() abi.ConnParam {
	return abi.ConnParam{QPN: ib.FirstQPN + ib.QPN(p.id), Valid: true}
}

func (p *program) connect(space cm.PortSpace) {
	p.create(space)
	p.do(&abi.ResolveAddr{ID: p.id, Source: abi.SockaddrOf(activeAddr), Dest: abi.SockaddrOf(passiveAddr)})
	p.do(&abi.ResolveRoute{ID: p.id})
	p.expect("ADDR_RESOLVED ROUTE_RESOLVED")
	p.do(&abi.Connect{ID: p.id, Param: p.param()})
}

func (p *program) accept() { p.do(&abi.Accept{ID: p.id, UserHandle: 2, Param: p.param()}) }

// handshake goes as far as the RTU's being sent.
func (w *world) handshake() {
	w.t.Helper()
	w.passive.listen(0)
	w.active.connect(cm.PortSpaceTCP)
	w.passive.expect("CONNECT_REQUEST")
	w.passive.accept()
	w.active.expect("CONNECT_RESPONSE")
	w.active.do(&abi.Accept{ID: w.active.id})
}
