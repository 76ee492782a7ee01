package mad

import "github.com/verbena-rdma/verbena/core/ib"

// Sizes of the private data in a LAP and an APR.
const (
	LAPPrivateLen = 168
	APRPrivateLen = 148
)

// LAP asks the peer to load an alternate path.
type LAP struct {
	Header
	LocalID, RemoteID CommID
	RemoteQPN         ib.QPN
	// RemoteResponseTimeout is how long the receiver may take to answer.
	RemoteResponseTimeout ib.TimeCode
	Path                  Path
	PrivateData           [LAPPrivateLen]byte
}

// Attribute returns [AttrLAP].
func (*LAP) Attribute() Attribute { return AttrLAP }

// Private returns the private data area.
func (m *LAP) Private() []byte { return m.PrivateData[:] }

func (m *LAP) layout(c codec) {
	c.commIDs(&m.LocalID, &m.RemoteID)
	field(c, &m.RemoteQPN, 12, 0, 24)
	field(c, &m.RemoteResponseTimeout, 15, 0, 5)
	m.Path.layoutInLAP(c, 20)
	c.private(m.Private())
}

// APR answers a LAP.
type APR struct {
	Header
	LocalID, RemoteID CommID
	Status            APRStatus
	Info              Info
	PrivateData       [APRPrivateLen]byte
}

// Attribute returns [AttrAPR].
func (*APR) Attribute() Attribute { return AttrAPR }

// Private returns the private data area.
func (m *APR) Private() []byte { return m.PrivateData[:] }

func (m *APR) layout(c codec) {
	c.commIDs(&m.LocalID, &m.RemoteID)
	field(c, &m.Info.Len, 8, 0, 8)
	field(c, &m.Status, 9, 0, 8)
	c.bytes(m.Info.Data[:], 12)
	c.private(m.Private())
}

// APRStatus is the outcome of a LAP.
type APRStatus uint8

// LAP outcomes.
const (
	APRSuccess APRStatus = iota
	APRBadCommID
	APRUnsupported
	APRReject
	APRRedirect
	APRPathIsCurrent
	APRBadQPN
	APRBadLID
	APRBadGID
	APRBadFlowLabel
	APRBadTrafficClass
	APRBadHopLimit
	APRBadRate
	APRBadSL
)

var aprStatusNames = []string{
	"success", "bad comm id", "unsupported", "reject", "redirect", "path is current", "bad QPN",
	"bad LID", "bad GID", "bad flow label", "bad traffic class", "bad hop limit", "bad rate", "bad SL",
}

func (s APRStatus) String() string { return name(aprStatusNames, s) }
