package msg

import (
	"slices"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/plugins"
)

// This file has the messages that break things. Those below go to the root.

// AddRule puts a rule in force.
type AddRule struct {
	Rule  fault.Rule
	Reply node.Reply[Named]
}

// RemoveRule takes a rule out of force.
type RemoveRule struct {
	Name  string
	Reply node.Reply[Named]
}

// Act does at once what an aimed rule does when it fires.
type Act struct {
	Rule  fault.Rule
	Reply node.Reply[Named]
}

// Named answers the three above, with the rule's name or the paths acted on.
type Named struct {
	Names []string
	Err   error
}

// Consult asks what is to become of something that a rule matches. The answer
// comes once every action that is aimed at a target has been done.
type Consult struct {
	Subject judge.Subject
	// Path is where it happens, and What puts it in words for the timeline.
	Path, What string
	// ID is the path of the RDMA-CM id or the cm_id that it happens to, if any.
	ID string
	// Via, if it is set, is the device that is to find the labels of Received.
	Via      node.Ref
	Received *mad.MAD
	Reply    node.Reply[judge.Firing]
}

// Cause says who has asked for an action, for the timeline.
type Cause struct {
	// By is in words. Firing is zero for a command.
	By     string
	Firing abi.Firing
}

// Raise asks a device for an asynchronous event, or a client for one of RDMA-CM,
// on all that the pattern names. The answer has the paths of those that got one.
type Raise struct {
	Pattern string
	Async   ib.AsyncEvent
	CM      abi.CMEventType
	// Device, with Attr, is where a request to a wildcard listener seems to arrive.
	Device *Device
	Attr   *ib.DeviceAttr
	Reply  node.Reply[[]string]
}

// DriverNotice is a notice from a driver, which can be told to proceed. It comes
// by way of the device, which adds what it knows of the queue pair. One of a failure
// also comes straight, so that no report can overtake it.
type DriverNotice struct {
	Driver node.Ref
	Notice plugins.Notice
	// Labelled says that the device has filled in the rest. Conn is a cm_id's path.
	Labelled bool
	QPType   ib.QPType
	Labels   judge.Labels
	Conn     string
}

// Leftovers counts, by kind, the objects that a client still held as it ended.
type Leftovers struct {
	Client  node.Ref
	Objects map[string]int
}

// ReadReport asks for the report, once clients that have ended are accounted for.
type ReadReport struct{ Reply node.Reply[*abi.Report] }

// Rules goes from the root to every actor that applies rules. Nil means none.
type Rules struct {
	Root  node.Ref
	Seed  uint64
	Armed []*judge.Rule
}

// Of returns the rules of one class.
func (r *Rules) Of(class fault.Class) (rules []*judge.Rule) {
	if r != nil {
		for _, rule := range r.Armed {
			if rule.Class == class {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

// InDrivers returns the rules that drivers apply.
func (r *Rules) InDrivers() (rules []*judge.Rule) {
	if r != nil {
		rules = slices.DeleteFunc(slices.Clone(r.Armed), func(rule *judge.Rule) bool { return !rule.InDriver() })
	}
	return rules
}

// Kill asks a driver to kill its process, or a device those of its children
// whose paths match. The answer has their paths, and comes once all that
// follows from their deaths has been done.
type Kill struct {
	Pattern       string
	Silent, Panic bool
	Cause         Cause
	Reply         node.Reply[[]string]
}

// DisconnectAll asks a device to end its connections and tell their peers.
type DisconnectAll struct{ Reply node.Reply[Done] }
