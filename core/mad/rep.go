package mad

import "github.com/verbena-rdma/verbena/core/ib"

// Failover is a REP's answer to the alternate path of a REQ.
type Failover uint8

// Answers to an alternate path.
const (
	FailoverAccepted Failover = iota
	FailoverUnsupported
	FailoverRejected
)

// REPPrivateLen is the size of a REP's private data.
const REPPrivateLen = 196

// REP accepts a REQ.
type REP struct {
	Header
	LocalID, RemoteID CommID
	VendorID          VendorID
	LocalQKey         ib.QKey
	LocalQPN          ib.QPN
	// LocalEECN holds the QPN on an XRC connection.
	LocalEECN EECN
	// StartingPSN is the first PSN that the sender expects to receive.
	StartingPSN ib.PSN
	// ResponderResources is how many READs and atomics the sender serves at
	// once, and InitiatorDepth how many it will have outstanding.
	ResponderResources, InitiatorDepth uint8
	// TargetAckDelay is the longest that the sender takes to acknowledge a packet.
	TargetAckDelay ib.TimeCode
	Failover       Failover
	FlowControl    bool
	RNRRetryCount  uint8
	SRQ            bool
	LocalGUID      ib.GUID
	PrivateData    [REPPrivateLen]byte
}

// Attribute returns [AttrREP].
func (*REP) Attribute() Attribute { return AttrREP }

// Private returns the private data area.
func (m *REP) Private() []byte { return m.PrivateData[:] }

func (m *REP) layout(c codec) {
	c.commIDs(&m.LocalID, &m.RemoteID)
	field(c, &m.LocalQKey, 8, 0, 32)
	field(c, &m.LocalQPN, 12, 0, 24)
	field(c, &m.LocalEECN, 16, 0, 24)
	field(c, &m.StartingPSN, 20, 0, 24)
	// The vendor id is spread over the spare byte after each of those three.
	fieldPart(c, &m.VendorID, 0, 23, 0, 8)
	fieldPart(c, &m.VendorID, 8, 19, 0, 8)
	fieldPart(c, &m.VendorID, 16, 15, 0, 8)
	field(c, &m.ResponderResources, 24, 0, 8)
	field(c, &m.InitiatorDepth, 25, 0, 8)
	field(c, &m.TargetAckDelay, 26, 0, 5)
	field(c, &m.Failover, 26, 5, 2)
	c.flag(&m.FlowControl, 26, 7)
	field(c, &m.RNRRetryCount, 27, 0, 3)
	c.flag(&m.SRQ, 27, 3)
	field(c, &m.LocalGUID, 28, 0, 64)
	c.private(m.Private())
}
