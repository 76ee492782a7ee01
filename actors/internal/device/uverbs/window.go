package uverbs

import (
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

// A memory window is recorded as a region is, and takes its key from the same
// table. Only the driver knows what it is bound to.

func (c *context) allocMW(cmd *abi.AllocMW, to reply) error {
	pd, err := find(&c.pds, pdKind, cmd.PD)
	if err != nil {
		return err
	}
	if cmd.Type != ib.WindowType1 && cmd.Type != ib.WindowType2 {
		return msg.Errorf(syscall.EINVAL, "no memory window has type %d", cmd.Type)
	}
	mw := new(region)
	if err := add(c, &c.mws, mw, mwKind, pd); err != nil {
		return err
	}
	c.device.giveKey(mw)
	c.execute(plugins.AllocMW{Context: c.id, PD: pd.name(), Key: mw.key, Type: cmd.Type}, to,
		func() { c.forgetMW(mw) },
		func(plugins.Result) { to.ok(&abi.MWResponse{MW: mw.handle, Key: mw.key}) })
	return nil
}

func (c *context) deallocMW(cmd *abi.DeallocMW, to reply) error {
	mw, err := findUnused(&c.mws, mwKind, cmd.MW)
	if err == nil {
		c.execute(plugins.DeallocMW{Context: c.id, Key: mw.key}, to, func() {}, func(plugins.Result) {
			c.forgetMW(mw)
			to.ok(nil)
		})
	}
	return err
}

func (c *context) forgetMW(mw *region) {
	c.device.keys.Remove(abi.Handle(mw.key.Index()))
	forget(c, &c.mws, mw)
}
