package msg

import (
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
)

// CallID is a device's request to one of its cm_ids.
type CallID struct {
	Op    ConnOp
	Reply node.Reply[*ConnStep]
}

// ConnOp is a call of a cm_id.
type ConnOp interface{ connOp() }

// The calls of a cm_id. Most are the method of cm.Conn with the same name.
type (
	// SendREQ connects.
	SendREQ struct{ cm.REQParams }
	// SendREP accepts.
	SendREP struct{ cm.REPParams }
	// SendRTU answers a REP.
	SendRTU struct{ Private []byte }
	// SendDREQ disconnects.
	SendDREQ struct{ Private []byte }
	// SendDREP answers a DREQ.
	SendDREP struct{ Private []byte }
	// SendLAP offers an alternate path.
	SendLAP struct {
		Path    cm.Path
		Private []byte
	}
	// SendAPR answers a LAP.
	SendAPR struct{ cm.APRParams }
	// Migrate makes the alternate path the primary one.
	Migrate struct{}
	// SendREJ refuses.
	SendREJ struct{ cm.REJParams }
	// SendMRA asks for time.
	SendMRA struct{ cm.MRAParams }
	// SendSIDRREQ looks up a datagram service.
	SendSIDRREQ struct{ cm.SIDRREQParams }
	// SendSIDRREP answers such a request.
	SendSIDRREP struct{ cm.SIDRREPParams }
	// Establish says that data has arrived.
	Establish struct{}
	// Disconnect sends a DREQ, or the DREP that is owed, or nothing.
	Disconnect struct{}
	// GetQPAttr asks how to bring the id's queue pair to a state.
	GetQPAttr struct{ State ib.QPState }
	// Destroy ends the id. If Silent, the peer is not told.
	Destroy struct{ Silent bool }
)

func (*SendREQ) connOp()     {}
func (*SendREP) connOp()     {}
func (*SendRTU) connOp()     {}
func (*SendDREQ) connOp()    {}
func (*SendDREP) connOp()    {}
func (*SendLAP) connOp()     {}
func (*SendAPR) connOp()     {}
func (*Migrate) connOp()     {}
func (*SendREJ) connOp()     {}
func (*SendMRA) connOp()     {}
func (*SendSIDRREQ) connOp() {}
func (*SendSIDRREP) connOp() {}
func (*Establish) connOp()   {}
func (*Disconnect) connOp()  {}
func (*GetQPAttr) connOp()   {}
func (*Destroy) connOp()     {}

// ConnInbound is a message from the peer.
type ConnInbound struct{ cm.Inbound }

// ConnStale says that the peer has given the id's QP to another connection.
type ConnStale struct{}

// Expire answers TimerDue.
type Expire struct{ Deadline time.Time }
