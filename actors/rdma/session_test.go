package rdma_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestFindingAStackAndItsDevices(t *testing.T) {
	r := newRig(t)
	t.Setenv(abi.SocketEnv, "")
	wantError(t, "no variable", must.ErrorOf(rdma.Join(r.ctx, "")), rdma.ErrNoStack)
	wantError(t, "no socket", must.ErrorOf(rdma.Join(r.ctx, filepath.Join(t.TempDir(), "s"))), rdma.ErrNoStack)
	t.Setenv(abi.SocketEnv, r.Socket())
	must.Do(must.Get(rdma.Join(r.ctx, "")).Close())
	wantError(t, "vb9", must.ErrorOf(r.Device(r.ctx, "vb9")), rdma.ErrNoDevice)
	if first, second := r.device("vb0"), r.device("vb0"); first != second {
		t.Error("a device was opened twice")
	}
}

func TestClosingTwice(t *testing.T) {
	r := newRig(t)
	client, _ := r.connect()
	d := client.Device()
	for _, object := range []interface{ Close() error }{
		shared(d, 1), private(d, 1), must.Get(d.NewCQ(1)), must.Get(d.NewQP(rc)), r.listen(addr0), client, r.join(), r,
	} {
		must.Do(object.Close())
		if err := object.Close(); !errors.Is(err, rdma.ErrClosed) {
			t.Errorf("%T: %v", object, err)
		}
	}
}

// hammer calls everything in a session over and over, each on a goroutine of
// its own. It returns once all have begun, with a way to get their first errors.
func hammer(r *rig) map[string]func() error {
	client, server := r.connect()
	d, idle, quiet, qp := client.Device(), r.listen(addr0), must.Get(client.Device().NewCQ(1)), client.QP()
	closing := func(object interface{ Close() error }, err error) error {
		if err != nil {
			return err
		}
		return object.Close()
	}
	var begun sync.WaitGroup
	waits := map[string]func() error{}
	for name, call := range map[string]func() error{
		"Post": func() error {
			runtime.Gosched()
			if err := qp.Post(rdma.Work{Op: ib.WRWrite, Unsignaled: true}); !errors.Is(err, rdma.ErrQueueFull) {
				return err
			}
			return nil
		},
		"Query":         func() error { return must.ErrorOf(server.QP().Query()) },
		"Alloc":         func() error { return closing(d.Alloc(1, 0)) },
		"NewQP":         func() error { return closing(d.NewQP(rc)) },
		"NewListener":   func() error { return closing(r.NewListener(r.ctx, netip.AddrPortFrom(addr1, 0))) },
		"Resolve":       func() error { return closing(r.Resolve(r.ctx, addr0, idle.Addr())) },
		"Status":        func() error { return must.ErrorOf(r.Status(r.ctx)) },
		"Wait":          func() error { return must.ErrorOf(quiet.Wait(r.ctx, make([]rdma.Completion, 1))) },
		"second Wait":   func() error { return must.ErrorOf(quiet.Next(r.ctx)) },
		"NextEvent":     func() error { return must.ErrorOf(d.NextEvent(r.ctx)) },
		"Listener.Next": func() error { return must.ErrorOf(idle.Next(r.ctx)) },
	} {
		begun.Add(1)
		waits[name] = background(func() (err error) {
			for begun.Done(); err == nil; {
				err = call()
			}
			return err
		})
	}
	begun.Wait()
	must.Get(r.Status(r.ctx))
	return waits
}

func TestClosingASessionUnderUse(t *testing.T) {
	r := newRig(t)
	for range 10 {
		guest := r.join()
		waits := hammer(guest)
		must.Do(guest.Close())
		for name, wait := range waits {
			wantError(t, name, wait(), rdma.ErrClosed)
		}
	}
}

func TestTheStackEndsUnderUse(t *testing.T) {
	for range 5 {
		r := newRig(t)
		guest := r.join()
		waits := hammer(guest)
		must.Do(r.Close())
		for name, wait := range waits {
			wantError(t, name, wait(), rdma.ErrLost)
		}
		must.Do(guest.Close())
	}
}

func TestClosingAnObjectWakesItsWaiters(t *testing.T) {
	r := newRig(t)
	l, unread := r.listen(addr1), r.listen(addr1)
	client := r.dial(unread.Addr())
	cq := client.QP().RecvCQ()
	waits := []func() error{background(func() error { return client.Connect(r.ctx, rdma.Params{}) })}
	for range 3 {
		waits = append(waits, background(func() error { return must.ErrorOf(cq.Next(r.ctx)) }), background(func() error { return must.ErrorOf(l.Next(r.ctx)) }))
	}
	r.eventually("the request arrives", func() bool { return len(r.actors(abi.KindCMID)) == 2 })
	must.Do(errors.Join(l.Close(), client.Close()))
	for i, wait := range waits {
		wantError(t, "waiter "+strconv.Itoa(i), wait(), rdma.ErrClosed)
	}
}

// holdings is what a process has of the things that can leak.
type holdings struct{ descriptors, mappings int }

func holdingsOf(pid int) holdings {
	dir := "/proc/" + strconv.Itoa(pid)
	return holdings{len(must.Get(os.ReadDir(dir + "/fd"))), strings.Count(string(must.Get(os.ReadFile(dir+"/maps"))), "memfd:verbena")}
}

func TestNothingIsLeftBehind(t *testing.T) {
	outer := newRig(t)
	// The collector would close what was forgotten, and hide the leak.
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	settles := func(pid int, want holdings, goroutines int) {
		t.Helper()
		outer.eventually("descriptors, mappings and goroutines are given back", func() bool {
			got := holdingsOf(pid)
			return got.descriptors <= want.descriptors && got.mappings == want.mappings && runtime.NumGoroutine() <= goroutines
		})
	}
	before, goroutinesBefore := holdingsOf(os.Getpid()), runtime.NumGoroutine()

	r := newRig(t)
	driver := r.actors(abi.KindDriver)[0].PID
	ours, theirs, goroutines := holdingsOf(os.Getpid()), holdingsOf(driver), runtime.NumGoroutine()
	guest := r.join()
	waits := hammer(guest)
	shared(guest.device("vb0"), 1<<20)
	must.Do(guest.Close())
	for _, wait := range waits {
		wantError(t, "a call", wait(), rdma.ErrClosed)
	}
	if left := len(r.actors(abi.KindClient)) + len(r.actors(abi.KindCMID)); left != 0 {
		t.Errorf("%d actors are left", left)
	}
	settles(os.Getpid(), ours, goroutines)
	settles(driver, theirs, goroutines)

	r.connect()
	must.Do(r.Close())
	settles(os.Getpid(), before, goroutinesBefore)
	wantError(t, "the stack's directory", must.ErrorOf(os.Stat(filepath.Dir(r.Socket()))), os.ErrNotExist)
	wantError(t, "the driver's process", must.ErrorOf(os.Stat("/proc/"+strconv.Itoa(driver))), os.ErrNotExist)
}

func TestAThousandConnections(t *testing.T) {
	const workers, each = 10, 100
	r := newRig(t)
	var running sync.WaitGroup
	for range workers {
		// A session has one command under way at a time.
		s := r.join()
		l := s.listen(addr1)
		open := func(e *rdma.Endpoint, cq *rdma.CQ) { must.Get(e.NewQP(rdma.QPConfig{SendCQ: cq, RecvCQ: cq})) }
		clientCQ, serverCQ := must.Get(s.device("vb0").NewCQ(4)), must.Get(s.device("vb1").NewCQ(4))
		running.Go(func() {
			for range each {
				client := must.Get(s.Resolve(r.ctx, addr0, l.Addr()))
				open(client, clientCQ)
				connected := background(func() error { return client.Connect(r.ctx, rdma.Params{}) })
				server := must.Get(l.Next(r.ctx))
				open(server, serverCQ)
				must.Do(errors.Join(server.Accept(r.ctx, rdma.Params{}), connected()))
				must.Get(r.run(client.QP(), rdma.Work{Op: ib.WRWrite}))
				must.Do(errors.Join(client.Disconnect(r.ctx), client.Close(), server.Close()))
			}
		})
	}
	running.Wait()
	r.eventually("every cm_id is gone", func() bool { return len(r.actors(abi.KindCMID)) == 0 })
	if got := r.counter("vb1/port/1", "cm_rx_msgs/req"); got < workers*each {
		t.Errorf("%d requests arrived", got)
	}
}
