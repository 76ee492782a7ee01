package mlx

import (
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mux"
	"github.com/verbena-rdma/verbena/plugins"
)

// function is one life of a device.
type function struct {
	card    *card
	num     mux.Function
	id      plugins.DeviceID
	name    string
	options options
	profile mux.Profile
	ports   []*port
	up      bool
}

// entries is the most that the function can have in both tables.
func (o *options) entries() int { return 2 * o.maxMappings }

// plug starts a device's life, or carries on with it after a crash.
func (f *fabric) plug(spec plugins.DeviceSpec) (*function, error) {
	o, err := optionsOf(spec)
	if err != nil {
		return nil, err
	}
	model, err := o.describe(spec)
	if err != nil {
		return nil, err
	}
	if left := maxEntries - f.reserved; o.entries() > left {
		return nil, mistake("options.max_mappings", "lower it here or on other functions",
			"the caps of all functions may add up to %d, and %d are left", maxEntries/2, left/2)
	}
	c := f.cards[o.adapter]
	if c == nil {
		if c, err = f.newCard(&o); err != nil {
			return nil, err
		}
	}
	num, err := c.admit(spec.GUID, &o)
	if err != nil {
		c.closeIfUnused()
		return nil, err
	}

	if c.record.Functions[num].Device != spec.ID {
		c.clear(num)
		save(&f.store, &c.record.Functions[num], functionRecord{GUID: spec.GUID, Device: spec.ID})
	}
	c.functions[num].releaseAddresses()
	fn := &function{
		card: c, num: num, id: spec.ID, name: spec.Name, options: o, up: true,
		profile: mux.Profile{GUID: spec.GUID, Ports: model.Ports, MaxMappings: o.maxMappings, MaxQueued: o.maxQueued},
	}
	for i, p := range spec.Ports {
		fn.ports = append(fn.ports, &port{function: fn, num: ib.PortNum(i + 1), address: p.Address})
	}
	f.makeWayFor(fn)
	c.functions[num], f.functions[spec.ID] = fn, fn
	f.reserved += o.entries()
	c.mux.Attach(num, fn.profile)
	return fn, nil
}

// admit checks that a function fits the adapter, and chooses its number.
func (c *card) admit(guid ib.GUID, o *options) (mux.Function, error) {
	remedy := "make them agree, or name another adapter"
	switch pf := c.functions[mux.PF]; {
	case o.link != c.link:
		return 0, mistake("options.link", remedy, "the other functions of adapter %q are on %v", c.name, c.link)
	case o.Wire != c.Wire:
		return 0, mistake("options.wire", remedy, "the other functions of adapter %q are on the %s wire", c.name, c.Wire)
	case o.physical && pf != nil && pf.up:
		return 0, mistake("options.physical", "remove it, or name another adapter", "%q is the physical function of adapter %q", pf.name, c.name)
	case o.physical:
		return mux.PF, nil
	}
	// Its own old number is best, and one that another has given up is worst.
	for _, suits := range []func(functionRecord) bool{
		func(r functionRecord) bool { return r.GUID == guid },
		func(r functionRecord) bool { return r.GUID == 0 },
		func(r functionRecord) bool { return r.Device == 0 },
	} {
		if i := slices.IndexFunc(c.record.Functions[1:], suits); i >= 0 {
			num := mux.Function(i + 1)
			if other := c.functions[num]; other != nil && other.up {
				return 0, mistake("guid", "give each function its own", "%q has %v too", other.name, guid)
			}
			return num, nil
		}
	}
	return 0, mistake("options.adapter", "name another", "adapter %q has its %d virtual functions", c.name, mux.MaxFunctions-1)
}

// unplug ends the function's life, if it has not ended.
func (fn *function) unplug() {
	if !fn.up {
		return
	}
	c := fn.card
	c.clear(fn.num)
	fn.up = false
	c.fabric.reserved -= fn.options.entries()
	delete(c.fabric.functions, fn.id)
	c.closeIfUnused()
}

// makeWayFor releases the addresses of the functions that have gone and had one
// that fn is to have.
func (f *fabric) makeWayFor(fn *function) {
	wanted := func(old *port) bool {
		return slices.ContainsFunc(fn.ports, func(p *port) bool {
			shared := old.function.card == fn.card && old.num == p.num
			return p.address == old.address || p.Attr().LID != 0 && p.Attr().LID == old.Attr().LID && !shared
		})
	}
	for _, c := range f.cards {
		for _, old := range c.functions {
			if old != nil && !old.up && (old.profile.GUID == fn.profile.GUID || slices.ContainsFunc(old.ports, wanted)) {
				old.releaseAddresses()
			}
		}
	}
}

// releaseAddresses stops the adapter answering for a function that has gone.
func (fn *function) releaseAddresses() {
	if fn == nil {
		return
	}
	for _, p := range fn.ports {
		if p.own == nil {
			_ = p.disconnect() // Nobody is left to tell.
		}
	}
}
