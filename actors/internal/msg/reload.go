package msg

import (
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// This file has the messages that change the configuration. They go to the
// root, from one reload at a time.

// RemoveDevice disconnects a device's peers, and undoes AddDevice.
type RemoveDevice struct {
	Name  string
	Reply node.Reply[Done]
}

// StopIdleDrivers stops the drivers that no device is configured for.
type StopIdleDrivers struct{ Reply node.Reply[Done] }

// ChangeDriver changes a running driver, whose devices carry on. The root
// passes it to the driver's actor. If the answer is an error, all is as it was.
type ChangeDriver struct {
	Recovery Recovery
	// Restart has the process replaced by one of Program. If that cannot take
	// over, one of Fallback does.
	Restart           bool
	Program, Fallback host.Program
	// Specs are what the new process is told of some devices, in place of what
	// the old one was. Only their ports' settings and their peers may differ.
	Specs []plugins.DeviceSpec
	Reply node.Reply[Done]
}

// SetFileRules makes these the rules that come from the configuration. One that
// is in force already keeps its counts, and those that users have added stay.
type SetFileRules struct {
	Rules []fault.Rule
	// DryRun only finds whether they could be.
	DryRun bool
	Reply  node.Reply[FileRules]
}

// FileRules answers SetFileRules.
type FileRules struct {
	// Added and Removed are names.
	Added, Removed []string
	// Err is about the rule at Index.
	Err   error
	Index int
}

// LogLevelChanged is answered once the drivers log at the level that the
// stack's log now has.
type LogLevelChanged struct{ Reply node.Reply[Done] }
