package mad

import "fmt"

// REJPrivateLen is the size of a REJ's private data.
const REJPrivateLen = 148

// REJ refuses a connection, or gives up on one.
type REJ struct {
	Header
	LocalID, RemoteID CommID
	Subject           Subject
	Reason            RejectReason
	// ARI is the additional reject information.
	ARI         Info
	PrivateData [REJPrivateLen]byte
}

// Attribute returns [AttrREJ].
func (*REJ) Attribute() Attribute { return AttrREJ }

// Private returns the private data area.
func (m *REJ) Private() []byte { return m.PrivateData[:] }

func (m *REJ) layout(c codec) {
	c.commIDs(&m.LocalID, &m.RemoteID)
	field(c, &m.Subject, 8, 0, 2)
	field(c, &m.ARI.Len, 9, 0, 7)
	field(c, &m.Reason, 10, 0, 16)
	c.bytes(m.ARI.Data[:], 12)
	c.private(m.Private())
}

// RejectReason says why a REJ was sent.
type RejectReason uint16

// Reject reasons.
const (
	RejectNoQP               RejectReason = 1
	RejectNoEEC              RejectReason = 2
	RejectNoResources        RejectReason = 3
	RejectTimeout            RejectReason = 4
	RejectUnsupported        RejectReason = 5
	RejectBadCommID          RejectReason = 6
	RejectBadCommInstance    RejectReason = 7
	RejectBadServiceID       RejectReason = 8
	RejectBadTransport       RejectReason = 9
	RejectStale              RejectReason = 10
	RejectNoRDC              RejectReason = 11
	RejectBadGID             RejectReason = 12
	RejectBadLID             RejectReason = 13
	RejectBadSL              RejectReason = 14
	RejectBadTrafficClass    RejectReason = 15
	RejectBadHopLimit        RejectReason = 16
	RejectBadRate            RejectReason = 17
	RejectBadAltGID          RejectReason = 18
	RejectBadAltLID          RejectReason = 19
	RejectBadAltSL           RejectReason = 20
	RejectBadAltTrafficClass RejectReason = 21
	RejectBadAltHopLimit     RejectReason = 22
	RejectBadAltRate         RejectReason = 23
	RejectPortAndCMRedirect  RejectReason = 24
	RejectPortRedirect       RejectReason = 25
	RejectBadMTU             RejectReason = 26
	RejectResponderResources RejectReason = 27
	RejectConsumer           RejectReason = 28
	RejectBadRNRRetry        RejectReason = 29
	RejectDuplicateCommID    RejectReason = 30
	RejectBadClassVersion    RejectReason = 31
	RejectBadFlowLabel       RejectReason = 32
	RejectBadAltFlowLabel    RejectReason = 33
	RejectVendorOption       RejectReason = 35
)

var rejectReasonNames = []string{
	RejectNoQP:               "no QP",
	RejectNoEEC:              "no EEC",
	RejectNoResources:        "no resources",
	RejectTimeout:            "timeout",
	RejectUnsupported:        "unsupported",
	RejectBadCommID:          "bad comm id",
	RejectBadCommInstance:    "bad comm instance",
	RejectBadServiceID:       "bad service id",
	RejectBadTransport:       "bad transport type",
	RejectStale:              "stale connection",
	RejectNoRDC:              "no such RDC",
	RejectBadGID:             "bad GID",
	RejectBadLID:             "bad LID",
	RejectBadSL:              "bad SL",
	RejectBadTrafficClass:    "bad traffic class",
	RejectBadHopLimit:        "bad hop limit",
	RejectBadRate:            "bad rate",
	RejectBadAltGID:          "bad alternate GID",
	RejectBadAltLID:          "bad alternate LID",
	RejectBadAltSL:           "bad alternate SL",
	RejectBadAltTrafficClass: "bad alternate traffic class",
	RejectBadAltHopLimit:     "bad alternate hop limit",
	RejectBadAltRate:         "bad alternate rate",
	RejectPortAndCMRedirect:  "port and CM redirect",
	RejectPortRedirect:       "port redirect",
	RejectBadMTU:             "bad MTU",
	RejectResponderResources: "too few responder resources",
	RejectConsumer:           "consumer",
	RejectBadRNRRetry:        "bad RNR retry count",
	RejectDuplicateCommID:    "duplicate local comm id",
	RejectBadClassVersion:    "bad class version",
	RejectBadFlowLabel:       "bad flow label",
	RejectBadAltFlowLabel:    "bad alternate flow label",
	RejectVendorOption:       "vendor option unsupported",
}

func (r RejectReason) String() string { return name(rejectReasonNames, r) }

var rejectSentences = map[RejectReason]string{
	RejectNoQP:               "the peer has no queue pair left",
	RejectNoResources:        "the peer is out of resources",
	RejectTimeout:            "the peer gave up waiting",
	RejectUnsupported:        "the peer does not support the request",
	RejectBadCommID:          "the peer knows no such connection",
	RejectBadServiceID:       "nobody listens on that port",
	RejectBadTransport:       "the peer does not offer that kind of queue pair",
	RejectStale:              "the peer still has an earlier connection with that queue pair",
	RejectBadGID:             "the peer cannot use the path's GIDs",
	RejectBadLID:             "the peer cannot use the path's LIDs",
	RejectBadMTU:             "the peer cannot use the path's MTU",
	RejectResponderResources: "the peer cannot serve that many READs at once",
	RejectConsumer:           "the program at the other end does not accept it",
}

// Sentence says what a rejection means.
func (r RejectReason) Sentence() string {
	if sentence, known := rejectSentences[r]; known {
		return sentence
	}
	return fmt.Sprintf("the peer gave reason %d (%v)", uint16(r), r)
}
