package mad

// RTUPrivateLen is the size of an RTU's private data.
const RTUPrivateLen = 224

// RTU answers a REP: the connection is ready to use.
type RTU struct {
	Header
	LocalID, RemoteID CommID
	PrivateData       [RTUPrivateLen]byte
}

// Attribute returns [AttrRTU].
func (*RTU) Attribute() Attribute { return AttrRTU }

// Private returns the private data area.
func (m *RTU) Private() []byte { return m.PrivateData[:] }

func (m *RTU) layout(c codec) {
	c.commIDs(&m.LocalID, &m.RemoteID)
	c.private(m.Private())
}
