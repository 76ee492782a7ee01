package wires

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
)

// UDPTuning suits a network that loses packets when a socket's buffer fills.
var UDPTuning = adapter.Tuning{MinWindow: 8, GapWindow: 64, ProbeAfter: 10 * time.Millisecond, MinProbeAfter: 500 * time.Microsecond}

// describeUDP fits each port to the host's interface that has its address.
func describeUDP(spec plugins.DeviceSpec) (adapter.Model, error) {
	ports := adapter.RoCEPorts(spec, 0)
	for i, p := range spec.Ports {
		mistake := func(key, remedy, format string, args ...any) (adapter.Model, error) {
			return adapter.Model{}, &plugins.SpecError{Key: fmt.Sprintf("port %d: %s", i+1, key), Problem: fmt.Sprintf(format, args...), Remedy: remedy}
		}
		link, err := interfaceWith(p.Address)
		switch {
		case err != nil:
			return adapter.Model{}, fmt.Errorf("listing the host's interfaces: %w", err)
		case link == nil:
			return mistake("address", `give one that "ip address" lists, or use the local wire`, "%v is not an address of this host", p.Address)
		case p.Address.Is6() && p.Address.IsLinkLocalUnicast():
			return mistake("address", "give a global or unique local address", "%v is link-local", p.Address)
		}
		largest, fits := cm.RoCEMTU(link.MTU)
		switch {
		case !fits:
			return mistake("address", "raise the link's MTU", "%s has MTU %d, too small for any RoCE packet", link.Name, link.MTU)
		case p.MTU > largest:
			return mistake("mtu", fmt.Sprintf("lower it to %d, or raise the link's", largest.Bytes()),
				"packets of %d bytes and their headers do not fit %s, which has MTU %d", p.MTU.Bytes(), link.Name, link.MTU)
		case p.MTU == 0:
			ports[i].MTU = largest
		}
		ports[i].Interface = link.Name
		if gid, ok := defaultGID(link, p.Address); ok {
			ports[i].GIDs[0] = gid
		}
	}
	return adapter.Model{Ports: ports, Tuning: UDPTuning}, nil
}

// interfaceWith returns the interface that has addr, or nil. A loopback
// interface has every address of its IPv4 networks.
func interfaceWith(addr netip.Addr) (*net.Interface, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, link := range interfaces {
		addrs, err := link.Addrs()
		if err != nil {
			return nil, err
		}
		for _, a := range addrs {
			prefix, _ := netip.ParsePrefix(a.String()) // One that is not valid matches nothing.
			if prefix.Addr() == addr || link.Flags&net.FlagLoopback != 0 && addr.Is4() && prefix.Contains(addr) {
				return &link, nil
			}
		}
	}
	return nil, nil
}
