package rdma_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestPatternsNameActors(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.connect()
	for _, c := range []struct{ pattern, want string }{
		{"vb[01]/port/?", "vb0/port/1 vb1/port/1"},
		{"driver/*", "driver/roce"},
		{"vb1/*/*", r.actors(abi.KindCMID)[1].Path + " vb1/port/1"},
		{"*", "vb0 vb1"},
		{"client/[12]", "client/1 client/2"},
	} {
		if got := strings.Join(must.Get(r.Kill(r.ctx, c.pattern)), " "); got != c.want {
			t.Errorf("%s killed %q, want %q", c.pattern, got, c.want)
		}
	}
}

func TestAPanicOfADriversActorIsOnlyAPause(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	x, old := newTraffic(r, r.listen(addr1), private), r.driverPID()
	finished := background(x.round)
	must.Get(r.Inject(r.ctx, fault.Rule{Do: fault.Kill, Target: "driver/roce", Panic: true}))
	must.Do(errors.Join(finished(), x.round()))
	if driver := r.actors(abi.KindDriver)[0]; driver.Restarts != 1 || driver.PID == old {
		t.Errorf("the driver is %+v", driver)
	}
}

func TestTheWatchdogReplacesADriverThatHangs(t *testing.T) {
	t.Parallel()
	core, logged := observer.New(zap.WarnLevel)
	config := &conf.Config{Drivers: map[string]conf.Driver{"roce": {Watchdog: time.Second}}}
	r := newRigWith(t, stack.Options{Config: config, Logger: zap.New(core)})
	x, pid := newTraffic(r, r.listen(addr1), shared), r.driverPID()
	must.Do(syscall.Kill(pid, syscall.SIGSTOP))
	r.eventually("the hang is logged", func() bool {
		return slices.ContainsFunc(logged.All(), func(e observer.LoggedEntry) bool {
			cause, _ := e.ContextMap()["cause"].(string)
			return strings.Contains(cause, "hung, and gave no answer for 1s")
		})
	})
	must.Do(x.round())
	wantError(t, "the old process", syscall.Kill(pid, 0), syscall.ESRCH)
}

func TestAFatalCrashTakesTheDevicesWithIt(t *testing.T) {
	t.Parallel()
	// The transport's own retry would come only after minutes.
	r := newQuickRig(t, func(c *conf.Config) {
		c.TimeScale, c.Drivers = 100, map[string]conf.Driver{"roce": {OnCrash: conf.CrashFatal}}
	})
	for life := 1; life <= 2; life++ {
		client, server := r.connect()
		to := shared(server.Device(), 1)
		must.Do(server.QP().PostRecv(0))
		// A successor that carried on, even for a moment, would send this again.
		name := r.fault("on=packet.write_only,nth=1,do=delay,delay=1h")
		must.Do(client.QP().Post(rdma.Work{Op: ib.WRWrite, Inline: []byte{1}, Remote: to.Remote(0)}))
		r.eventually("the WRITE is held", func() bool { return r.rule(name).Fired == 1 })
		if life == 1 {
			r.inject(fault.Kill, "driver/roce")
		} else {
			must.Do(syscall.Kill(r.driverPID(), syscall.SIGKILL))
		}
		wantError(t, "the receive", must.ErrorOf(server.QP().RecvCQ().Next(r.ctx)), ib.WCFlushed)
		for _, e := range []*rdma.Endpoint{client, server} {
			<-e.Done()
			wantError(t, "the connection", e.Err(), rdma.ErrLost)
		}
		r.eventually("both devices are back", func() bool {
			return !slices.ContainsFunc(r.actors(abi.KindDevice), func(d rdma.Actor) bool { return d.State != "ACTIVE" || d.Restarts != life })
		})
		wantBytes(t, "the target", to.Bytes(), []byte{0})
	}
}

func TestOtherDriversOutliveOneThatIsGivenUpOn(t *testing.T) {
	t.Parallel()
	broken := filepath.Join(t.TempDir(), "broken")
	config := conf.Default()
	config.Drivers = map[string]conf.Driver{"frail": {Path: "/bin/sh", Args: []string{
		"-c", `! test -e "$0" && VERBENA_BUILTIN_DRIVER=roce exec "$1"`, broken, must.Get(os.Executable()),
	}}}
	config.Devices = append(config.Devices, conf.Device{Name: "vb2", Driver: "frail", Ports: []conf.Port{{Address: addr1.Next()}}})
	r := newRigWith(t, stack.Options{Config: config, Logger: zap.NewNop()})
	x := newTraffic(r, r.listen(addr1), shared)

	must.Do(os.WriteFile(broken, nil, 0o600))
	r.inject(fault.Kill, "driver/frail")
	r.eventually("its device has failed", func() bool { return r.actors(abi.KindDevice)[2].State == "FAILED" })
	must.Do(x.round())
	if _, err := r.Inject(r.ctx, fault.Rule{Do: fault.Replug, Target: "vb2"}); err == nil || !strings.Contains(err.Error(), `starting driver "frail"`) {
		t.Errorf("replugging while it is broken gave %v", err)
	}
	must.Do(os.Remove(broken))
	r.inject(fault.Replug, "vb2")
	must.Get(r.device("vb2").NewQP(rc))
}

func TestASilentKillTellsThePeerNothing(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	for _, target := range []string{"vb1/cm/*", "client/*"} {
		far := r.join()
		before := r.actors(abi.KindClient)
		l := far.listen(addr1)
		if target == "client/*" {
			target = r.actors(abi.KindClient)[len(before)].Path
		}
		client, server := r.connectTo(l)
		must.Do(server.QP().PostRecv(0))
		must.Get(r.Inject(r.ctx, fault.Rule{Do: fault.Kill, Target: target, Silent: true}))
		wantError(t, "the receive", must.ErrorOf(server.QP().RecvCQ().Next(r.ctx)), ib.WCFlushed)
		wantError(t, "the peer's WRITE", must.ErrorOf(r.run(client.QP(), rdma.Work{Op: ib.WRWrite})), ib.WCRetryExceeded)
		if n := r.counter("vb0/port/1", "cm_rx_msgs/dreq"); client.Err() != nil || n != 0 {
			t.Errorf("%s: the peer got %d DREQs, and has %v", target, n, client.Err())
		}
		far.listen(addr1) // The session makes itself a new client.
	}
}

func TestKillingAnOldIDSparesItsQueuePair(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	client, _ := r.connect()
	must.Do(client.Disconnect(r.ctx))
	must.Do(client.QP().Modify(ib.QPAttr{State: ib.QPReset}, ib.AttrState))
	bringUp(client.QP(), ib.RC, 99, addressOf(r.device("vb1")), 0)
	r.inject(fault.Kill, "vb0/cm/*")
	if state := must.Get(client.QP().Query()).State; state != ib.QPReadyToSend {
		t.Errorf("the queue pair is in %v", state)
	}
}

func TestKillingAnIDFailsOnlyItsOwnSessionsQueuePair(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	must.Get(must.Get(r.device("vb1").NewCMID(r.ctx)).Listen(7))
	path := cm.RoCEPath(1, netip.AddrPortFrom(addr0, 0), netip.AddrPortFrom(addr1, 0), ib.MTU1024)
	for owner, want := range map[*rig]ib.QPState{r: ib.QPError, r.join(): ib.QPReadyToSend} {
		qp := owner.handMade(rc, rc, 0).a
		must.Do(must.Get(r.device("vb0").NewCMID(r.ctx)).SendREQ(cm.REQParams{
			ServiceID: 7, QPType: ib.RC, QP: cm.QPParams{QPN: qp.Number()}, Path: path, RemoteResponseTimeout: ib.MaxTimeCode,
		}))
		r.inject(fault.Kill, "vb0/cm/*")
		if got := must.Get(qp.Query()).State; got != want {
			t.Errorf("the queue pair is in %v, want %v", got, want)
		}
	}
}

func TestKillingTheStackEndsEverything(t *testing.T) {
	t.Parallel()
	for _, panics := range []bool{false, true} {
		r := newRig(t)
		client, _ := r.connect()
		must.Get(r.run(client.QP(), rdma.Work{Op: ib.WRWrite}))
		pid := r.driverPID()
		must.Get(r.Inject(r.ctx, fault.Rule{Do: fault.Kill, Target: "stack", Panic: panics}))
		<-client.Done()
		wantError(t, "the connection", client.Err(), rdma.ErrLost)
		r.wantEvents(client.Device(), ib.EventDeviceFatal)
		r.eventually("the driver exits", func() bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) })
		if traffic := must.Get(r.Report(r.ctx)).Traffic; traffic.RxPackets != 2 {
			t.Errorf("the last report has %+v", traffic)
		}
	}
}

func TestClosingASessionLeaksNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	closed, killed := r.join(), r.join()
	closed.connect()
	must.Do(closed.Close())
	killed.connect()
	r.inject(fault.Kill, "client/*")
	if leaks := must.Get(r.Report(r.ctx)).Leaks; len(leaks) > 0 {
		t.Errorf("the report has %+v", leaks)
	}
}
