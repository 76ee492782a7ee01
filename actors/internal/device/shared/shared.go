// Package shared is what the parts of a device's actor have in common. They all
// run on that actor.
package shared

import (
	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/ib"
)

// Config is what a device's actor starts with.
type Config struct {
	// Info is completed by Spawn, and then shared.
	Info                   *msg.Device
	Root, Driver, Timeline node.Ref
	Restarts               int
	Rules                  *msg.Rules
	// FirstID is where comm ids start.
	FirstID        uint32
	TimeScale      float64
	Sanitized, Pin bool
	Log            *zap.Logger
}

// Device is the actor as its parts see it.
type Device struct {
	Config
	Self node.Ref
	// Context is valid for the actor's life, so continuations can spawn with it.
	Context actor.Context
	// Attr has the ports as they now are.
	Attr  *ib.DeviceAttr
	Ports []Port
	Pipes FullPipes
}

// Port is the device's record of a port's actor.
type Port struct {
	Actor    node.Ref
	Restarts int
	// Counts are passed on only when the port is to report them.
	Counts msg.PortCounts
}

// Port returns the record of a port that exists.
func (d *Device) Port(num ib.PortNum) *Port { return &d.Ports[num-1] }

// Offer passes on a MAD that goes through the port, or counts it as dropped.
func (p *Port) Offer(to node.Ref, m node.Message) {
	if !to.Offer(m) {
		p.Counts.Dropped++
	}
}

// SendMAD has a port send a MAD.
func (d *Device) SendMAD(m *msg.SendMAD) {
	port := d.Port(m.To.Port)
	port.Offer(port.Actor, m)
}
