// Package conf reads and checks Verbena's configuration.
//
// A configuration comes from a TOML file through [Load] or [Parse], is the
// built-in [Default], or is built in Go and passed through [Config.Resolved].
// Each way gives a [Config] that has been checked and has its defaults filled
// in, or an [Error] for every mistake. Letter case matters in no key, and in no
// name. These are all the keys:
//
//	version = 1                    # optional
//	seed = 7                       # optional
//	time_scale = 0.01              # optional
//	pin = true                     # optional
//
//	[log]
//	level = "warn"                 # optional
//	format = "json"                # optional
//
//	[metrics]
//	address = "127.0.0.1:9791"     # optional
//
//	[access]
//	group = "rdma"                 # optional
//
//	[[node]]                       # one for each of several hosts
//	name = "left"
//	address = "198.51.100.1:4792"
//
//	[tls]
//	directory = "certs"            # optional; only with nodes
//
//	[[device]]
//	name = "vb0"
//	node = "left"                  # only with nodes
//	driver = "roce"                # optional
//	guid = "0002:c903:0000:0001"   # optional
//	options = { wire = "udp" }     # optional
//
//	[[device.port]]
//	address = "198.51.100.1"
//	mtu = 1024                     # optional
//	lid = 1                        # optional; only on InfiniBand
//
//	[[device.peer]]                # an InfiniBand port outside the stack
//	address = "198.51.100.2"
//	lid = 2
//	gid = "fe80::2:c903:0:2"       # optional
//
//	[driver.mine]
//	path = "bin/mine"              # only for a driver that is not built in
//	args = ["--verbose"]           # optional
//	sha256 = "9f86d081..."         # optional
//	on_crash = "fatal"             # optional
//	watchdog = "4s"                # optional
//
//	[[fault]]                      # package fault has all its keys
//	on = "cm.rtu"
//	do = "drop"
package conf

import (
	"net/netip"
	"time"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

// Config describes one stack.
type Config struct {
	// Source names the configuration in messages. It is usually a file name.
	Source  string
	Log     Log
	Metrics Metrics
	// Nodes holds at most 64 hosts, each of which runs its part of the rest.
	// With none, one stack runs it all.
	Nodes []Node
	TLS   TLS
	// Devices holds at most 1024 devices. With none, those of [Default] are used.
	Devices []Device
	// Drivers holds, by name in lower case, the drivers that are not built in and
	// the settings of those that are. It has at most 64.
	Drivers map[string]Driver
	// Faults holds at most 256 rules, which are in force from the start.
	Faults []fault.Rule
	// Seed decides what rules leave to chance. If it is nil the stack picks one.
	Seed *uint64
	// TimeScale multiplies every protocol timer. Zero means 1.
	TimeScale float64
	// Pin has stock programs move the memory that they register to where the driver can map it.
	Pin    bool
	Access Access
}

// Device describes one channel adapter.
type Device struct {
	// Name is what programs see. It is 1 to 63 ASCII letters, digits, '_', '-'
	// and '.', starts with a letter, and is not "driver", "client" or "stack".
	Name string
	// Node has the device, if there are nodes. A name need be unique only there.
	Node string
	// Driver serves the device. The default is "roce". Whether there is such a
	// driver is known only when the stack starts.
	Driver string
	// GUID is the node GUID. The default is derived from Name and the first
	// address, so it differs between hosts and is the same after a restart.
	GUID    ib.GUID
	Options Options
	// Ports holds 1 to 8 ports, port 1 first.
	Ports []Port
	// Peers lists the InfiniBand ports outside the stack that the device can
	// reach, in place of a subnet manager. A GID defaults to the address.
	Peers []ib.Peer
}

// Port describes one port of a device.
type Port struct {
	// Address is a unicast address that no other port has, without a zone. An
	// IPv4-mapped address becomes IPv4.
	Address netip.Addr
	// MTU is 256, 512, 1024, 2048 or 4096 bytes, or 0 for the driver's choice.
	MTU int
	// LID is the address of an InfiniBand port in its subnet, or 0 for the
	// driver's choice.
	LID ib.LID
}

// Driver says how to run a driver.
type Driver struct {
	// Path is the executable, or empty for a built-in driver. [Load] makes it
	// absolute.
	Path string
	Args []string
	// SHA256, unless it is empty, is the digest that the executable must have.
	SHA256 []byte
	// OnCrash is [CrashResume] by default.
	OnCrash CrashPolicy
	// Watchdog is how long the driver may leave the stack without an answer
	// before it is killed. Zero means four seconds.
	Watchdog time.Duration
}
