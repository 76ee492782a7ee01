// Package shadow is the Go API's part of the sanitizer. It follows the same
// rules as the preload library's: a request lasts as long as a card could use it.
package shadow

import (
	"context"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/link"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/core/sanitize"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// maxSites bounds the sites that are remembered as reported. The stack knows them too.
const maxSites = 4096

// Session is the shadows of one session's devices, and their link to the stack's sanitizer.
type Session struct {
	mu       sync.Mutex
	link     *link.Link
	devices  map[*Device]struct{}
	serials  sanitize.ContextSerial
	reported map[site]bool
}

type site struct {
	topic sanitize.Topic
	flags sanitize.Flags
	trace sanitize.Trace
}

// Connect opens the link.
func Connect(ctx context.Context, socket string) (*Session, error) {
	l, err := link.Dial(ctx, socket)
	if err != nil {
		return nil, err
	}
	const userModeOnly = 1
	var files []*os.File
	if fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|userModeOnly, 0, 0); errno == 0 {
		files = append(files, os.NewFile(fd, "userfaultfd"))
	}
	defer fdpass.CloseAll(files...)
	if _, err := l.Exchange(abi.RequestHeader{Op: abi.OpOpenSanitizer}, nil, nil, files...); err != nil {
		l.Close()
		return nil, err
	}
	return &Session{link: l, devices: map[*Device]struct{}{}, reported: map[site]bool{}}, nil
}

// Close ends the link.
func (s *Session) Close() { s.link.Close() }

// Device is the shadow of one context.
type Device struct {
	session  *Session
	number   abi.Handle
	serial   sanitize.ContextSerial
	accesses queue.Accesses
	regions  map[ib.Key]*region
	qps      map[ib.QPN]*QP
	// owners are the queue pairs with requests that still own their buffers.
	owners map[*QP]struct{}
}

type region struct {
	addr, iova uint64
	bytes      []byte
	// wholeAt is the count of unmappings at which it was last known to be whole.
	wholeAt uint32
}

// Open returns the shadow of a context whose memory is in the file queues.
func (s *Session) Open(number abi.Handle, queues *os.File, control queue.Control) *Device {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serials++
	d := &Device{
		session: s, number: number, serial: s.serials, accesses: control.Accesses(),
		regions: map[ib.Key]*region{}, qps: map[ib.QPN]*QP{}, owners: map[*QP]struct{}{},
	}
	s.devices[d] = struct{}{}
	d.tell(&sanitize.Message{Topic: sanitize.Attach}, queues)
	return d
}

func (d *Device) lock() (unlock func()) {
	d.session.mu.Lock()
	return d.session.mu.Unlock
}

// Close comes before the context's memory is unmapped.
func (d *Device) Close() {
	defer d.lock()()
	delete(d.session.devices, d)
	d.tell(&sanitize.Message{Topic: sanitize.Detach})
}

func (d *Device) tell(m *sanitize.Message, files ...*os.File) sanitize.Answer {
	m.Device, m.Context = d.number, d.serial
	reply, err := d.session.link.Exchange(abi.RequestHeader{Op: abi.OpWrite}, abi.Append(nil, *m), nil, files...)
	if err != nil {
		return sanitize.Whole // A stack that has ended has nothing to say against a region.
	}
	if sanitize.Answer(reply.Channel)&sanitize.Abort != 0 {
		panic("verbena: the sanitizer has a finding")
	}
	return sanitize.Answer(reply.Channel)
}

// report tells of a misuse, once for each place.
func (d *Device) report(m *sanitize.Message, place sanitize.Trace) {
	if at := (site{m.Topic, m.Flags, place}); !d.session.reported[at] {
		if len(d.session.reported) < maxSites {
			d.session.reported[at] = true
		}
		d.tell(m)
	}
}

// here returns the present backtrace. The stack leaves out this package's frames.
func here() (t sanitize.Trace) {
	var calls [sanitize.MaxFrames]uintptr
	for i := range runtime.Callers(2, calls[:]) {
		t[i] = uint64(calls[i])
	}
	return t
}

// Registered follows a registration.
func (d *Device) Registered(key ib.Key, addr, iova uint64, bytes []byte, access ib.Access) {
	defer d.lock()()
	d.regions[key] = &region{addr, iova, bytes, d.accesses.Unmappings()}
	// An on-demand region has no pages of its own to lose.
	if access&ib.AccessOnDemand == 0 {
		d.tell(&sanitize.Message{Topic: sanitize.Register, Key: key, Addr: addr, Length: uint64(len(bytes)), Call: here()})
	}
}

// Deregistering comes before a deregistration, after which the key may be another's.
func (d *Device) Deregistering(key ib.Key) {
	defer d.lock()()
	for qp := range d.owners {
		qp.checkInUse(sanitize.RegionInUse, func(r *request) (named span, found bool) {
			for i := range r.spans {
				// The memory may go next, and one report is enough.
				if s := &r.spans[i]; s.Key == key && s.bytes != nil {
					named, found, s.bytes = *s, true, nil
				}
			}
			return named, found
		})
	}
	delete(d.regions, key)
	d.tell(&sanitize.Message{Topic: sanitize.Deregister, Key: key})
}

// DestroyingAddress comes before the destruction of an address handle.
func (d *Device) DestroyingAddress(handle queue.AddressHandle) {
	defer d.lock()()
	for qp := range d.owners {
		qp.checkInUse(sanitize.AddressInUse, func(r *request) (span, bool) { return span{}, r.address == handle })
	}
}
