package stacktest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stacktest"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

// hang is how long a call may take before it is said to hang.
const hang = 90 * time.Second

func address(device int) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, byte(device + 1)}) }

// connection is two ends, of which either may be nil.
type connection struct{ client, server *rdma.Endpoint }

// connect goes as far as it can between two devices.
func connect(ctx context.Context, near, far *rdma.Session, from, to int) (c connection, err error) {
	listener, err := far.NewListener(ctx, netip.AddrPortFrom(address(to), 0))
	if err != nil {
		return c, err
	}
	defer listener.Close()
	if c.client, err = near.Resolve(ctx, address(from), listener.Addr()); err != nil {
		return c, err
	}
	if _, err := c.client.NewQP(rdma.QPConfig{}); err != nil {
		return c, err
	}
	// A listener is owed no request once the client has given up.
	asking, gaveUp := context.WithCancel(ctx)
	connected := make(chan error, 1)
	go func() {
		defer gaveUp()
		connected <- c.client.Connect(ctx, rdma.Params{})
	}()
	server, err := listener.Next(asking)
	if err == nil {
		if _, err = server.NewQP(rdma.QPConfig{}); err == nil {
			err = server.Accept(ctx, rdma.Params{})
		}
		if err != nil {
			server.Close()
			server = nil
		}
	}
	err = errors.Join(err, <-connected)
	return connection{c.client, server}, err
}

func (c connection) close() {
	for _, e := range []*rdma.Endpoint{c.client, c.server} {
		if e != nil {
			e.Close()
		}
	}
}

// send moves one empty message.
func (c connection) send(ctx context.Context) error {
	client, server := c.client.QP(), c.server.QP()
	if err := errors.Join(server.PostRecv(0), client.Post(rdma.Work{Op: ib.WRSend})); err != nil {
		return err
	}
	if _, err := client.SendCQ().Next(ctx); err != nil {
		return err
	}
	_, err := server.RecvCQ().Next(ctx)
	return err
}

// churn makes and ends one connection, and reports whether it was established.
// Anything may fail, but each end must be told of its end, and its work flushed.
func churn(ctx context.Context, near, far *rdma.Session, linger time.Duration) (established bool, err error) {
	c, err := connect(ctx, near, far, 0, 1)
	defer c.close()
	if err != nil {
		return false, ctx.Err()
	}
	if c.send(ctx) == nil {
		select {
		case <-c.client.Done():
		case <-c.server.Done():
		case <-time.After(linger):
		}
	}
	for _, e := range []*rdma.Endpoint{c.client, c.server} {
		posted := e.QP().PostRecv(1) == nil
		_ = e.Disconnect(ctx) // Even if this is refused, the end must come.
		select {
		case <-e.Done():
		case <-ctx.Done():
			return true, errors.New("an end had no final event")
		}
		if !posted {
			continue
		}
		if _, err := e.QP().RecvCQ().Next(ctx); errors.Is(err, context.DeadlineExceeded) {
			return true, fmt.Errorf("a receive was never flushed after %w", e.Err())
		}
	}
	return true, ctx.Err()
}

// holdings is what the stack, its clients and its driver have.
type holdings struct{ actors, goroutines, descriptors, mappings, driverDescriptors, driverMappings int }

func holdingsOf(t *testing.T, s *stacktest.Stack) (h holdings) {
	count := func(process string) (descriptors, mappings int) {
		entries, dirErr := os.ReadDir("/proc/" + process + "/fd")
		maps, mapsErr := os.ReadFile("/proc/" + process + "/maps")
		if err := errors.Join(dirErr, mapsErr); err != nil {
			t.Fatal(err)
		}
		return len(entries), strings.Count(string(maps), "memfd:")
	}
	actors := s.Status().Actors
	driver := actors[slices.IndexFunc(actors, func(a rdma.Actor) bool { return a.Kind == abi.KindDriver })]
	time.Sleep(20 * time.Millisecond) // The query's own connection is closing.
	h.actors, h.goroutines = len(actors), runtime.NumGoroutine()
	h.descriptors, h.mappings = count("self")
	h.driverDescriptors, h.driverMappings = count(fmt.Sprint(driver.PID))
	return h
}

func (h holdings) within(limit holdings) bool {
	return h.actors == limit.actors && h.goroutines <= limit.goroutines && h.descriptors <= limit.descriptors && h.mappings <= limit.mappings &&
		h.driverDescriptors <= limit.driverDescriptors && h.driverMappings <= limit.driverMappings
}

// Workers churn connections between vb0 and vb1 while actors are killed. One
// between vb2 and vb3 shares their driver, and must notice nothing.
func TestSoakRandomKillsUnderChurn(t *testing.T) {
	kills := 250
	if os.Getenv("VERBENA_SOAK") != "" {
		kills = 10_000
	}
	config := &conf.Config{Log: conf.Log{Level: conf.LogError}}
	for i := range 4 {
		config.Devices = append(config.Devices, conf.Device{Name: fmt.Sprint("vb", i), Ports: []conf.Port{{Address: address(i)}}})
	}
	s := stacktest.Start(t, stacktest.Options{Config: config, TimeScale: 0.002, RequireTraffic: true})
	random := rand.New(rand.NewPCG(s.Report().Seed, 0))

	bystander, err := connect(t.Context(), s.Session, s.Session, 2, 3)
	// With timers this short, a busy machine can pass for a dead peer.
	for try := 0; err != nil; try++ {
		if bystander.close(); try == 20 {
			t.Fatal(err)
		}
		bystander, err = connect(t.Context(), s.Session, s.Session, 2, 3)
	}
	var spared []string
	for _, a := range s.Status().Actors {
		if a.Kind == abi.KindClient || strings.HasPrefix(a.Path, "vb2") || strings.HasPrefix(a.Path, "vb3") {
			spared = append(spared, a.Path)
		}
	}
	before := holdingsOf(t, s)
	// Finalizers would close what was forgotten, and hide the leak. The limit
	// is reached only in the long form.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(4 << 30))

	var (
		stop        atomic.Bool
		workers     sync.WaitGroup
		established atomic.Int64
	)
	defer workers.Wait()
	defer stop.Store(true)
	for worker := range 6 {
		workers.Go(func() {
			for !stop.Load() && !t.Failed() {
				if err := churnSessions(s.Session.Socket(), time.Duration(worker)*10*time.Millisecond, &established); err != nil {
					t.Error(err)
				}
			}
		})
	}

	killed := map[abi.ActorKind]int{}
	for n := 0; n < kills && !t.Failed(); n++ {
		// A new driver starts with nothing leaked, so the last must live a while.
		kind := chooseKind(random, n < kills/2)
		// Kills can outrun the workers, and would then meet only handshakes.
		for established.Load() < int64(n/3) && !t.Failed() {
			time.Sleep(time.Millisecond)
		}
		killOne(t, s, random, kind, spared)
		killed[kind]++
		ctx, cancel := context.WithTimeout(t.Context(), hang)
		if err := errors.Join(bystander.send(ctx), bystander.client.Err(), bystander.server.Err()); err != nil {
			t.Errorf("after %d kills, the last of a %s, the unrelated connection has %v", n+1, kind, err)
		}
		cancel()
	}
	stop.Store(true)
	workers.Wait()

	after := holdingsOf(t, s)
	for deadline := time.Now().Add(hang / 3); !after.within(before) && time.Now().Before(deadline); {
		after = holdingsOf(t, s)
	}
	if !after.within(before) || established.Load() == 0 {
		t.Errorf("after %d connections: %+v, but at the start %+v", established.Load(), after, before)
	}
	t.Logf("killed %v under %d connections; %+v before, %+v after", killed, established.Load(), before, after)
}

// churnSessions uses two sessions for several connections, as a program would
// that carries on after a failure.
func churnSessions(socket string, linger time.Duration, established *atomic.Int64) error {
	ctx, cancel := context.WithTimeout(context.Background(), hang)
	defer cancel()
	var sessions [2]*rdma.Session
	for i := range sessions {
		var err error
		if sessions[i], err = rdma.Join(ctx, socket); err != nil {
			return err
		}
		defer sessions[i].Close() //nolint:gocritic // Both last to the end.
	}
	for range 4 {
		made, err := churn(ctx, sessions[0], sessions[1], linger)
		if err != nil {
			return err
		} else if made {
			established.Add(1)
		}
	}
	return nil
}

func chooseKind(random *rand.Rand, driverToo bool) abi.ActorKind {
	switch n := random.IntN(100); {
	case n < 3 && driverToo:
		return abi.KindDriver
	case n < 10:
		return abi.KindDevice
	case n < 25:
		return abi.KindPort
	case n < 55:
		return abi.KindClient
	}
	return abi.KindCMID
}

// killOne waits until there is an actor of the kind, and one has been caught alive.
func killOne(t *testing.T, s *stacktest.Stack, random *rand.Rand, kind abi.ActorKind, spared []string) {
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	choice, how := random.Uint32(), fault.Rule{Do: fault.Kill, Silent: random.IntN(4) == 0, Panic: random.IntN(2) == 0}
	for !t.Failed() {
		victims := slices.DeleteFunc(s.Status().Actors, func(a rdma.Actor) bool { return a.Kind != kind || slices.Contains(spared, a.Path) })
		err := ctx.Err()
		if len(victims) > 0 {
			how.Target = victims[int(choice)%len(victims)].Path
			if _, err = s.Session.Inject(ctx, how); err == nil {
				return
			}
		}
		if err != nil && !errors.Is(err, syscall.ENOENT) {
			t.Errorf("killing a %s: %v", kind, err)
		}
		time.Sleep(time.Millisecond)
	}
}
