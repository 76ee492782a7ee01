package adapter

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// region is registered memory. Its Start is the address that work requests
// use, and addr the one in the program.
type region struct {
	qp.Region
	pd   plugins.Handle
	addr uint64
	// mapped is the memory itself, if the program has shared it.
	mapped []byte
	// windows counts those that are bound to it.
	windows int
}

func (c *context) register(cmd plugins.RegisterMR) (err error) {
	defer fdpass.CloseAll(cmd.Backing)
	if cmd.Addr+cmd.Length < cmd.Addr || cmd.IOVA+cmd.Length < cmd.IOVA {
		return fmt.Errorf("%d bytes at %#x wrap around: %w", cmd.Length, cmd.Addr, syscall.EINVAL)
	}
	r := &region{Region: qp.Region{Start: cmd.IOVA, Length: cmd.Length, Access: cmd.Access}, pd: cmd.PD, addr: cmd.Addr}
	if cmd.Backing != nil {
		if r.mapped, err = fdpass.Map(cmd.Backing, int64(cmd.Length)); err != nil {
			return err
		}
	}
	c.deregister(cmd.Key)
	c.regions[cmd.Key] = r
	return nil
}

func (c *context) deregister(key ib.Key) {
	if r := c.regions[key]; r != nil && r.mapped != nil {
		_ = unix.Munmap(r.mapped) // It fails only for memory that Map did not return.
	}
	delete(c.regions, key)
}

func (r *region) address(span ib.SGE) uint64 { return r.addr + (span.Addr - r.Start) }

func (r *region) bytes(span ib.SGE) []byte { return r.mapped[span.Addr-r.Start:][:span.Length] }

// load returns the bytes of checked spans: in place if they are one mapped
// span, and otherwise in buffer.
func (c *context) load(spans []ib.SGE, buffer []byte) ([]byte, error) {
	if len(spans) == 1 {
		if r := c.regions[spans[0].Key]; r.mapped != nil {
			return r.bytes(spans[0]), nil
		}
	}
	size := 0
	for _, span := range spans {
		size += int(span.Length)
	}
	data := buffer[:size]
	return data, c.transfer(fromProgram, spans, data)
}

// transfer copies between data and checked spans, in order, with one system
// call for each run of spans that are not mapped.
func (c *context) transfer(dir direction, spans []ib.SGE, data []byte) error {
	copier, pending := &c.engine.copier, 0
	for _, span := range spans {
		r := c.regions[span.Key]
		if r.mapped == nil {
			copier.add(r.address(span), span.Length)
			pending += int(span.Length)
			continue
		}
		if err := copier.run(&c.process, dir, data[:pending]); err != nil {
			return err
		}
		if mem := r.bytes(span); dir == fromProgram {
			copy(data[pending:], mem)
		} else {
			place(mem, data[pending:])
		}
		data, pending = data[pending+int(span.Length):], 0
	}
	return copier.run(&c.process, dir, data[:pending])
}

// place fills mem from data, for a program that may be watching it.
func place(mem, data []byte) {
	if word := unsafe.Pointer(&mem[0]); len(mem) == 8 && uintptr(word)%8 == 0 {
		atomic.StoreUint64((*uint64)(word), binary.NativeEndian.Uint64(data))
		return
	}
	// Programs poll a message's last byte, which copy may store early.
	last := len(mem) - 1
	copy(mem[:last], data)
	mem[last] = data[last]
}
