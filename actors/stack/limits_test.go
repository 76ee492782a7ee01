package stack_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// Each test here reaches a limit that the manual states, is refused in words,
// and finds room again after giving one back.

func wantRefusal(t *testing.T, err error, errno syscall.Errno, words string) {
	t.Helper()
	if wantError(t, "past the limit", err, errno); err != nil && !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %q", err, words)
	}
}

func TestClientsAreLimited(t *testing.T) {
	s := start(t, nil)
	first := openCM(t, s)
	var last wire
	for i := range 4095 {
		// The kernel's queue of connections not yet accepted may be a short one.
		if last = dial(t, s); i%64 == 0 {
			must.Get(last.frame(abi.RequestHeader{Op: abi.OpOpenCM}, nil))
		}
	}
	must.Get(last.frame(abi.RequestHeader{Op: abi.OpOpenCM}, nil))
	wantRefusal(t, must.ErrorOf(rdma.Join(t.Context(), s.Socket())), syscall.EMFILE, "its limit of 4096 clients")
	must.Do(first.SetDeadline(time.Now().Add(patience)))
	first.newID(cm.PortSpaceTCP)

	last.Close()
	for deadline := time.Now().Add(patience); must.ErrorOf(rdma.Join(t.Context(), s.Socket())) != nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a client that has left keeps its place")
		}
	}
}

func TestEventChannelsAreLimited(t *testing.T) {
	s := start(t, nil)
	first := openCM(t, s)
	for range 4095 {
		must.Do(first.SetDeadline(time.Now().Add(patience)))
		first.openChannel().ready.Close()
	}
	wantRefusal(t, must.ErrorOf(first.frame(abi.RequestHeader{Op: abi.OpOpenChannel}, nil)), syscall.EMFILE, "4096 event channels")
	openCM(t, s).newID(cm.PortSpaceTCP)
	must.Get(first.frame(abi.RequestHeader{Op: abi.OpCloseChannel, File: first.handle}, nil))
	first.openChannel().newID(cm.PortSpaceTCP)
}

func TestCompletionChannelsAreLimited(t *testing.T) {
	s := start(t, nil)
	v := openVerbs(t, s)
	var last reply
	for range 1024 {
		must.Do(v.SetDeadline(time.Now().Add(patience)))
		last = must.Get(v.do(&abi.CreateChannel{}))
		fdpass.CloseAll(last.files...)
	}
	wantRefusal(t, must.ErrorOf(v.do(&abi.CreateChannel{})), syscall.EMFILE, "1024 channels and shared buffers")
	must.Get(openVerbs(t, s).do(&abi.CreateChannel{}))
	must.Get(v.frame(abi.RequestHeader{Op: abi.OpCloseChannel, File: last.File}, nil))
	must.Get(v.do(&abi.CreateChannel{}))
}

func TestRulesAreLimited(t *testing.T) {
	config := conf.Default()
	rule := func(i int) fault.Rule { return fault.Rule{Name: fmt.Sprint("r", i), On: "cm.lap", Do: fault.Drop} }
	for i := range 256 {
		config.Faults = append(config.Faults, rule(i))
	}
	session := must.Get(rdma.Join(t.Context(), start(t, config).Socket()))
	defer session.Close()
	wantRefusal(t, must.ErrorOf(session.AddFault(t.Context(), rule(256))), syscall.EINVAL, "its limit of 256 rules")
	must.Do(session.RemoveFault(t.Context(), "r0"))
	must.Get(session.AddFault(t.Context(), rule(256)))
}
