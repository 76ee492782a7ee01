package mad

import "github.com/verbena-rdma/verbena/core/ib"

// MRAPrivateLen is the size of an MRA's private data.
const MRAPrivateLen = 222

// MRA acknowledges a message whose answer will take longer than its sender expects.
type MRA struct {
	Header
	LocalID, RemoteID CommID
	Subject           Subject
	// ServiceTimeout is how much longer the answer may take.
	ServiceTimeout ib.TimeCode
	PrivateData    [MRAPrivateLen]byte
}

// Attribute returns [AttrMRA].
func (*MRA) Attribute() Attribute { return AttrMRA }

// Private returns the private data area.
func (m *MRA) Private() []byte { return m.PrivateData[:] }

func (m *MRA) layout(c codec) {
	c.commIDs(&m.LocalID, &m.RemoteID)
	field(c, &m.Subject, 8, 0, 2)
	field(c, &m.ServiceTimeout, 9, 0, 5)
	c.private(m.Private())
}
