package adapter

import (
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/arena"
)

// Extender is a Fabric that adds to the transport. This file, unlike the rest
// of the package, may change between releases.
type Extender interface {
	// Tables declares the driver's own tables, once, at the start. What is
	// staged in them is committed with the queue pair that is being served.
	Tables(state *arena.Arena)
	// Extend returns the extension of a queue pair, or nil.
	Extend(Extended) Extension
}

// Extended is a queue pair that is being made or taken over.
type Extended struct {
	QP     *qp.QP
	Device plugins.DeviceID
	// Index is below MaxQPs, and can select the queue pair's entry in a table. A
	// successor gets the same one, with Fresh false.
	Index int
	Fresh bool
	// Wake gives the queue pair a turn at sending, soon.
	Wake func()
}

// Extension is one queue pair's addition to the transport. It may be a
// [qp.Carrier] too.
type Extension interface {
	qp.Extension
	// Save stages what has changed, just before each commit.
	Save()
	// Close is called when the queue pair is destroyed.
	Close()
}

// Log returns the driver's log.
func (e Engine) Log() *zap.Logger { return e.engine.log }

func (p *queuePair) extend(fresh bool) {
	if extender, ok := p.context.engine.fabric.(Extender); ok {
		p.extension = extender.Extend(Extended{QP: &p.QP, Device: p.context.device.id, Index: p.index, Fresh: fresh, Wake: p.schedule})
	}
	if p.extension != nil {
		p.Extension = p.extension
		p.Carrier, _ = p.extension.(qp.Carrier)
	}
}
