// Package wires holds the two RoCEv2 wires, for any driver that is built on
// package adapter: one in memory, and one on an ordinary UDP socket.
//
// The package may change between releases.
package wires

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/packet"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// Port is what a wire needs of an [adapter.Port]. A driver that must see what
// arrives before the adapter does puts a type of its own in between.
type Port interface {
	Attr() ib.PortAttr
	Counter(name string) *adapter.Counter
	Watch(fd int, readable func()) error
	Capturing() bool
	Capture(frame []byte)
	Deliver(b *packet.Burst)
}

// Kind is the value of a device's `wire` option.
type Kind string

// The wires.
const (
	Local Kind = "local"
	UDP   Kind = "udp"
)

// Options are a device's choice of wire.
type Options struct {
	Wire Kind
	// Offload allows segmentation and receive offload on the UDP wire.
	Offload bool
	// SocketBuffer is what a socket asks for, each way.
	SocketBuffer int
}

// bufferSizes returns the socket options for that.
func (o Options) bufferSizes() []socketOption {
	return []socketOption{{unix.SOL_SOCKET, unix.SO_RCVBUF, o.SocketBuffer}, {unix.SOL_SOCKET, unix.SO_SNDBUF, o.SocketBuffer}}
}

// OptionsOf reads the keys `wire`, `offload` and `socket_buffer`, and stores the driver's own
// as [plugins.Options.Decode] does.
func OptionsOf(spec plugins.DeviceSpec, own map[string]any) (Options, error) {
	name, offload, buffer := string(Local), true, SocketBuffer
	keys := map[string]any{"wire": &name, "offload": &offload, "socket_buffer": &buffer}
	maps.Copy(keys, own)
	err := spec.Options.Decode(keys)
	wire := Kind(strings.ToLower(strings.TrimSpace(name)))
	if wire != Local && wire != UDP {
		wire = Local
		err = errors.Join(err, &plugins.SpecError{Key: "options.wire", Problem: fmt.Sprintf("there is no wire %q", name), Remedy: `write "local" or "udp"`})
	}
	if buffer < 64<<10 || buffer > 1<<30 {
		err = errors.Join(err, &plugins.SpecError{Key: "options.socket_buffer", Problem: fmt.Sprintf("%d is out of range", buffer), Remedy: `give "64KiB" to "1GiB"`})
	}
	return Options{Wire: wire, Offload: offload, SocketBuffer: buffer}, err
}

// Describe says what a device's ports are on the chosen wire.
func (o Options) Describe(spec plugins.DeviceSpec) (adapter.Model, error) {
	if o.Wire == UDP {
		return describeUDP(spec)
	}
	ports := adapter.RoCEPorts(spec, ib.MTU4096)
	for i := range ports {
		ports[i].Segment = string(Local)
	}
	return adapter.Model{Ports: ports, Tuning: LocalTuning}, nil
}

// RoCE is the wires of one driver process.
type RoCE struct {
	local localWire
	// linkLocal joins the ports on the UDP wire by their GID 0.
	linkLocal localWire
	// udp holds the addresses of the driver's ports on the UDP wire.
	udp map[ib.GID]bool
}

// NewRoCE returns wires with nothing plugged in.
func NewRoCE() *RoCE {
	return &RoCE{local: newLocalWire(), linkLocal: newLocalWire(), udp: map[ib.GID]bool{}}
}

// Connect plugs in a port that has address. The link is an [adapter.Multicaster].
func (w *RoCE) Connect(o Options, address netip.Addr, port Port) (adapter.Link, error) {
	if o.Wire != UDP {
		link, err := w.local.connect(port, port.Attr().GIDs)
		if err != nil {
			return nil, err
		}
		return link, nil
	}
	link, err := connectUDP(port, address, o, w.udp)
	if err != nil {
		return nil, err
	}
	link.linkLocal, err = w.connectLinkLocal(port, address, o)
	return link, err
}
