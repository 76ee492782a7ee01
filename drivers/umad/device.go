package umad

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// device is a kernel device that is in use. It has a goroutine that follows
// sysfs, and one for each port that reads.
type device struct {
	*hardware
	spec  plugins.DeviceSpec
	stack plugins.Stack
	log   *zap.Logger
	ports []*port

	// inUse ends when the stack or the kernel removes the device.
	inUse   context.Context
	release context.CancelFunc
	// lost reports the kernel's doing so, once.
	lost       func()
	goroutines sync.WaitGroup
}

func openDevice(env plugins.Env, spec plugins.DeviceSpec, found *hardware) (*device, error) {
	verbs, err := found.verbsNode()
	if err != nil {
		return nil, err
	}
	d := &device{hardware: found, spec: spec, stack: env.Stack, log: env.Log.With(zap.String("device", spec.Name))}
	d.inUse, d.release = context.WithCancel(context.Background())
	d.lost = sync.OnceFunc(func() {
		if d.inUse.Err() == nil {
			d.release()
			d.log.Warn("the kernel has removed the device")
			d.raise(ib.EventDeviceFatal, 0)
		}
	})
	for i := range found.attr.Ports {
		p, err := openPort(d, ib.PortNum(i+1))
		if err != nil {
			d.close()
			return nil, err
		}
		d.ports = append(d.ports, p)
	}
	d.goroutines.Go(func() { d.follow(verbs) })
	for _, p := range d.ports {
		d.goroutines.Go(p.receive)
	}
	return d, nil
}

// close returns once the CM class is free again.
func (d *device) close() {
	for _, p := range d.ports {
		p.sender.drain()
	}
	d.release()
	for _, p := range d.ports {
		p.close()
	}
	d.goroutines.Wait()
}

func (d *device) raise(event ib.AsyncEvent, port ib.PortNum) {
	d.stack.Raise(plugins.Event{Type: event, Device: d.spec.ID, Port: port})
}

// follow reports changes. verbs is the device's uverbs entry.
func (d *device) follow(verbs dir) {
	ticker := time.NewTicker(d.pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-d.inUse.Done():
			return
		case <-ticker.C:
		}
		// If the kernel removes uverbs first, it waits there for programs to close
		// the device, and the umad file shows nothing until they have been told to.
		if !verbs.exists() {
			d.lost()
			return
		}
		for _, p := range d.ports {
			p.refresh()
		}
	}
}

// refresh reads the port again, and reports what has changed.
func (p *port) refresh() {
	// The kernel fills the lowest free slot, so the rest need not be read.
	const spareSlots = 8
	d, was := p.device, p.attr.Load()
	now := d.readPort(d.spec, p.num, min(max(len(was.GIDs), len(was.PKeys))+spareSlots, maxSlots))
	p.attr.Store(&now)
	if now.State != was.State && now.State != ib.PortActive {
		d.raise(ib.EventPortError, p.num)
	}
	if !slices.Equal(now.GIDs, was.GIDs) || now.MTU != was.MTU {
		d.raise(ib.EventGIDChange, p.num)
	}
	if now.LID != was.LID {
		d.raise(ib.EventLIDChange, p.num)
	}
	if !slices.Equal(now.PKeys, was.PKeys) {
		d.raise(ib.EventPKeyChange, p.num)
	}
	if now.State != was.State && now.State == ib.PortActive {
		d.raise(ib.EventPortActive, p.num)
	}
}
