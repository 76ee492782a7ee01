package umad

import (
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/umad"
	"github.com/verbena-rdma/verbena/plugins"
)

// The driver meets a real kernel in cmd/interop. This stand-in has what
// Soft-RoCE cannot show: RoCE v1, InfiniBand, and failures on demand.

const (
	portDir = "sys/class/infiniband/mlx5_0/ports/1/"
	noGID   = "0000:0000:0000:0000:0000:0000:0000:0000"
	ownGID  = "0000:0000:0000:0000:0000:ffff:c000:0201"
)

var ownAddress = netip.MustParseAddr("192.0.2.1")

type fake struct {
	*driver
	t    *testing.T
	spec plugins.DeviceSpec

	openErr, registerErr error
	// write stands for the kernel's, and is called with the file locked.
	write    func(umad.Header, []byte) error
	incoming chan []byte
	mads     chan plugins.Datagram
	events   chan plugins.Event
	open     sync.WaitGroup
}

func newFake(t *testing.T) *fake {
	f := &fake{
		t: t, spec: plugins.DeviceSpec{ID: 1, Name: "mlx5_0", Ports: []plugins.PortSpec{{Address: ownAddress}}},
		incoming: make(chan []byte), mads: make(chan plugins.Datagram, 1), events: make(chan plugins.Event, 8),
	}
	f.driver = newDriver(kernel{root: t.TempDir(), open: f.openFile, pollInterval: time.Millisecond})
	f.set(
		"sys/class/infiniband/mlx5_0/node_guid", "0002:c903:0000:0001", "sys/class/net/eth7/mtu", "4200",
		"sys/class/infiniband_verbs/uverbs3/ibdev", "mlx5_0", "sys/class/infiniband_mad/abi_version", "5",
		"sys/class/infiniband_mad/issm4/ibdev", "mlx5_0", "sys/class/infiniband_mad/issm4/port", "1",
		"sys/class/infiniband_mad/umad0/ibdev", "other", "sys/class/infiniband_mad/umad0/port", "1",
		"sys/class/infiniband_mad/umad4/ibdev", "mlx5_0", "sys/class/infiniband_mad/umad4/port", "1",
		portDir+"state", "4: ACTIVE", portDir+"link_layer", "Ethernet", portDir+"lid", "0x0",
		portDir+"pkeys/0", "0xffff", portDir+"pkeys/1", "0x0000",
		portDir+"gids/0", ownGID, portDir+"gid_attrs/types/0", "IB/RoCE v1",
		portDir+"gids/1", ownGID, portDir+"gid_attrs/types/1", "RoCE v2", portDir+"gid_attrs/ndevs/1", "eth7",
		portDir+"gids/2", noGID,
	)
	return f
}

// set replaces files, each in one step. It takes a name and then its content.
func (f *fake) set(files ...string) {
	for i := 0; i < len(files); i += 2 {
		path := filepath.Join(f.root, files[i])
		f.check(os.MkdirAll(filepath.Dir(path), 0o755))
		f.check(os.WriteFile(path+"~", []byte(files[i+1]+"\n"), 0o644))
		f.check(os.Rename(path+"~", path))
	}
}

func (f *fake) remove(name string) { f.check(os.RemoveAll(filepath.Join(f.root, name))) }

func (f *fake) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// start brings the device up. When the test ends, every file must get closed.
func (f *fake) start() {
	f.t.Helper()
	f.check(f.Start(plugins.Env{Stack: f, Log: zap.NewNop()}))
	f.check(f.AddDevice(f.spec))
	f.t.Cleanup(func() {
		f.check(f.Close())
		f.open.Wait()
	})
}

func (f *fake) Raise(e plugins.Event)              { f.events <- e }
func (f *fake) ReceiveMAD(d plugins.Datagram) bool { f.mads <- d; return true }

func (f *fake) expect(events ...ib.AsyncEvent) {
	f.t.Helper()
	for _, want := range events {
		if got := <-f.events; got.Type != want || got.Device != f.spec.ID {
			f.t.Fatalf("got %+v, want %v", got, want)
		}
	}
}

type fakeFile struct {
	*fake
	locked sync.Mutex
	closed chan struct{}
}

func (f *fake) openFile(path string) (file, error) {
	if f.openErr != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: f.openErr}
	}
	if !strings.HasSuffix(path, "/dev/infiniband/umad4") {
		f.t.Errorf("%s was opened", path)
	}
	f.open.Add(1)
	return &fakeFile{fake: f, closed: make(chan struct{})}, nil
}

func (f *fakeFile) register(umad.Registration) error { return f.registerErr }

func (f *fakeFile) Read(buffer []byte) (int, error) {
	select {
	case <-f.closed:
		return 0, io.ErrClosedPipe
	case record, present := <-f.incoming:
		if !present {
			return 0, syscall.EIO
		}
		f.locked.Lock()
		defer f.locked.Unlock()
		return copy(buffer, record), nil
	}
}

func (f *fakeFile) Write(record []byte) (int, error) {
	f.locked.Lock()
	defer f.locked.Unlock()
	header, data, _ := umad.Split(record, umad.HeaderLen)
	return len(record), f.write(header, data)
}

func (f *fakeFile) Close() error {
	close(f.closed)
	f.open.Done()
	return nil
}
