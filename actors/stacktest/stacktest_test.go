package stacktest_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stacktest"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestMain(m *testing.M) {
	// Under the race detector each driver would linger for a second as it exits.
	os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1") //nolint:errcheck // The name is valid.
	m.Run()
}

// observed is a test whose failure is only recorded.
type observed struct {
	testing.TB
	failed   bool
	output   strings.Builder
	cleanups []func()
}

func (o *observed) Cleanup(f func())                  { o.cleanups = append(o.cleanups, f) }
func (o *observed) Failed() bool                      { return o.failed }
func (o *observed) Logf(format string, args ...any)   { fmt.Fprintf(&o.output, format+"\n", args...) }
func (o *observed) Error(args ...any)                 { o.failed = true; fmt.Fprintln(&o.output, args...) }
func (o *observed) Fatal(args ...any)                 { o.Error(args...); runtime.Goexit() }
func (o *observed) Fatalf(format string, args ...any) { o.Fatal(fmt.Sprintf(format, args...)) }

// outcome runs a test, and returns its output if it has failed.
func outcome(t *testing.T, options stacktest.Options, test func(*stacktest.Stack)) string {
	o, done := &observed{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			for _, cleanup := range slices.Backward(o.cleanups) {
				cleanup()
			}
		}()
		test(stacktest.Start(o, options))
	}()
	if <-done; !o.failed {
		return ""
	}
	return o.output.String()
}

func postToUnmappedPages(s *stacktest.Stack) {
	device := must.Get(s.Session.Device(context.Background(), "vb0"))
	pages := must.Get(unix.Mmap(-1, 0, 1<<16, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	region, qp := must.Get(device.Register(pages, ib.AccessLocalWrite)), must.Get(device.NewQP(rdma.QPConfig{}))
	must.Do(qp.Modify(ib.QPAttr{State: ib.QPInit, Port: 1}, ib.AttrState|ib.AttrPKeyIndex|ib.AttrPort|ib.AttrAccess))
	must.Do(unix.Munmap(pages))
	must.Do(qp.PostRecv(0, region.Span(0, 8)))
}

func TestNoFalsePasses(t *testing.T) {
	const idle = "on=cm.rtu,do=drop"
	for name, c := range map[string]struct {
		options stacktest.Options
		test    func(*stacktest.Stack)
		want    []string
	}{
		"a rule that never fires": {
			stacktest.Options{Seed: 7}, func(s *stacktest.Stack) { s.Fault(idle); s.LinkDown("vb0/port/1") },
			[]string{"rule cm.rtu-drop (on=cm.rtu,do=drop) never fired", "VERBENA_SEED=7", "PORT_ERR"},
		},
		"a misuse": {
			stacktest.Options{Sanitize: true}, postToUnmappedPages, []string{"ERROR: Verbena: region-unmapped", "stacktest_test.go"},
		},
		"a suppressed one": {options: stacktest.Options{Sanitize: true, Suppressions: "region-unmapped:*.postToUnmappedPages"}, test: postToUnmappedPages},
		"an optional one":  {test: func(s *stacktest.Stack) { s.Fault(idle + ",optional") }},
		"a removed one":    {test: func(s *stacktest.Stack) { s.RemoveFault(s.Fault(idle)) }},
		"no traffic":       {stacktest.Options{RequireTraffic: true}, func(*stacktest.Stack) {}, []string{"no RDMA packet"}},
		"a mistyped rule":  {test: func(s *stacktest.Stack) { s.Fault("on=cm.rut,do=drop") }, want: []string{"rtu, dreq"}},
		"an unknown path":  {test: func(s *stacktest.Stack) { s.Kill("vb7") }, want: []string{"vb0, vb0/port/1, vb1"}},
		"a killed stack":   {test: func(s *stacktest.Stack) { s.Fault(idle); s.Kill("stack") }, want: []string{"never fired"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output := outcome(t, c.options, c.test)
			if (output == "") != (c.want == nil) || slices.ContainsFunc(c.want, func(part string) bool { return !strings.Contains(output, part) }) {
				t.Errorf("the test said %q, want %q", output, c.want)
			}
		})
	}
}

func TestTheVariableRepeatsASeed(t *testing.T) {
	t.Setenv("VERBENA_SEED", "0")
	if seed := stacktest.Start(t, stacktest.Options{Seed: 7}).Report().Seed; seed != 0 {
		t.Errorf("the seed is %d", seed)
	}
}

func TestAStockProgramSeesTheControls(t *testing.T) {
	t.Parallel()
	s := stacktest.Start(t, stacktest.Options{})
	wantPorts := func(active, down int) {
		t.Helper()
		output, err := s.Command("ibv_devinfo").CombinedOutput()
		if err != nil || strings.Count(string(output), "PORT_ACTIVE") != active || strings.Count(string(output), "PORT_DOWN") != down {
			t.Errorf("want %d ports active and %d down, got %v:\n%s", active, down, err, output)
		}
	}
	s.LinkDown("vb0/port/1")
	wantPorts(1, 1)
	s.Unplug("vb1")
	wantPorts(0, 1)
	s.LinkUp("vb0/port/1")
	s.Replug("vb1")
	wantPorts(2, 0)

	server := s.Command("rping", "-s", "-a", "127.0.0.2", "-p", "7000")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	s.AwaitListener(7000)
	s.Fault("on=cm.req,do=reject,reason=3")
	if output, err := s.Command("rping", "-c", "-a", "127.0.0.2", "-p", "7000").CombinedOutput(); err == nil || !strings.Contains(string(output), "REJECTED, error 3") {
		t.Errorf("got %v: %s", err, output)
	}
	if err := server.Process.Kill(); err != nil || server.Wait() == nil {
		t.Errorf("the server was not there to kill: %v", err)
	}
	if leaks := s.Report().Leaks; !slices.ContainsFunc(leaks, func(l abi.Leak) bool { return l.PID == server.Process.Pid && l.Objects["cm_id"] == 1 }) {
		t.Errorf("the killed server's id is not among %+v", leaks)
	}
}
