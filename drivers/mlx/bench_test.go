package mlx

import (
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap/zaptest"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// links are the options of each way to attach an adapter.
var links = map[string]string{"local": "", "udp": `wire = "udp"` + "\n", "infiniband": `link = "infiniband"` + "\n"}

// bench runs the driver in this process, and plays its stack.
type bench struct {
	*testing.T
	plugins.Driver
	state     *os.File
	timeScale float64
	mads      chan plugins.Datagram
	// busy has the stack refuse MADs.
	busy   atomic.Bool
	lastID plugins.DeviceID
	// network is where no other test is likely to bind.
	network [2]byte
}

func (b *bench) ReceiveMAD(d plugins.Datagram) bool {
	if b.busy.Load() {
		return false
	}
	b.mads <- d
	return true
}

func (*bench) Raise(plugins.Event) {}

func newBench(t *testing.T, timeScale float64) *bench {
	b := &bench{
		T: t, state: must.Get(fdpass.NewMemory("state", 4<<30)), timeScale: timeScale, mads: make(chan plugins.Datagram, 1000),
		network: [2]byte{byte(1 + rand.IntN(254)), byte(rand.IntN(256))},
	}
	t.Cleanup(func() { b.state.Close() })
	b.start()
	return b
}

// start starts a driver, and tells it of the devices that it inherits.
func (b *bench) start(inherited ...*device) {
	driver, state := New(), os.NewFile(uintptr(must.Get(unix.Dup(int(b.state.Fd())))), "state")
	must.Do(driver.Start(plugins.Env{Stack: b, State: state, Log: zaptest.NewLogger(b), TimeScale: b.timeScale}))
	b.Cleanup(func() { driver.Close() })
	b.Driver = driver
	for _, d := range inherited {
		must.Do(b.AddDevice(d.DeviceSpec))
	}
	must.Get(driver.(plugins.Verbs).Execute(plugins.Resume{}))
}

// crash starts a successor on a copy of the state, as the driver left it.
func (b *bench) crash(inherited ...*device) {
	b.counters(inherited[0]) // This waits for all that has been sent.
	old, size := b.state, int64(4<<30)
	b.state = must.Get(fdpass.NewMemory("state", size))
	for at := int64(0); ; {
		start, err := unix.Seek(int(old.Fd()), at, unix.SEEK_DATA)
		if err != nil {
			break
		}
		at = must.Get(unix.Seek(int(old.Fd()), start, unix.SEEK_HOLE))
		data := make([]byte, at-start)
		must.Get(old.ReadAt(data, start))
		must.Get(b.state.WriteAt(data, start))
	}
	old.Close()
	for id := range b.lastID {
		must.Do(b.RemoveDevice(id + 1))
	}
	b.start(inherited...)
}

type device struct {
	plugins.DeviceSpec
	// num and port are those that the tests use.
	num  ib.PortNum
	port ib.PortAttr
}

func (b *bench) spec(host byte, options string) plugins.DeviceSpec {
	b.lastID++
	return plugins.DeviceSpec{
		ID: b.lastID, Name: "vf" + string('0'+host), GUID: 0x100 + ib.GUID(host), Options: plugins.Options(options),
		Ports: []plugins.PortSpec{{Address: netip.AddrFrom4([4]byte{127, b.network[0], b.network[1], 1 + host})}},
	}
}

func (b *bench) plug(spec plugins.DeviceSpec) *device {
	must.Do(b.AddDevice(spec))
	return &device{DeviceSpec: spec, num: 1, port: must.Get(b.Describe(spec)).Ports[0]}
}

func (b *bench) add(host byte, options string) *device { return b.plug(b.spec(host, options)) }

func (d *device) req(to *device, id mad.CommID) *mad.REQ {
	return &mad.REQ{
		LocalID: id, LocalGUID: d.GUID, LocalQPN: ib.FirstQPN, RemoteResponseTimeout: 20, LocalResponseTimeout: 20, MaxCMRetries: 15,
		Primary: mad.Path{LocalGID: d.port.GIDs[1], RemoteGID: to.port.GIDs[1]},
	}
}

func (b *bench) send(from, to *device, msg mad.Message) {
	b.SendMAD(plugins.Datagram{
		Device: from.ID, Port: from.num, RemoteQP: ib.GSIQPN, PKey: from.port.PKeys[0], MAD: mad.Encode(msg),
		Route: packet.Route{Source: from.port.GIDs[1], Dest: to.port.GIDs[1], SLID: from.port.LID, DLID: to.port.LID},
	})
}

const patience = time.Minute

// next returns the next MAD, which must be a T for that device.
func next[T mad.Message](b *bench, at *device) T {
	b.Helper()
	select {
	case d := <-b.mads:
		msg, ok := must.Get(mad.Decode((*mad.MAD)(&d.MAD))).(T)
		if !ok || d.Device != at.ID || d.Port != at.num {
			b.Fatalf("device %d got a %v, where %d expected a %T", d.Device, (*mad.MAD)(&d.MAD).Attribute(), at.ID, msg)
		}
		return msg
	case <-time.After(patience):
		b.Fatalf("%s got no MAD", at.Name)
		panic("unreachable")
	}
}

// connect makes a connection whose ends both have that id, and returns their wire ids.
func (b *bench) connect(from, to *device, id mad.CommID) (active, passive mad.CommID) {
	b.Helper()
	b.send(from, to, from.req(to, id))
	active = next[*mad.REQ](b, to).LocalID
	b.send(to, from, &mad.REP{LocalID: id, RemoteID: active, LocalGUID: to.GUID, LocalQPN: ib.FirstQPN})
	passive = next[*mad.REP](b, from).LocalID
	b.send(from, to, &mad.RTU{LocalID: id, RemoteID: passive})
	if rtu := next[*mad.RTU](b, to); rtu.LocalID != active || rtu.RemoteID != id || active == passive {
		b.Fatalf("the RTU is %+v, between wire ids %v and %v", rtu, active, passive)
	}
	return active, passive
}

func dreq(id, remote mad.CommID) *mad.DREQ {
	return &mad.DREQ{LocalID: id, RemoteID: remote, RemoteQPN: ib.FirstQPN}
}

func (b *bench) counters(d *device) map[string]uint64 {
	all := b.Driver.(plugins.Counting).Counters()
	return all[slices.IndexFunc(all, func(c plugins.PortCounters) bool { return c.Device == d.ID && c.Port == d.num })].Values
}

// await waits for a counter to have a value.
func (b *bench) await(d *device, counter string, want uint64) {
	b.Helper()
	for deadline := time.Now().Add(patience); b.counters(d)[counter] != want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("%s of %s is %d, want %d", counter, d.Name, b.counters(d)[counter], want)
		}
	}
}

func (b *bench) rows(d *device, table string) [][]string {
	tables := b.Driver.(plugins.Listing).List(d.ID)
	return tables[slices.IndexFunc(tables, func(t plugins.Table) bool { return t.Name == table })].Rows
}

func onEveryLink(t *testing.T, test func(b *bench, link string)) {
	for name, link := range links {
		t.Run(name, func(t *testing.T) { test(newBench(t, 0), link) })
	}
}
