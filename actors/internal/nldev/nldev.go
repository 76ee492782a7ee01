// Package nldev answers the queries of RDMA netlink, as Linux's nldev.c does.
// It changes nothing: devices come from the configuration.
package nldev

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"iter"
	"slices"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

// Stack is what a socket's queries are about.
type Stack interface {
	Devices(context.Context) ([]abi.Device, error)
	// Files are those that stand in for /sys and /dev.
	Files() fs.FS
	Resources(ctx context.Context, device abi.DeviceIndex, queryQPs bool) ([]msg.Resource, error)
	// Counters returns those of the actor at a path.
	Counters(ctx context.Context, path string) (map[string]uint64, error)
}

// PortID is a netlink socket's address.
type PortID uint32

// Socket is the kernel's end of one program's socket.
type Socket struct {
	Port  PortID
	Stack Stack
}

// maxDatagram is the least room that netlink libraries offer.
const maxDatagram = 4096

type encoder = *netlink.AttributeEncoder

// record writes the attributes of one message of an answer.
type record func(encoder)

// request is one message from a program.
type request struct {
	ctx   context.Context
	stack Stack
	dump  bool
	attrs map[attr][]byte
}

var handlers = map[command]func(*request) ([]record, error){
	cmdGet: (*request).devices, cmdPortGet: (*request).ports, cmdSysGet: (*request).system, cmdGetChardev: (*request).chardev,
	cmdResGet: (*request).summaries, cmdResQPGet: qps.list, cmdResCMIDGet: cmIDs.list, cmdResCQGet: cqs.list, cmdResMRGet: mrs.list,
	cmdResPDGet: pds.list, cmdResCtxGet: contexts.list, cmdResSRQGet: srqs.list,
	cmdStatGet: (*request).statistics, cmdStatGetStatus: (*request).counters,
}

// Answer yields the datagrams that answer the messages in one from the program.
// As in Linux, those from a malformed one on are ignored.
func (s *Socket) Answer(ctx context.Context, datagram []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		rest := append(slices.Clip(datagram), make([]byte, align(len(datagram))-len(datagram))...)
		for m := (netlink.Message{}); m.UnmarshalBinary(rest) == nil; rest = rest[align(int(m.Header.Length)):] {
			for _, answer := range s.answer(ctx, m) {
				if !yield(answer) {
					return
				}
			}
		}
	}
}

func align(size int) int { return (size + unix.NLMSG_ALIGNTO - 1) &^ (unix.NLMSG_ALIGNTO - 1) }

func (s *Socket) answer(ctx context.Context, m netlink.Message) (datagrams [][]byte) {
	h := m.Header
	// This is how the preload library says that the socket has been bound.
	if h.Type == netlink.Noop && h.Flags == 0 {
		s.Port = PortID(h.PID)
	}
	if h.Flags&netlink.Request == 0 {
		return nil
	}
	r := &request{ctx: ctx, stack: s.Stack, dump: h.Flags&netlink.Dump != 0}
	records, err := r.handle(m)
	var flags netlink.HeaderFlags
	if r.dump {
		flags = netlink.Multi
	}
	for _, write := range records {
		e := netlink.NewAttributeEncoder()
		write(e)
		body, _ := e.Encode() // Every record is far below the limits.
		// A dump's messages share datagrams.
		if message, last := s.message(h, h.Type, flags, body), len(datagrams)-1; last >= 0 && len(datagrams[last])+len(message) <= maxDatagram {
			datagrams[last] = append(datagrams[last], message...)
		} else {
			datagrams = append(datagrams, message)
		}
	}
	switch {
	case err == nil && r.dump:
		return append(datagrams, s.message(h, netlink.Done, flags, make([]byte, 4)))
	case err == nil && h.Flags&netlink.Acknowledge == 0:
		return datagrams
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	if err != nil {
		errno = cmp.Or(errno, syscall.EIO)
	}
	return append(datagrams, s.message(h, netlink.Error, netlink.Capped, abi.Append(abi.Append(nil, -int32(errno)), h)))
}

func (s *Socket) message(to netlink.Header, kind netlink.HeaderType, flags netlink.HeaderFlags, body []byte) []byte {
	h := netlink.Header{Length: uint32(unix.NLMSG_HDRLEN + len(body)), Type: kind, Flags: flags, Sequence: to.Sequence, PID: uint32(s.Port)}
	encoded, _ := netlink.Message{Header: h, Data: body}.MarshalBinary() // The length is right.
	return encoded
}

func (r *request) handle(m netlink.Message) ([]record, error) {
	const commandMask = 1<<commandBits - 1
	handler := handlers[command(m.Header.Type&commandMask)]
	attrs, err := netlink.UnmarshalAttributes(m.Data)
	switch {
	case m.Header.Type < unix.NLMSG_MIN_TYPE:
		r.dump = false
		return nil, nil
	case m.Header.Type&^commandMask != family || err != nil:
		return nil, syscall.EINVAL
	case handler == nil:
		return nil, syscall.EOPNOTSUPP
	}
	r.attrs = map[attr][]byte{}
	for _, a := range attrs {
		r.attrs[a.Type] = a.Data
	}
	return handler(r)
}

func (r *request) number(a attr) (value uint32, given bool) {
	if len(r.attrs[a]) < 4 {
		return 0, false
	}
	return binary.NativeEndian.Uint32(r.attrs[a]), true
}

// device returns the one that the request names.
func (r *request) device() (*abi.Device, error) {
	devices, err := r.stack.Devices(r.ctx)
	index, given := r.number(attrDevIndex)
	i := slices.IndexFunc(devices, func(d abi.Device) bool { return d.Index == abi.DeviceIndex(index) })
	if !given || i < 0 {
		return nil, cmp.Or(err, error(syscall.EINVAL))
	}
	return &devices[i], nil
}

// namedDevices returns every device for a dump, and otherwise the one that is named.
func (r *request) namedDevices() ([]abi.Device, error) {
	if r.dump {
		devices, err := r.stack.Devices(r.ctx)
		slices.SortFunc(devices, func(a, b abi.Device) int { return cmp.Compare(a.Index, b.Index) })
		return devices, err
	}
	d, err := r.device()
	if err != nil {
		return nil, err
	}
	return []abi.Device{*d}, nil
}

// port returns the device and the port that the request names. Unless one is
// required, the port may be zero.
func (r *request) port(required bool) (*abi.Device, ib.PortNum, error) {
	d, err := r.device()
	if err != nil {
		return nil, 0, err
	}
	num, given := r.number(attrPortIndex)
	if (given || required) && (num < 1 || int(num) > len(d.Attr.Ports)) {
		return nil, 0, syscall.EINVAL
	}
	return d, ib.PortNum(num), nil
}

func writeHandle(e encoder, d *abi.Device) {
	e.Uint32(attrDevIndex, uint32(d.Index))
	e.String(attrDevName, d.Name)
}

// nest writes an attribute that holds others. Linux leaves out the flag that
// says so, and programs compare the type without masking it.
func nest(e encoder, a attr, write record) {
	e.Do(a, func() ([]byte, error) {
		inner := netlink.NewAttributeEncoder()
		write(inner)
		return inner.Encode()
	})
}
