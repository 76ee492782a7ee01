package plugins

import (
	"runtime/debug"

	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// identify says what a driver is. Its version is the one that the go command
// stamped on its program, from the module or its repository's tag.
func identify(driver Driver) *pb.Identity {
	identity := new(pb.Identity)
	if info, ok := debug.ReadBuildInfo(); ok {
		identity.Version = info.Main.Version
	}
	if _, ok := driver.(Verbs); ok {
		identity.Capabilities = append(identity.Capabilities, wire.CapabilityVerbs)
	}
	if _, ok := driver.(Counting); ok {
		identity.Capabilities = append(identity.Capabilities, "counters")
	}
	if _, ok := driver.(Listing); ok {
		identity.Capabilities = append(identity.Capabilities, "tables")
	}
	return identity
}
