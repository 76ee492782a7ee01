package plugins

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// registered is written only during package initialisation.
var registered = map[string]bool{}

// Register builds a driver into this program, under the name that devices
// give in their configuration. Call it from an init function.
//
// The driver still runs in a process of its own: a stack starts this program
// again, and there Register serves the driver and never returns, so main does
// not run.
func Register(name string, newDriver func() Driver) {
	name = strings.ToLower(name) // As a configuration has it.
	if os.Getenv(wire.BuiltinEnv) == name {
		// Without this, ps would show the name of the link /proc/self/exe.
		_ = os.WriteFile("/proc/self/comm", []byte("verbena-"+name), 0)
		Serve(newDriver())
	}
	if registered[name] {
		panic("plugins: driver " + name + " is registered twice")
	}
	registered[name] = true
}

// Registered returns the sorted names of the drivers built into this program.
func Registered() []string { return slices.Sorted(maps.Keys(registered)) }
