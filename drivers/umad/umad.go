// Package umad is the driver for the kernel's own devices. It carries the
// connection manager's datagrams through /dev/infiniband/umadN, and leaves the
// queue pairs to the kernel.
//
// Programs get it by importing drivers/builtin. The package itself may change
// between releases.
package umad

import (
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// New returns the driver.
func New() plugins.Driver {
	return newDriver(kernel{root: "/", open: openFile, pollInterval: 500 * time.Millisecond})
}

// kernel is what the driver needs of Linux.
type kernel struct {
	// root is the directory that holds sys and dev.
	root string
	open func(path string) (file, error)
	// pollInterval spaces the looks at sysfs, which tells nobody of a change.
	pollInterval time.Duration
}

type driver struct {
	kernel
	env     plugins.Env
	devices map[plugins.DeviceID]*device
}

func newDriver(k kernel) *driver { return &driver{kernel: k, devices: map[plugins.DeviceID]*device{}} }

func (d *driver) Describe(spec plugins.DeviceSpec) (ib.DeviceAttr, error) {
	if err := spec.Options.Decode(nil); err != nil {
		return ib.DeviceAttr{}, err
	}
	found, err := d.find(spec)
	if err != nil {
		return ib.DeviceAttr{}, err
	}
	// A device that is in use is shown as it now is, whatever has become of it.
	if d.devices[spec.ID] == nil {
		err = found.checkUsable(spec)
	}
	return found.attr, err
}

func (d *driver) Start(env plugins.Env) error {
	d.env = env
	if env.Capture != nil {
		env.Log.Warn("the capture will lack the packets of the kernel's devices; use tcpdump on their interfaces")
	}
	return nil
}

func (d *driver) AddDevice(spec plugins.DeviceSpec) error {
	if d.devices[spec.ID] != nil {
		return nil
	}
	found, err := d.find(spec)
	if err != nil {
		return err
	}
	added, err := openDevice(d.env, spec, found)
	if err == nil {
		d.devices[spec.ID] = added
	}
	return err
}

func (d *driver) RemoveDevice(id plugins.DeviceID) error {
	if dev := d.devices[id]; dev != nil {
		delete(d.devices, id)
		dev.close()
	}
	return nil
}

func (d *driver) SendMAD(out plugins.Datagram) {
	if dev := d.devices[out.Device]; dev != nil && out.Port >= 1 && int(out.Port) <= len(dev.ports) {
		dev.ports[out.Port-1].send(&out)
	}
}

func (d *driver) Counters() (all []plugins.PortCounters) {
	for id, dev := range d.devices {
		for _, p := range dev.ports {
			all = append(all, plugins.PortCounters{Device: id, Port: p.num, Values: p.counters.snapshot()})
		}
	}
	return all
}

func (d *driver) Close() error {
	for _, dev := range d.devices {
		dev.close()
	}
	return nil
}
