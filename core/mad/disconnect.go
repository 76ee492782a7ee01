package mad

import "github.com/verbena-rdma/verbena/core/ib"

// Sizes of the private data in a DREQ and a DREP.
const (
	DREQPrivateLen = 220
	DREPPrivateLen = 224
)

// DREQ asks to end a connection.
type DREQ struct {
	Header
	LocalID, RemoteID CommID
	RemoteQPN         ib.QPN
	PrivateData       [DREQPrivateLen]byte
}

// Attribute returns [AttrDREQ].
func (*DREQ) Attribute() Attribute { return AttrDREQ }

// Private returns the private data area.
func (m *DREQ) Private() []byte { return m.PrivateData[:] }

func (m *DREQ) layout(c codec) {
	c.commIDs(&m.LocalID, &m.RemoteID)
	field(c, &m.RemoteQPN, 8, 0, 24)
	c.private(m.Private())
}

// DREP answers a DREQ.
type DREP struct {
	Header
	LocalID, RemoteID CommID
	PrivateData       [DREPPrivateLen]byte
}

// Attribute returns [AttrDREP].
func (*DREP) Attribute() Attribute { return AttrDREP }

// Private returns the private data area.
func (m *DREP) Private() []byte { return m.PrivateData[:] }

func (m *DREP) layout(c codec) {
	c.commIDs(&m.LocalID, &m.RemoteID)
	c.private(m.Private())
}
