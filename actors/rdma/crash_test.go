package rdma_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/packet"
)

// kills is how often the driver is killed under traffic, on each wire.
var kills = func() int {
	if os.Getenv("VERBENA_SOAK") != "" {
		return 1000
	}
	return 25
}()

// traffic is rounds of work on one connection, each with every byte checked.
type traffic struct {
	*rig
	client, server     *rdma.QP
	source, back       *rdma.Region
	target, inbox, sum *rdma.Region
	results            *rdma.Region
	rounds, adds       uint64
}

const (
	lanes    = 8
	laneSize = 150_000
)

func newTraffic(r *rig, l *rdma.Listener, alloc allocator) *traffic {
	client, server := r.connectTo(l)
	near, far := client.Device(), server.Device()
	x := &traffic{
		rig: r, client: client.QP(), server: server.QP(),
		source: alloc(near, 2*laneSize), back: alloc(near, lanes*laneSize), results: alloc(near, lanes*8),
		target: alloc(far, lanes*laneSize), inbox: alloc(far, lanes*laneSize), sum: alloc(far, 8),
	}
	fill(x.source.Bytes(), 1)
	return x
}

// round has a SEND, a WRITE, a READ and an add in flight for each lane.
func (x *traffic) round() error {
	ops := []ib.WCOpcode{ib.WCSend, ib.WCWrite, ib.WCRead, ib.WCFetchAdd}
	first := x.rounds * lanes * uint64(len(ops))
	x.rounds++
	var sent [lanes][]byte
	for lane := range lanes {
		size, from, at, id := rand.IntN(laneSize>>rand.IntN(12)), rand.IntN(laneSize), lane*laneSize, first+uint64(lane*len(ops))
		sent[lane] = x.source.Bytes()[from:][:size]
		if err := errors.Join(
			x.server.PostRecv(id, x.inbox.Span(at, laneSize)),
			x.client.Post(rdma.Work{ID: id, Op: ib.WRSend, Local: span(x.source, from, size)}),
			x.client.Post(rdma.Work{ID: id + 1, Op: ib.WRWrite, Local: span(x.source, from, size), Remote: x.target.Remote(at)}),
			x.client.Post(rdma.Work{ID: id + 2, Op: ib.WRRead, Local: span(x.back, at, size), Remote: x.target.Remote(at)}),
			x.client.Post(rdma.Work{ID: id + 3, Op: ib.WRFetchAdd, Local: span(x.results, lane*8, 8), Remote: x.sum.Remote(0), CompareAdd: 1}),
		); err != nil {
			return err
		}
	}
	for lane, want := range sent {
		id := first + uint64(lane*len(ops))
		for i, op := range ops {
			if c, err := x.client.SendCQ().Next(x.ctx); err != nil || c.ID != id+uint64(i) || c.Opcode != op {
				return errors.Join(err, fmt.Errorf("%v %d completed as %+v", op, id+uint64(i), c))
			}
		}
		if c, err := x.server.RecvCQ().Next(x.ctx); err != nil || c.ID != id || int(c.Bytes) != len(want) {
			return errors.Join(err, fmt.Errorf("SEND %d of %d bytes arrived as %+v", id, len(want), c))
		}
		for name, region := range map[string]*rdma.Region{"SEND": x.inbox, "WRITE": x.target, "READ": x.back} {
			if !bytes.Equal(region.Bytes()[lane*laneSize:][:len(want)], want) {
				return fmt.Errorf("the %d bytes of the %s after %d are wrong", len(want), name, id)
			}
		}
		if found := binary.NativeEndian.Uint64(x.results.Bytes()[lane*8:]); found != x.adds {
			return fmt.Errorf("add %d found %d", x.adds, found)
		}
		x.adds++
	}
	return nil
}

// makeAndDestroy uses every command that leaves something in the driver.
func (r *rig) makeAndDestroy() error {
	a, b := r.device("vb0"), r.device("vb1")
	one, two := must.Get(a.NewQP(ud)), must.Get(b.NewQP(ud))
	bringUp(one, ib.UD, 0, ib.Address{}, 0)
	must.Do(one.Modify(ib.QPAttr{State: ib.QPReset}, ib.AttrState))
	address, h, from, to := must.Get(a.NewAddress(addressOf(b))), r.handMade(rc, rc, 0), private(a, 64), shared(b, 64)
	fill(from.Bytes(), rand.Uint64())
	_, err := r.run(h.a, rdma.Work{Op: ib.WRWrite, Local: span(from, 0, 64), Remote: to.Remote(0)})
	if !bytes.Equal(from.Bytes(), to.Bytes()) {
		err = errors.Join(err, errors.New("a new queue pair's WRITE is wrong"))
	}
	return errors.Join(err, one.Close(), two.Close(), address.Close(), h.a.Close(), h.b.Close(), from.Close(), to.Close())
}

// driverPID waits for the driver to run.
func (r *rig) driverPID() (pid int) {
	r.eventually("the driver runs", func() bool {
		driver := r.actors(abi.KindDriver)[0]
		if driver.State == "FAILED" {
			r.t.Fatal(driver.Detail)
		}
		pid = driver.PID
		return pid != 0
	})
	return pid
}

// newUDPRig starts a stack whose one device is at a free loopback address.
func newUDPRig(t *testing.T) (*rig, netip.Addr) {
	for {
		addr := netip.AddrFrom4([4]byte{127, byte(1 + rand.IntN(250)), byte(rand.IntN(256)), byte(1 + rand.IntN(250))})
		options := stack.Options{Logger: zap.NewNop(), Config: &conf.Config{Devices: []conf.Device{{
			Name: "vb0", Options: conf.Options{"wire": "udp"}, Ports: []conf.Port{{Address: addr}},
		}}}}
		if probe, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, packet.UDPPort))); !errors.Is(err, syscall.EADDRINUSE) {
			must.Do(errors.Join(err, probe.Close()))
			return newRigWith(t, options), addr
		}
	}
}

func TestSoakDriverKillsOnTheLocalWire(t *testing.T) {
	r := newRig(t)
	killUnderTraffic(t, r, r, addr1, r.join().makeAndDestroy, r.join().makeAndDestroy)
}

// Either end's driver is killed, and the other lives on as a remote peer would.
func TestSoakDriverKillsOnTheUDPWire(t *testing.T) {
	near, _ := newUDPRig(t)
	far, addr := newUDPRig(t)
	killUnderTraffic(t, near, far, addr)
}

func killUnderTraffic(t *testing.T, r, far *rig, addr netip.Addr, commands ...func() error) {
	flows := []*traffic{newTraffic(r, far.listen(addr), shared), newTraffic(r, far.listen(addr), private)}
	probe, _ := r.connectTo(far.listen(addr))
	var (
		stop                  atomic.Bool
		running               sync.WaitGroup
		rounds, made, dialled atomic.Int64
	)
	repeat := func(count *atomic.Int64, step func() error) {
		running.Go(func() {
			for ; !stop.Load(); count.Add(1) {
				if err := step(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for _, x := range flows {
		repeat(&rounds, x.round)
	}
	for _, step := range commands {
		repeat(&made, step)
	}
	for range 2 {
		s, l := r.join(), far.join().listen(addr)
		repeat(&dialled, func() error {
			client, server := s.connectTo(l)
			return errors.Join(must.ErrorOf(r.run(client.QP(), rdma.Work{Op: ib.WRWrite})), client.Close(), server.Close())
		})
	}

	// A pause lasts from asking for the kill until new work has completed.
	var pauses []time.Duration
	for len(pauses) < kills && !t.Failed() {
		time.Sleep(rand.N(40 * time.Millisecond))
		began := time.Now()
		must.Get([]*rig{r, far}[rand.IntN(2)].Kill(r.ctx, "driver/roce"))
		must.Get(r.run(probe.QP(), rdma.Work{Op: ib.WRWrite}))
		pauses = append(pauses, time.Since(began))
	}
	stop.Store(true)
	running.Wait()

	for _, x := range flows {
		must.Do(x.round())
		if sum := binary.NativeEndian.Uint64(x.sum.Bytes()); sum != x.adds {
			t.Errorf("%d adds left %d", x.adds, sum)
		}
		for _, cq := range []*rdma.CQ{x.client.SendCQ(), x.server.RecvCQ()} {
			if out := make([]rdma.Completion, 1); must.Get(cq.Poll(out)) != 0 {
				t.Errorf("a spare completion: %+v", out)
			}
		}
	}
	restarts := r.actors(abi.KindDriver)[0].Restarts
	if far != r {
		restarts += far.actors(abi.KindDriver)[0].Restarts
	}
	if restarts != kills {
		t.Fatalf("%d kills caused %d restarts", kills, restarts)
	}
	slices.Sort(pauses)
	t.Logf("pause: median %v, 99th percentile %v, longest %v", pauses[kills/2], pauses[kills*99/100], pauses[kills-1])
	t.Logf("%d kills: %d rounds of traffic with %d adds, %d rounds of commands, %d connections",
		kills, rounds.Load(), flows[0].adds+flows[1].adds, made.Load(), dialled.Load())
}

// newScriptedRig runs a shell command before each successor of the driver.
func newScriptedRig(t *testing.T, command string, log *zap.Logger) *rig {
	config := conf.Default()
	config.Drivers = map[string]conf.Driver{"scripted": {Path: "/bin/sh", Args: []string{
		"-c", `if test -e "$0"; then ` + command + `; fi; : >"$0"; VERBENA_BUILTIN_DRIVER=roce exec "$1"`,
		filepath.Join(t.TempDir(), "started"), must.Get(os.Executable()),
	}}}
	for i := range config.Devices {
		config.Devices[i].Driver = "scripted"
	}
	return newRigWith(t, stack.Options{Config: config, Logger: log})
}

func TestARequestWaitsForTheSuccessor(t *testing.T) {
	t.Parallel()
	gate := filepath.Join(t.TempDir(), "gate")
	core, logged := observer.New(zap.DebugLevel)
	r := newScriptedRig(t, "until test -e "+gate+"; do sleep 0.01; done", zap.New(core))
	l := r.listen(addr1)
	client := r.dial(l.Addr())
	must.Do(syscall.Kill(r.driverPID(), syscall.SIGKILL))
	r.eventually("the death is noticed", func() bool { return logged.FilterMessage("starting a successor").Len() > 0 })
	connected := background(func() error { return client.Connect(r.ctx, rdma.Params{}) })
	r.eventually("the request leaves its port", func() bool { return logged.FilterMessage("sent").Len() > 0 })
	must.Do(os.WriteFile(gate, nil, 0o600))
	must.Do(must.Get(l.Next(r.ctx)).Reject(nil))
	wantError(t, "Connect", connected(), rdma.ErrRejected)
	if lost := r.counter("driver/scripted", "drops/mad_undelivered"); lost != 0 {
		t.Errorf("%d MADs were dropped", lost)
	}
}

func TestADriverThatKeepsDyingIsGivenUpOn(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"exit 1", "sleep 0.26; exit 1"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			testGivingUp(t, newScriptedRig(t, command, zap.NewNop()))
		})
	}
}

func testGivingUp(t *testing.T, r *rig) {
	client, _ := r.connect()
	must.Do(client.QP().PostRecv(7))
	l := r.listen(addr1)
	must.Do(syscall.Kill(r.driverPID(), syscall.SIGKILL))
	r.eventually("commands fail", func() bool { return must.ErrorOf(client.QP().Query()) != nil })
	wantError(t, "a command", must.ErrorOf(client.Device().NewCQ(1)), rdma.ErrLost)
	// There is no driver to flush it, so the stack must.
	if c, err := client.QP().RecvCQ().Next(r.ctx); c.ID != 7 || !errors.Is(err, ib.WCFlushed) {
		t.Errorf("the receive ended as %+v, %v", c, err)
	}
	wantError(t, "a wait", must.ErrorOf(client.QP().RecvCQ().Next(r.ctx)), rdma.ErrLost)
	wantError(t, "a post", client.QP().PostRecv(0), rdma.ErrLost)
	wantError(t, "a listener", must.ErrorOf(l.Next(r.ctx)), rdma.ErrLost)
	wantError(t, "the listener again", must.ErrorOf(l.Next(r.ctx)), rdma.ErrLost)
	<-client.Done()
	wantError(t, "the connection", client.Err(), rdma.ErrLost)
	if driver := r.actors(abi.KindDriver)[0]; driver.State != "FAILED" || !strings.Contains(driver.Detail, "crashed 11 times in a row") {
		t.Errorf("the driver is %+v", driver)
	}
	wantError(t, "opening the device", must.ErrorOf(r.Device(r.ctx, "vb0")), rdma.ErrNoDevice)
}
