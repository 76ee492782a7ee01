package mad

import "github.com/verbena-rdma/verbena/core/ib"

// Sizes of the private data in a SIDR_REQ and a SIDR_REP.
const (
	SIDRREQPrivateLen = 216
	SIDRREPPrivateLen = 136
)

// SIDRREQ asks which datagram QP offers a service. SIDR is service id resolution.
type SIDRREQ struct {
	Header
	RequestID   CommID
	PKey        ib.PKey
	ServiceID   ServiceID
	PrivateData [SIDRREQPrivateLen]byte
}

// Attribute returns [AttrSIDRREQ].
func (*SIDRREQ) Attribute() Attribute { return AttrSIDRREQ }

// Private returns the private data area.
func (m *SIDRREQ) Private() []byte { return m.PrivateData[:] }

func (m *SIDRREQ) layout(c codec) {
	field(c, &m.RequestID, 0, 0, 32)
	field(c, &m.PKey, 4, 0, 16)
	field(c, &m.ServiceID, 8, 0, 64)
	c.private(m.Private())
}

// SIDRREP answers a SIDR_REQ.
type SIDRREP struct {
	Header
	RequestID   CommID
	Status      SIDRStatus
	VendorID    VendorID
	QPN         ib.QPN
	ServiceID   ServiceID
	QKey        ib.QKey
	Info        Info
	PrivateData [SIDRREPPrivateLen]byte
}

// Attribute returns [AttrSIDRREP].
func (*SIDRREP) Attribute() Attribute { return AttrSIDRREP }

// Private returns the private data area.
func (m *SIDRREP) Private() []byte { return m.PrivateData[:] }

func (m *SIDRREP) layout(c codec) {
	field(c, &m.RequestID, 0, 0, 32)
	field(c, &m.Status, 4, 0, 8)
	field(c, &m.Info.Len, 5, 0, 8)
	fieldPart(c, &m.VendorID, 0, 11, 0, 8)
	fieldPart(c, &m.VendorID, 8, 6, 0, 16)
	field(c, &m.QPN, 8, 0, 24)
	field(c, &m.ServiceID, 12, 0, 64)
	field(c, &m.QKey, 20, 0, 32)
	c.bytes(m.Info.Data[:], 24)
	c.private(m.Private())
}

// SIDRStatus is the outcome of a SIDR_REQ.
type SIDRStatus uint8

// SIDR outcomes.
const (
	SIDRSuccess SIDRStatus = iota
	SIDRUnsupported
	SIDRReject
	SIDRNoQP
	SIDRRedirect
	SIDRUnsupportedVersion
)

var sidrStatusNames = []string{"success", "unsupported", "reject", "no QP", "redirect", "unsupported version"}

func (s SIDRStatus) String() string { return name(sidrStatusNames, s) }
