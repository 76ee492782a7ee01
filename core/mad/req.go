package mad

import "github.com/verbena-rdma/verbena/core/ib"

// Transport is the service that a REQ asks for.
type Transport uint8

// Transport services. An extended one is named by [REQ.ExtendedTransport].
const (
	TransportRC Transport = iota
	TransportUC
	TransportRD
	TransportExtended
)

var transportNames = []string{"RC", "UC", "RD", "extended"}

func (t Transport) String() string { return name(transportNames, t) }

// ExtendedTransport is a service that came after the first three.
type ExtendedTransport uint8

// ExtendedXRC is the extended reliable connected service.
const ExtendedXRC ExtendedTransport = 1

// REQPrivateLen is the size of a REQ's private data.
const REQPrivateLen = 92

// REQ asks for a connection.
type REQ struct {
	Header
	LocalID   CommID
	VendorID  VendorID
	ServiceID ServiceID
	LocalGUID ib.GUID
	LocalQKey ib.QKey
	LocalQPN  ib.QPN
	// ResponderResources is how many READs and atomics the sender serves at
	// once, and InitiatorDepth how many it wants to have outstanding.
	ResponderResources, InitiatorDepth uint8
	LocalEECN, RemoteEECN              EECN
	// RemoteResponseTimeout is how long the receiver may take to answer a CM
	// message, and LocalResponseTimeout how long the sender may.
	RemoteResponseTimeout, LocalResponseTimeout ib.TimeCode

	Transport         Transport
	ExtendedTransport ExtendedTransport
	FlowControl       bool
	// StartingPSN is the first PSN that the sender expects to receive.
	StartingPSN               ib.PSN
	RetryCount, RNRRetryCount uint8
	PKey                      ib.PKey
	PathMTU                   ib.MTU
	RDCExists                 bool
	MaxCMRetries              uint8
	SRQ                       bool
	Primary, Alternate        Path
	SAPSupported              bool
	PrivateData               [REQPrivateLen]byte
}

// Attribute returns [AttrREQ].
func (*REQ) Attribute() Attribute { return AttrREQ }

// Private returns the private data area.
func (m *REQ) Private() []byte { return m.PrivateData[:] }

// IsXRC reports whether m asks for an XRC connection.
func (m *REQ) IsXRC() bool {
	return m.Transport == TransportExtended && m.ExtendedTransport == ExtendedXRC
}

// HasAlternate reports whether m offers an alternate path.
func (m *REQ) HasAlternate() bool {
	// Omni-Path puts a LID that is wider than 16 bits in a GID with this OUI.
	opaOUI := [3]byte{0x00, 0x06, 0x6a}
	return m.Alternate.LocalLID != 0 || [3]byte(m.Alternate.LocalGID[8:]) == opaOUI
}

func (m *REQ) layout(c codec) {
	field(c, &m.LocalID, 0, 0, 32)
	field(c, &m.VendorID, 5, 0, 24)
	field(c, &m.ServiceID, 8, 0, 64)
	field(c, &m.LocalGUID, 16, 0, 64)
	field(c, &m.LocalQKey, 28, 0, 32)
	field(c, &m.LocalQPN, 32, 0, 24)
	field(c, &m.ResponderResources, 35, 0, 8)
	field(c, &m.LocalEECN, 36, 0, 24)
	field(c, &m.InitiatorDepth, 39, 0, 8)
	field(c, &m.RemoteEECN, 40, 0, 24)
	field(c, &m.RemoteResponseTimeout, 43, 0, 5)
	field(c, &m.Transport, 43, 5, 2)
	c.flag(&m.FlowControl, 43, 7)
	field(c, &m.StartingPSN, 44, 0, 24)
	field(c, &m.LocalResponseTimeout, 47, 0, 5)
	field(c, &m.RetryCount, 47, 5, 3)
	field(c, &m.PKey, 48, 0, 16)
	field(c, &m.PathMTU, 50, 0, 4)
	c.flag(&m.RDCExists, 50, 4)
	field(c, &m.RNRRetryCount, 50, 5, 3)
	field(c, &m.MaxCMRetries, 51, 0, 4)
	c.flag(&m.SRQ, 51, 4)
	field(c, &m.ExtendedTransport, 51, 5, 3)
	m.Primary.layoutInREQ(c, 52)
	m.Alternate.layoutInREQ(c, 96)
	c.flag(&m.SAPSupported, 139, 5)
	c.private(m.Private())
}
