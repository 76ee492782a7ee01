package stack_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/fault"
)

// shifting differs from one round to the next in a port of vb0, and in which
// other device there is.
func shifting(round int) *conf.Config {
	port := func(n int) conf.Port { return conf.Port{Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(n)})} }
	return &conf.Config{Devices: []conf.Device{
		{Name: "vb0", Ports: []conf.Port{port(1), port(2 + round%2)}},
		{Name: fmt.Sprint("other", round%3), Driver: []string{"roce", "roce", "mlx"}[round%3], Ports: []conf.Port{port(4 + round/2%2)}},
	}}
}

// A reload may fail when its steps are struck, but none may hang or panic, and
// the next must put the stack right.
func TestReloadsAmongFaults(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	core, logged := observer.New(zap.ErrorLevel)
	running, err := stack.Start(ctx, stack.Options{Config: shifting(0), Logger: zap.New(core)})
	if err != nil {
		t.Fatal(err)
	}
	defer running.Close()
	session, err := rdma.Join(ctx, running.Socket())
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()

	const rounds = 10
	for round := 1; round <= rounds; round++ {
		var striking sync.WaitGroup
		reloaded := make(chan struct{})
		for _, actions := range [][]fault.Rule{
			{{Do: fault.Kill, Target: "*"}, {Do: fault.Unplug, Target: "other*"}, {Do: fault.Replug, Target: "other*"}},
			{{Do: fault.Down, Target: "vb0/port/*"}, {Do: fault.Kill, Target: "driver/*"}, {Do: fault.Up, Target: "vb0/port/*"}},
		} {
			striking.Go(func() {
				for over := false; !over; {
					for _, action := range actions {
						if _, err := session.Inject(ctx, action); errors.Is(err, rdma.ErrLost) || errors.Is(err, syscall.EIO) {
							t.Errorf("%v: %v", action, err)
						}
					}
					select {
					case <-reloaded:
						over = true
					default:
					}
				}
			})
		}
		_, _ = running.Reload(ctx, shifting(round))
		close(reloaded)
		striking.Wait()
		if _, err := running.Reload(ctx, shifting(round)); err != nil {
			t.Fatal(err)
		}
		devices, err := session.Devices(ctx)
		if slices.Sort(devices); err != nil || !slices.Equal(devices, []string{fmt.Sprint("other", round%3), "vb0"}) {
			t.Fatalf("after round %d the devices are %v (%v)", round, devices, err)
		}
	}
	if panics := logged.FilterMessage("actor panicked").All(); len(panics) > 0 {
		t.Error(panics)
	}

	var last sync.WaitGroup
	last.Go(func() { _, _ = running.Reload(ctx, shifting(rounds+1)) })
	if err := running.Close(); err != nil {
		t.Error(err)
	}
	last.Wait()
	if _, err := running.Reload(ctx, shifting(0)); err == nil {
		t.Error("a stack that has stopped was reloaded")
	}
}
