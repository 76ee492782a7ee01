package rdma

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// Region is memory that a device can read and write.
type Region struct {
	device *Device
	bytes  []byte
	keys   abi.MRResponse
	// start is the address by which work names its first byte.
	start uint64
	// mapped says that the bytes are a mapping of the region's own.
	mapped  bool
	closing sync.Mutex
}

// Remote is a place in a peer's region. Peers exchange it as they see fit.
type Remote struct {
	Addr uint64
	Key  ib.Key
}

// Alloc returns a new, zeroed region that the driver maps too. Data moves to
// and from it with one copy and no system call, so prefer it to Register.
func (d *Device) Alloc(size int, access ib.Access) (*Region, error) {
	if size <= 0 {
		return nil, fmt.Errorf("%s: a region of %d bytes: %w", d.Name(), size, syscall.EINVAL)
	}
	backing, err := fdpass.NewMemory("verbena-buffer", int64(size))
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	bytes, err := fdpass.Map(backing, int64(size))
	if err != nil {
		return nil, err
	}
	return d.register(&Region{device: d, bytes: bytes, mapped: true}, access, backing)
}

// allocPrivate is Alloc for memory that the driver does not map. It is kept off Go's heap, so only what is used costs memory.
func (d *Device) allocPrivate(size int, access ib.Access) (*Region, error) {
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes: %w", size, err)
	}
	return d.register(&Region{device: d, bytes: bytes, mapped: true}, access)
}

// Register makes a region of memory that the program already has.
func (d *Device) Register(bytes []byte, access ib.Access) (*Region, error) {
	return d.register(&Region{device: d, bytes: bytes}, access)
}

func (d *Device) register(r *Region, access ib.Access, backing ...*os.File) (*Region, error) {
	_, err := d.exchange(&abi.RegMR{Addr: r.addr(), IOVA: r.addr(), Length: uint64(len(r.bytes)), PD: d.pd, Access: access}, 0, &r.keys, backing...)
	if access&ib.AccessZeroBased == 0 {
		r.start = r.addr()
	}
	if err == nil {
		// Being stored here puts the bytes on the heap, where they never move.
		err = d.track(func() error { d.regions[r] = struct{}{}; return nil })
	}
	if err != nil {
		r.release()
		return nil, err
	}
	if d.shadow != nil {
		d.shadow.Registered(r.keys.LKey, r.addr(), r.start, r.bytes, access)
	}
	return r, nil
}

func (r *Region) addr() uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(r.bytes)))) }

// Bytes returns the memory. If it came from Alloc it is gone, and touching it
// crashes the program, once the region or its session is closed.
func (r *Region) Bytes() []byte { return r.bytes }

// Span names length bytes from offset on, for a work request's list.
func (r *Region) Span(offset, length int) ib.SGE {
	return ib.SGE{Addr: r.start + uint64(offset), Length: uint32(length), Key: r.keys.LKey}
}

// Remote names the place at offset, for a peer's WRITE, READ or atomic.
func (r *Region) Remote(offset int) Remote {
	return Remote{Addr: r.start + uint64(offset), Key: r.keys.RKey}
}

// Close ends all access by the device. Work that still names the region fails.
// If the device refuses, the region is as it was, and Close may be called again.
func (r *Region) Close() error {
	r.closing.Lock()
	defer r.closing.Unlock()
	d := r.device
	if err := d.track(func() error {
		if _, open := d.regions[r]; !open {
			return ErrClosed
		}
		return nil
	}); err != nil {
		return err
	}
	if d.shadow != nil {
		d.shadow.Deregistering(r.keys.LKey)
	}
	gone, err := d.destroy(&abi.DeregMR{MR: r.keys.MR})
	// A session that has begun to close releases the memory itself.
	if gone && d.track(func() error { delete(d.regions, r); return nil }) == nil {
		r.release()
	}
	return err
}

func (r *Region) release() {
	if r.mapped {
		_ = unix.Munmap(r.bytes) // It fails only for memory that Map did not return.
	}
}
