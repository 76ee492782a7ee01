package adapter_test

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"reflect"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// This file plays the stack and two programs, for a driver in this process.

const (
	channel, completions, queuePair plugins.Handle = 1, 1, 1

	allAccess = ib.AccessLocalWrite | ib.AccessRemote
	cookie    = 0xC00C1E
	patience  = 30 * time.Second
)

func mapPages(t *testing.T, size int) []byte {
	mem := must.Get(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	t.Cleanup(func() { must.Do(unix.Munmap(mem)) })
	return mem
}

func addrOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(&b[0]))) }

func dup(f *os.File) *os.File {
	if f == nil {
		return nil
	}
	return os.NewFile(uintptr(must.Get(unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0))), f.Name())
}

func fill(b []byte) { _, _ = rand.NewChaCha8([32]byte{byte(len(b)), b[0]}).Read(b) }

// bench is the stack. It keeps what it needs to start a driver's successor.
type bench struct {
	t      *testing.T
	driver plugins.Driver
	state  *os.File
	ledger host.Ledger
	// twice has every command repeated, as after a crash.
	twice  bool
	mads   chan plugins.Datagram
	events chan plugins.Event
}

func newBench(t *testing.T, driver plugins.Driver) *bench {
	b := &bench{t: t, state: must.Get(host.NewState("test")), mads: make(chan plugins.Datagram, 1), events: make(chan plugins.Event, 64)}
	t.Cleanup(func() { b.state.Close() })
	for id := range plugins.DeviceID(2) {
		b.ledger.Record(host.AddDevice{Spec: plugins.DeviceSpec{
			ID: id + 1, Name: "test", GUID: ib.GUID(id + 1), Ports: []plugins.PortSpec{{Address: addressOf(id + 1)}},
		}})
	}
	b.start(driver)
	t.Cleanup(func() { must.Do(b.driver.Close()) })
	return b
}

func addressOf(id plugins.DeviceID) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(id)}) }

func (b *bench) start(driver plugins.Driver) {
	b.driver = driver
	must.Do(driver.Start(plugins.Env{Stack: b, State: dup(b.state), Log: zap.NewNop()}))
	for _, request := range b.ledger.Replay() {
		switch r := request.(type) {
		case host.AddDevice:
			must.Do(driver.AddDevice(r.Spec))
			must.Do(driver.AddDevice(r.Spec))
		case host.Execute:
			b.do(r.Command)
		}
	}
	b.do(plugins.Resume{})
}

// succeed starts another driver on a copy of an idle one's state, as if that
// one had been killed.
func (b *bench) succeed(driver plugins.Driver) {
	old := b.state
	defer old.Close()
	b.counter(1, "tx_packets") // It waits for the engine to finish its step.
	b.state = must.Get(host.NewState("successor"))
	for at, err := unix.Seek(int(old.Fd()), 0, unix.SEEK_DATA); err == nil; at, err = unix.Seek(int(old.Fd()), at, unix.SEEK_DATA) {
		data := make([]byte, must.Get(unix.Seek(int(old.Fd()), at, unix.SEEK_HOLE))-at)
		must.Get(old.ReadAt(data, at))
		at += int64(must.Get(b.state.WriteAt(data, at)))
	}
	// Unlike a dead driver, this one flushes as it goes. With no work pending,
	// that changes only what a successor publishes again.
	must.Do(b.driver.Close())
	b.start(driver)
}

func (b *bench) Raise(e plugins.Event) { b.events <- e }

func (b *bench) ReceiveMAD(d plugins.Datagram) bool {
	select {
	case b.mads <- d:
		return true
	default:
		return false
	}
}

// try gives the driver its own copies of a command's files.
func (b *bench) try(command plugins.Command) (plugins.Result, error) {
	switch c := command.(type) {
	case plugins.OpenContext:
		c.Queues, c.Doorbell, c.Memory = dup(c.Queues), dup(c.Doorbell), dup(c.Memory)
		command = c
	case plugins.OpenChannel:
		c.Events = dup(c.Events)
		command = c
	case plugins.RegisterMR:
		c.Backing = dup(c.Backing)
		command = c
	}
	return b.driver.(plugins.Verbs).Execute(command)
}

func (b *bench) do(command plugins.Command) plugins.Result {
	b.t.Helper()
	result, err := b.try(command)
	if err != nil {
		b.t.Fatalf("%T: %v", command, err)
	}
	if b.twice {
		if again, err := b.try(command); err != nil || !reflect.DeepEqual(again, result) {
			b.t.Fatalf("%T gave %+v, and repeated %+v, %v", command, result, again, err)
		}
	}
	b.ledger.Record(host.Execute{Command: command})
	return result
}

func (b *bench) counter(device plugins.DeviceID, name string) uint64 {
	for _, port := range b.driver.(plugins.Counting).Counters() {
		if port.Device == device {
			return port.Values[name]
		}
	}
	return 0
}

func (b *bench) keep(f *os.File) *os.File {
	b.t.Cleanup(func() { f.Close() })
	return f
}

func (b *bench) share(size int64) (*os.File, []byte) {
	f := b.keep(must.Get(fdpass.NewMemory("test", size)))
	mem := must.Get(fdpass.Map(f, size))
	b.t.Cleanup(func() { must.Do(unix.Munmap(mem)) })
	return f, mem
}

// program is a context with a channel, a completion queue and a queue pair.
type program struct {
	*bench
	open     plugins.OpenContext
	createQP plugins.CreateQP
	guard    []byte
	notices  *os.File
	control  queue.Control
	cq       queue.CompletionRing
	sends    queue.SendRing
	receives queue.RecvRing
	lastKey  ib.Key
	// withheld, if not nil, is the end of the sends that the engine cannot yet see.
	withheld *queue.Index
	// These are reused, so that the program allocates nothing.
	scratch [8]byte
	request queue.SendWR
	list    [1]ib.SGE
}

// pair returns a program on each device, connected. Each change is applied to
// the command that opens their contexts.
func (b *bench) pair(changes ...func(*plugins.OpenContext)) (one, two *program) {
	return b.newProgram(1, 1, 2, changes), b.newProgram(2, 2, 1, changes)
}

func (b *bench) newProgram(id plugins.ContextID, device, peer plugins.DeviceID, changes []func(*plugins.OpenContext)) *program {
	p := &program{bench: b, guard: mapPages(b.t, 1)}
	queues, mem := b.share(queue.ContextBytes)
	doorbell := b.keep(os.NewFile(uintptr(must.Get(unix.Eventfd(0, unix.EFD_CLOEXEC))), "doorbell"))
	p.open = plugins.OpenContext{Context: id, Device: device, Queues: queues, Doorbell: doorbell, PID: os.Getpid(), Guard: addrOf(p.guard)}
	for _, change := range changes {
		change(&p.open)
	}
	b.do(p.open)

	events, notices, err := fdpass.Pair("channel")
	// The least that the system allows, so that a few events fill it.
	must.Do(errors.Join(err, unix.SetsockoptInt(int(events.Fd()), unix.SOL_SOCKET, unix.SO_SNDBUF, 1)))
	p.notices = b.keep(notices)
	b.do(plugins.OpenChannel{Context: id, Channel: channel, Events: b.keep(events)})

	capacity := ib.QPCap{SendWRs: 63, RecvWRs: 63, SendSGEs: 1, RecvSGEs: 1}
	cq, send, recv := queue.CompletionShape(255), queue.SendShape(capacity), queue.RecvShape(capacity)
	var space queue.Space
	for _, ring := range []*queue.Geometry{&cq, &send, &recv} {
		space.Place(ring)
	}
	p.control, p.cq = queue.OpenControl(mem), must.Get(queue.OpenCompletion(mem, cq))
	p.sends, p.receives = must.Get(queue.OpenSend(mem, send)), must.Get(queue.OpenRecv(mem, recv))
	b.do(plugins.CreateCQ{Context: id, CQ: completions, Ring: cq, Channel: channel, Cookie: cookie})
	p.createQP = plugins.CreateQP{
		Context: id, QP: queuePair, PD: 1, SendCQ: completions, RecvCQ: completions, QPN: ib.FirstQPN + ib.QPN(id) - ib.QPN(device), Type: ib.RC,
		Cap: capacity, SignalAll: true, SendRing: send, RecvRing: recv,
	}
	b.do(p.createQP)

	attr := ib.QPAttr{
		Port: 1, Access: allAccess, PathMTU: ib.MTU1024, DestQPN: ib.FirstQPN, MaxReads: 4, MaxServedReads: 4,
		MinRNRTimer: 1, Timeout: 11, RetryCount: 7, RNRRetry: ib.RetryForever,
		Address: ib.Address{DGID: ib.GIDOf(addressOf(peer)), SGIDIndex: 1, Global: true, Port: 1},
	}
	for _, mask := range []ib.QPAttrMask{
		ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccess,
		ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRecvPSN | ib.AttrMaxServedReads | ib.AttrMinRNRTimer,
		ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads,
	} {
		attr.State++
		b.do(plugins.ModifyQP{Context: id, QP: queuePair, Attr: attr, Mask: mask | ib.AttrState, Serial: uint64(attr.State)})
	}
	// The engine must let go before the memory does.
	b.t.Cleanup(func() { b.do(plugins.CloseContext{Context: id}) })
	return p
}

// buffer is registered memory.
type buffer struct {
	bytes []byte
	sge   ib.SGE
}

func (p *program) register(size int, mapped bool) buffer {
	p.lastKey++
	cmd := plugins.RegisterMR{Context: p.open.Context, PD: 1, Key: p.lastKey, Access: allAccess, Length: uint64(size)}
	bytes := mapPages(p.t, size)
	if mapped {
		cmd.Backing, bytes = p.share(int64(size))
	}
	cmd.Addr, cmd.IOVA = addrOf(bytes), addrOf(bytes)
	p.do(cmd)
	return buffer{bytes, ib.SGE{Addr: cmd.IOVA, Length: uint32(size), Key: cmd.Key}}
}

func (p *program) ring() {
	if p.control.Ring(queue.Slot(queuePair)) {
		p.scratch = [8]byte{1}
		must.Get(unix.Write(int(p.open.Doorbell.Fd()), p.scratch[:]))
	}
}

func (p *program) post(op ib.WROpcode, local, remote buffer) {
	at, _ := p.sends.Producer()
	if p.withheld != nil {
		at = *p.withheld
	}
	p.list[0] = local.sge
	p.request = queue.SendWR{Opcode: op, SGEs: p.list[:], RemoteAddr: remote.sge.Addr, RKey: remote.sge.Key, CompareAdd: 1}
	p.sends.Write(at, &p.request)
	if p.withheld != nil {
		*p.withheld = p.sends.Next(at)
		return
	}
	p.sends.SetProducer(p.sends.Next(at))
	p.ring()
}

func (p *program) postRecv(into buffer) {
	at, _ := p.receives.Producer()
	p.list[0] = into.sge
	p.receives.Write(at, &queue.RecvWR{SGEs: p.list[:]})
	p.receives.SetProducer(p.receives.Next(at))
	p.ring()
}

// complete waits for a completion, which must have that status.
func (p *program) complete(want ib.WCStatus) {
	at, _ := p.cq.Consumer()
	for start := time.Now(); ; _, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) {
		if end, _ := p.cq.Producer(); end != at {
			break
		}
		if time.Since(start) > patience {
			p.t.Fatal("no completion came")
		}
	}
	if c := p.cq.Read(at); c.Status != want {
		p.t.Fatalf("%v completed with %v, want %v", c.Opcode, c.Status, want)
	}
	p.cq.SetConsumer(p.cq.Next(at))
}

func (p *program) arm() { p.control.Arm(queue.Slot(completions), queue.ArmAll) }

// notice waits for a completion event.
func (p *program) notice() {
	if record := p.scratch[:must.Get(unix.Read(int(p.notices.Fd()), p.scratch[:]))]; abi.UserHandleOf(record) != cookie {
		p.t.Fatalf("the event is %x", record)
	}
}
