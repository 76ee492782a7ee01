package tid

import "github.com/verbena-rdma/verbena/core/ib"

// MaxFlows is how many flows a queue pair number can name.
const MaxFlows = 32

const (
	// psns is the space of verbs PSNs and of KDETH PSNs.
	psns = ib.PSN31

	sequenceBits = 11
	// generationPackets is how many packets a generation may have. The last
	// sequence number is kept for RESYNC.
	generationPackets = 1<<sequenceBits - 1
	// idleGeneration marks a flow that is not in use, and is skipped.
	idleGeneration Generation = 1<<20 - 1

	flowShift = 11
	flowMask  = ib.QPN(MaxFlows-1) << flowShift
)

// Generation is the top 20 bits of a KDETH PSN. It tells a flow's packets from
// those of its earlier uses, whose entries may be another's by now.
type Generation uint32

// GenerationOf returns the generation of a KDETH PSN.
func GenerationOf(psn ib.PSN) Generation { return Generation(psn >> sequenceBits) }

// Next returns the generation after g.
func (g Generation) Next() Generation { return (g + 1) % idleGeneration }

// First returns the PSN of g's first packet.
func (g Generation) First() ib.PSN { return ib.PSN(g) << sequenceBits }

// resyncPSN returns the PSN of the RESYNC that asks for g.
func (g Generation) resyncPSN() ib.PSN { return psns.Add(g.First(), -1) }

// Flow is a queue pair's hold on one of its context's flows.
type Flow struct {
	// Generation and Index outlast the hold, for RESYNC and for the next hold.
	Generation Generation
	// Packets is how many sequence numbers have been given to segments.
	Packets uint16
	Index   uint8
	Held    bool
}
