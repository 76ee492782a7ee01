package ib

import "net/netip"

// MTU is the code for the largest payload of one packet.
type MTU uint8

// The MTUs that InfiniBand defines.
const (
	MTU256 MTU = iota + 1
	MTU512
	MTU1024
	MTU2048
	MTU4096
)

// MTUOf returns the code for a size in bytes, if there is one.
func MTUOf(bytes int) (MTU, bool) {
	for m := MTU256; m <= MTU4096; m++ {
		if m.Bytes() == bytes {
			return m, true
		}
	}
	return 0, false
}

// Valid reports whether m is a defined code.
func (m MTU) Valid() bool { return m >= MTU256 && m <= MTU4096 }

// Bytes returns the size that m stands for.
func (m MTU) Bytes() int { return 128 << m }

// PortState is the logical state of a link.
type PortState uint8

// Port states.
const (
	PortDown PortState = iota + 1
	PortInit
	PortArmed
	PortActive
)

var portStateNames = []string{PortDown: "DOWN", PortInit: "INIT", PortArmed: "ARMED", PortActive: "ACTIVE"}

func (s PortState) String() string { return name(portStateNames, s) }

// LinkLayer is what a port is plugged into.
type LinkLayer uint8

// Link layers.
const (
	LinkInfiniBand LinkLayer = iota + 1
	LinkEthernet
)

var linkLayerNames = []string{LinkInfiniBand: "InfiniBand", LinkEthernet: "Ethernet"}

func (l LinkLayer) String() string { return name(linkLayerNames, l) }

// PortAttr describes one port of a device.
type PortAttr struct {
	State     PortState
	LinkLayer LinkLayer
	MTU       MTU
	LID       LID
	// GIDs is the GID table. An unused slot is zero.
	GIDs  []GID
	PKeys []PKey
	// Segment names the closed wire that the port is on, where it reaches only
	// its driver's other ports of that segment. It is empty on an IP network.
	Segment string
	// Interface names the host's interface that a RoCE port sends by, if it
	// does. The stack then has the port follow it, and resolves peers through the host.
	Interface string `json:",omitempty"`
	// Address is the IP address by which RDMA-CM knows an InfiniBand port, as
	// IPoIB would give it one. A RoCE port's addresses are its GIDs.
	Address netip.Addr `json:",omitzero"`
	// Peers are the ports outside the stack that an InfiniBand port can reach.
	Peers []Peer `json:",omitempty"`
}

// GIDIndex returns the slot of the GID table that holds gid.
func (p *PortAttr) GIDIndex(gid GID) (uint8, bool) {
	for i, have := range p.GIDs {
		if have == gid && !gid.IsZero() {
			return uint8(i), true
		}
	}
	return 0, false
}

// Limits are the most that a device allows of each resource.
type Limits struct {
	PDs, MRs, AHs, CQs, QPs uint32
	// CQEntries bounds one completion queue and WorkRequests one work queue.
	CQEntries, WorkRequests uint32 // max_cqe, max_qp_wr
	// SGEs and InlineBytes bound one work request, and MessageBytes its length.
	SGEs, InlineBytes, MessageBytes uint32 // max_sge, max_inline_data, max_msg_sz
	// ReadDepth bounds the READs and atomics in flight on a queue pair, each way.
	ReadDepth uint8 // max_qp_rd_atom
	// A device with none of these lacks the feature. GroupQPs bounds the queue
	// pairs in one multicast group.
	SRQs, Windows, Groups, GroupQPs uint32 // max_srq, max_mw, max_mcast_grp, max_mcast_qp_attach
	// AtomicWrite and Flush say that RC queue pairs take [WRAtomicWrite] and [WRFlush].
	AtomicWrite, Flush bool
}

// DeviceAttr describes a device.
type DeviceAttr struct {
	GUID GUID
	// AckDelay is the longest that the device takes to acknowledge a packet.
	AckDelay TimeCode
	Limits   Limits
	// Ports holds port 1 first.
	Ports []PortAttr
}

// Port returns the port with that number, or nil.
func (d *DeviceAttr) Port(num PortNum) *PortAttr {
	if num < 1 || int(num) > len(d.Ports) {
		return nil
	}
	return &d.Ports[num-1]
}

// AsyncEvent is something that happened to a device, a port or a queue and
// that no completion reports.
type AsyncEvent uint32

// Asynchronous events.
const (
	EventCQError AsyncEvent = iota
	EventQPFatal
	EventQPRequestError
	EventQPAccessError
	EventCommEstablished
	EventSQDrained
	EventPathMigrated
	EventPathMigrationError
	EventDeviceFatal
	EventPortActive
	EventPortError
	EventLIDChange
	EventPKeyChange
	EventSMChange
	// EventSRQError says that a shared receive queue has failed.
	EventSRQError
	// EventSRQLimit says that a shared receive queue has run below its limit.
	EventSRQLimit AsyncEvent = 15
	// EventLastWQE says that a queue pair in ERR takes no more shared receives.
	EventLastWQE AsyncEvent = 16
	// EventReregister says that a subnet manager has forgotten the port's clients.
	EventReregister AsyncEvent = 17
	EventGIDChange  AsyncEvent = 18
)

var asyncEventNames = []string{
	"CQ_ERR", "QP_FATAL", "QP_REQ_ERR", "QP_ACCESS_ERR", "COMM_EST", "SQ_DRAINED",
	"PATH_MIG", "PATH_MIG_ERR", "DEVICE_FATAL", "PORT_ACTIVE", "PORT_ERR", "LID_CHANGE", "PKEY_CHANGE", "SM_CHANGE",
	EventSRQError: "SRQ_ERR", EventSRQLimit: "SRQ_LIMIT_REACHED", EventLastWQE: "QP_LAST_WQE_REACHED",
	EventReregister: "CLIENT_REREGISTER", EventGIDChange: "GID_CHANGE", "WQ_FATAL",
}

func (e AsyncEvent) String() string { return name(asyncEventNames, e) }

// OfPort reports whether e says that something about a port has changed.
func (e AsyncEvent) OfPort() bool {
	return e >= EventPortActive && e <= EventSMChange || e == EventReregister || e == EventGIDChange
}
