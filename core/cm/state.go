package cm

import "strconv"

// State is a step in the life of a cm_id.
type State uint8

// States, numbered as in Linux. An MRA state is named for the message that
// was acknowledged and for whether this end sent or received the MRA.
const (
	Idle State = iota
	Listen
	REQSent
	REQRcvd
	MRAREQSent
	MRAREQRcvd
	REPSent
	REPRcvd
	MRAREPSent
	MRAREPRcvd
	Established
	DREQSent
	DREQRcvd
	Timewait
	SIDRREQSent
	SIDRREQRcvd
)

var stateNames = []string{
	"IDLE", "LISTEN", "REQ_SENT", "REQ_RCVD", "MRA_REQ_SENT", "MRA_REQ_RCVD", "REP_SENT", "REP_RCVD",
	"MRA_REP_SENT", "MRA_REP_RCVD", "ESTABLISHED", "DREQ_SENT", "DREQ_RCVD", "TIMEWAIT",
	"SIDR_REQ_SENT", "SIDR_REQ_RCVD",
}

func (s State) String() string { return name(stateNames, s) }

// An MRA only changes a timer, so the handshake has four phases of two states.
func (s State) awaitsREP() bool { return s == REQSent || s == MRAREQRcvd }
func (s State) owesREP() bool   { return s == REQRcvd || s == MRAREQSent }
func (s State) awaitsRTU() bool { return s == REPSent || s == MRAREPRcvd }
func (s State) owesRTU() bool   { return s == REPRcvd || s == MRAREPSent }

// opening reports whether the handshake is under way and the peer's QP is known.
func (s State) opening() bool { return s.owesREP() || s.awaitsRTU() || s.owesRTU() }

// hasPeer reports whether an id belongs in the remote-id and remote-QPN tables.
func (s State) hasPeer() bool {
	return s.opening() || s == Established || s == DREQSent || s == DREQRcvd
}

// LAPState is how far an established connection is in loading an alternate path.
type LAPState uint8

// LAP states, numbered as in Linux.
const (
	LAPUninit LAPState = iota
	LAPIdle
	LAPSent
	LAPRcvd
	MRALAPSent
	MRALAPRcvd
)

var lapStateNames = []string{"UNINIT", "LAP_IDLE", "LAP_SENT", "LAP_RCVD", "MRA_LAP_SENT", "MRA_LAP_RCVD"}

func (s LAPState) String() string { return name(lapStateNames, s) }

func (s LAPState) atRest() bool    { return s == LAPUninit || s == LAPIdle }
func (s LAPState) awaitsAPR() bool { return s == LAPSent || s == MRALAPRcvd }
func (s LAPState) owesAPR() bool   { return s == LAPRcvd || s == MRALAPSent }

func name[T ~uint8](names []string, v T) string {
	if int(v) < len(names) {
		return names[v]
	}
	return "UNKNOWN(" + strconv.Itoa(int(v)) + ")"
}
