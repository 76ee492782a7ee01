package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/link"
	"github.com/verbena-rdma/verbena/actors/rdma/internal/shadow"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// Device is an open RDMA device, with one protection domain. It belongs to its
// session, and is closed with it.
type Device struct {
	info        abi.Device
	changed     atomic.Pointer[ib.DeviceAttr]
	session     *Session
	predecessor *Device
	link        *link.Link
	pd, channel abi.Handle

	// memory holds the control page and every ring.
	memory   []byte
	control  queue.Control
	doorbell *os.File
	guard    uintptr
	// shadow is nil unless the stack sanitizes.
	shadow *shadow.Device

	// readers are the sockets that goroutines read events from.
	readers []*net.UnixConn
	reading sync.WaitGroup
	events  chan Event
	// lost closes when the device or its stack goes, or the session closes.
	lost     chan struct{}
	loseOnce sync.Once
	// abandoned is set some time after lost, if nothing has flushed the work.
	abandoned   atomic.Bool
	userHandles atomic.Uint64
	// streams counts those that have a buffer here.
	streams atomic.Int32

	mu     sync.Mutex
	closed bool
	// ibcm is nil until the first CMID.
	ibcm *ibcmLink
	// The maps also keep registered memory from the garbage collector.
	regions map[*Region]struct{}
	cqs     map[uint64]*CQ
	qps     map[uint64]*QP
	srqs    map[uint64]*SRQ
}

// Name returns the device's name.
func (d *Device) Name() string { return d.info.Name }

// Attr describes the device and its ports, as of their latest event. Do not
// change the result.
func (d *Device) Attr() *ib.DeviceAttr { return cmp.Or(d.changed.Load(), &d.info.Attr) }

func openDevice(ctx context.Context, s *Session, info abi.Device) (_ *Device, err error) {
	d := &Device{
		info: info, session: s, events: make(chan Event, eventBacklog), lost: make(chan struct{}),
		regions: map[*Region]struct{}{}, cqs: map[uint64]*CQ{}, qps: map[uint64]*QP{}, srqs: map[uint64]*SRQ{},
	}
	d.link, err = link.Dial(ctx, s.socket)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			d.close()
		}
	}()
	if err := d.share(ctx); err != nil {
		return nil, err
	}

	var pd abi.HandleResponse
	if _, err := d.openEvents(&abi.GetContext{}, d.readAsync); err != nil {
		return nil, err
	}
	d.channel, err = d.openEvents(&abi.CreateChannel{}, d.readCompletion)
	if err != nil {
		return nil, err
	}
	if err := d.do(&abi.AllocPD{}, &pd); err != nil {
		return nil, err
	}
	d.pd = pd.Handle
	return d, nil
}

// share lets the driver reach this process's memory, and maps the queues.
func (d *Device) share(ctx context.Context) (err error) {
	d.guard, err = mapGuard()
	if err != nil {
		return err
	}
	if pid := d.link.StackPID(); pid > 0 {
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(pid), 0, 0, 0) // It fails where there is no Yama.
	}
	var files []*os.File
	if mem, err := openOwnMemory(); err == nil {
		defer mem.Close()
		files = append(files, mem)
	}
	reply, err := d.link.Exchange(abi.RequestHeader{Op: abi.OpOpenVerbs, File: d.info.Number, Arg: uint64(d.guard)}, d.session.opening, nil, files...)
	if err != nil {
		return err
	}
	queues := reply.Files[0]
	defer queues.Close()
	d.doorbell = reply.Files[1]
	d.memory, err = fdpass.Map(queues, queue.ContextBytes)
	if err != nil {
		return err
	}
	d.control = queue.OpenControl(d.memory)
	if d.control.Sanitized() {
		return d.openShadow(ctx, queues)
	}
	return nil
}

// openShadow is called under the session's lock.
func (d *Device) openShadow(ctx context.Context, queues *os.File) (err error) {
	s := d.session
	if s.shadows == nil {
		s.shadows, err = shadow.Connect(ctx, s.socket)
	}
	if err == nil {
		d.shadow = s.shadows.Open(d.info.Number, queues, d.control)
	}
	return err
}

// dumpable is held while that attribute of the process is changed.
var dumpable sync.Mutex

// openOwnMemory works after a change of user too, which makes a process
// undumpable and so gives the file to root.
func openOwnMemory() (*os.File, error) {
	dumpable.Lock()
	defer dumpable.Unlock()
	if was, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); was != 1 && os.Geteuid() != 0 {
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)   // If it fails, so does the open.
		defer unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) //nolint:errcheck // The value is valid.
	}
	return os.OpenFile("/proc/self/mem", os.O_RDWR, 0)
}

// mapGuard maps a page at a random address. The driver touches it first in
// every copy, which therefore fails in whatever else comes to have our PID.
func mapGuard() (uintptr, error) {
	page, errno := uintptr(os.Getpagesize()), unix.Errno(0)
	for bits := 46; bits > 32; bits-- {
		var guard uintptr
		guard, _, errno = unix.Syscall6(unix.SYS_MMAP, uintptr(rand.Uint64N(1<<bits))&^(page-1), page,
			unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED_NOREPLACE, ^uintptr(0), 0)
		if errno == 0 {
			return guard, nil
		}
	}
	return 0, fmt.Errorf("mapping a guard page: %w", errno)
}

// do carries out a command. The response may be nil.
func (d *Device) do(command abi.Command, response abi.Response) error {
	_, err := d.exchange(command, 0, response)
	return err
}

func (d *Device) exchange(command abi.Command, arg abi.Handle, response abi.Response, files ...*os.File) (link.Reply, error) {
	reply, err := d.link.Exchange(abi.RequestHeader{Op: abi.OpWrite, Arg: uint64(arg)}, abi.EncodeVerb(command), response, files...)
	if err != nil && d.isLost() {
		err = d.lostError()
	} else if errors.Is(err, syscall.EIO) {
		// The stack's answer can overtake its news of the loss.
		err = fmt.Errorf("%w: %w", ErrLost, err)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", d.Name(), err)
	}
	return reply, err
}

// destroy carries out a command that destroys an object. If the stack refuses,
// the object is as it was and may be closed again. On a lost device it is gone.
func (d *Device) destroy(command abi.Command) (gone bool, err error) {
	err = d.do(command, nil)
	return err == nil || d.isLost(), err
}

// track runs change under the device's lock, unless the device has been closed.
func (d *Device) track(change func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return ErrClosed
	}
	return change()
}

func (d *Device) isLost() bool {
	select {
	case <-d.lost:
		return true
	default:
		return false
	}
}

func (d *Device) lose() { d.loseOnce.Do(func() { close(d.lost) }) }

// flushPatience is more than a driver that has lost its stack takes to flush all work.
const flushPatience = 3 * time.Second

// noteIfAbandoned relies on a flush taking away a queue pair's right to post.
func (d *Device) noteIfAbandoned() {
	_ = d.track(func() error {
		for _, qp := range d.qps {
			if qp.word() != 0 {
				d.abandoned.Store(true)
			}
		}
		return nil
	})
}

func (d *Device) lostError() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return ErrClosed
	}
	return ErrLost
}

// one is written to a doorbell. As a local it would escape under the race detector.
var one = [8]byte{1}

// ring tells the driver that a queue pair has new work.
func (d *Device) ring(qp abi.Handle) {
	if d.control.Ring(queue.Slot(qp)) {
		_, _ = unix.Write(int(d.doorbell.Fd()), one[:]) // The count cannot overflow.
	}
}

func (d *Device) close() {
	d.mu.Lock()
	d.closed = true
	regions, cqs, qps := slices.Collect(maps.Keys(d.regions)), slices.Collect(maps.Values(d.cqs)), slices.Collect(maps.Values(d.qps))
	srqs := slices.Collect(maps.Values(d.srqs))
	d.mu.Unlock()
	d.lose()

	if d.ibcm != nil {
		d.ibcm.close()
	}
	// Nothing is unmapped until the driver, and every goroutine, has let go.
	// The queues go first, so that no waiter sees the flush that closing causes.
	for _, qp := range qps {
		qp.seal()
	}
	for _, cq := range cqs {
		cq.seal()
	}
	for _, srq := range srqs {
		srq.seal()
	}
	d.link.Close()
	if d.shadow != nil {
		d.shadow.Close()
	}
	for _, r := range regions {
		r.release()
	}
	for _, reader := range d.readers {
		reader.Close()
	}
	d.reading.Wait()
	if d.memory != nil {
		_ = unix.Munmap(d.memory) // It fails only for memory that Map did not return.
	}
	if d.guard != 0 {
		_, _, _ = unix.Syscall(unix.SYS_MUNMAP, d.guard, uintptr(os.Getpagesize()), 0)
	}
	fdpass.CloseAll(d.doorbell)
	if d.predecessor != nil {
		d.predecessor.close()
	}
}
