package host

import (
	"slices"

	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// Identity is what a driver says of itself as it starts.
type Identity struct {
	Version string
	// Capabilities are those beyond carrying MADs, such as "verbs".
	Capabilities []string
	// KeepsRegions allows plugins.Resume.RegionsKept.
	KeepsRegions bool
}

// HasVerbs reports whether the driver has queue pairs.
func (i Identity) HasVerbs() bool { return slices.Contains(i.Capabilities, wire.CapabilityVerbs) }

// Identity returns what the process said of itself.
func (p *Process) Identity() Identity { return p.identity }

// identify is the first request of every session.
type identify struct{}

func (identify) encode(to *outgoing) {
	to.request.Body, to.request.OffersSideSocket = &pb.Request_Identify{Identify: &pb.Nothing{}}, true
}

func fromIdentity(in *pb.Identity) Identity {
	const maxName, maxCapabilities = 80, 32
	out := Identity{Version: printable(in.GetVersion(), maxName), KeepsRegions: in.GetKeepsRegions()}
	for _, name := range in.GetCapabilities()[:min(len(in.GetCapabilities()), maxCapabilities)] {
		out.Capabilities = append(out.Capabilities, printable(name, maxName))
	}
	return out
}
