package msg

import (
	"slices"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// Scope is the devices that a program sees: all, or the one of this name.
type Scope string

// Everything is the scope of all devices.
const Everything Scope = ""

// Has reports whether the device of that name is in scope.
func (s Scope) Has(device string) bool { return s == Everything || s == Scope(device) }

// Overlaps reports whether a device can be in both scopes.
func (s Scope) Overlaps(other Scope) bool { return other == Everything || s.Has(string(other)) }

// Filter returns the devices that are in scope.
func (s Scope) Filter(devices []abi.Device) []abi.Device {
	return slices.DeleteFunc(slices.Clone(devices), func(d abi.Device) bool { return !s.Has(d.Name) })
}

// OpenView asks for files that describe only the device of a scope.
type OpenView struct {
	Scope Scope
	Reply node.Reply[View]
}

// View answers OpenView, once the files are there.
type View struct {
	// Scope is spelt as its device is.
	Scope Scope
	Root  string
	Err   error
}

// ReadTables asks for what a device's driver lists of it.
type ReadTables struct {
	Device string
	Reply  node.Reply[[]abi.Table]
}
