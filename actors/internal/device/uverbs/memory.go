package uverbs

import (
	"errors"
	"math/rand/v2"
	"os"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
)

// This file has protection domains and what lives in them besides queue pairs.

const regionRights = ib.AccessLocalWrite | ib.AccessRemote | ib.AccessBindWindow | ib.AccessFlush

type region struct {
	record
	// remoteKey is zero for a region that peers may not use.
	key, remoteKey ib.Key
	// Work names its bytes from start on.
	start, length uint64
	access        ib.Access
	// backing is kept open for the driver's successors.
	backing *os.File
	// file, unless it is nil, has parts of a region that has no backing.
	file *backingFile
}

func (c *context) allocPD(to reply) error {
	pd := new(record)
	if err := add(c, &c.pds, pd, pdKind); err != nil {
		return err
	}
	to.ok(&abi.HandleResponse{Handle: pd.handle})
	return nil
}

func (c *context) deallocPD(cmd *abi.DeallocPD, to reply) error {
	pd, err := findUnused(&c.pds, pdKind, cmd.PD)
	if err == nil {
		forget(c, &c.pds, pd)
		to.ok(nil)
	}
	return err
}

func checkRegistration(cmd *abi.RegMR, limits ib.Limits) error {
	const (
		// These hints change nothing on this device.
		hugePages, optional = 1 << 7, 0x3FF << 20
	)
	switch extra := cmd.Access &^ (regionRights | hugePages | optional); {
	case cmd.Access&ib.AccessFlushPersistent != 0:
		return msg.Errorf(syscall.EINVAL, "the memory is not persistent")
	case cmd.Access&ib.AccessFlush != 0 && !limits.Flush:
		return msg.Errorf(syscall.EINVAL, "the device has no FLUSH")
	case extra&^(ib.AccessZeroBased|ib.AccessOnDemand) != 0:
		return msg.Errorf(syscall.EINVAL, "unknown access flags %#x", extra)
	case cmd.Access&(ib.AccessRemoteWrite|ib.AccessRemoteAtomic) != 0 && cmd.Access&ib.AccessLocalWrite == 0:
		return msg.Errorf(syscall.EINVAL, "remote write and atomic rights need the local write right")
	// Linux refuses a region that touches no page, which an empty one does only at a page's start.
	case cmd.Length == 0 && cmd.Addr%uint64(os.Getpagesize()) == 0, cmd.Addr+cmd.Length < cmd.Addr:
		return msg.Errorf(syscall.EINVAL, "%d bytes at %#x", cmd.Length, cmd.Addr)
	case (cmd.Addr^cmd.IOVA)%uint64(os.Getpagesize()) != 0:
		return msg.Errorf(syscall.EINVAL, "address %#x and IOVA %#x lie differently within a page", cmd.Addr, cmd.IOVA)
	}
	return nil
}

// giveKey ends each key in a random byte, so that a stale one is unlikely to work again.
func (d *Device) giveKey(r *region) { r.key = ib.Key(d.keys.Add(r))<<8 | ib.Key(rand.UintN(256)) }

// regMR takes over the message's file unless it returns an error.
func (c *context) regMR(cmd *abi.RegMR, m *msg.Verb, to reply) error {
	if err := checkRegistration(cmd, c.device.Attr.Limits); err != nil {
		return err
	}
	pd, err := find(&c.pds, pdKind, cmd.PD)
	if err != nil {
		return err
	}
	if unusable := m.Arg != 0; unusable {
		return msg.Errorf(syscall.EFAULT, "the %d bytes at %#x are not all mapped with the rights asked for", cmd.Length, cmd.Addr)
	}
	if c.caller.unreachable != nil {
		return c.caller.unreachable
	}
	mr := &region{start: cmd.IOVA, length: cmd.Length, access: cmd.Access}
	if cmd.Access&ib.AccessZeroBased != 0 {
		mr.start = 0
	}
	if err := add(c, &c.mrs, mr, mrKind, pd); err != nil {
		return err
	}
	c.device.giveKey(mr)
	if m.Backing != nil {
		mr.file = c.backings.use(c, m.File, m.Backing.Inode)
	} else if m.File != nil {
		if err := c.takeFile(); err != nil {
			c.forgetMR(mr)
			return err
		}
		mr.backing = m.File
	}

	if cmd.Access&(ib.AccessRemote|ib.AccessFlush) != 0 {
		mr.remoteKey = mr.key
	}
	response := &abi.MRResponse{MR: mr.handle, LKey: mr.key, RKey: mr.remoteKey}
	c.execute(plugins.RegisterMR{
		Context: c.id, PD: pd.name(), Key: mr.key, Access: cmd.Access & regionRights,
		Addr: cmd.Addr, Length: cmd.Length, IOVA: mr.start, Backing: mr.backing, Process: c.caller.id,
	}, to, func() { c.forgetMR(mr) }, func(plugins.Result) {
		if mr.file == nil {
			to.ok(response)
		} else {
			mapRegion(c, mr, m.Backing, func() { to.ok(response) })
		}
	})
	return nil
}

func (c *context) deregMR(cmd *abi.DeregMR, to reply) error {
	mr, err := findUnused(&c.mrs, mrKind, cmd.MR)
	if err == nil {
		// Only the driver knows of bound windows, and protocol 1 has it say EINVAL.
		busy := reply(node.Call(func(r msg.VerbResult) {
			if errors.Is(r.Err, syscall.EINVAL) {
				r.Err = msg.Errorf(syscall.EBUSY, "a memory window is bound to the region")
			}
			to.send(r)
		}))
		c.execute(plugins.DeregisterMR{Context: c.id, Key: mr.key}, busy, func() {}, func(plugins.Result) {
			c.forgetMR(mr)
			to.ok(nil)
		})
	}
	return err
}

func (c *context) forgetMR(mr *region) {
	if mr.backing != nil {
		mr.backing.Close()
		c.files--
	}
	c.backings.release(c, mr.file)
	c.device.keys.Remove(abi.Handle(mr.key.Index()))
	forget(c, &c.mrs, mr)
}

func (c *context) createAH(cmd *abi.CreateAH, to reply) error {
	address := cmd.Address.Value()
	return c.device.resolveNeighbour(c, &address, to, func() error { return c.createResolvedAH(cmd.PD, address, to) })
}

func (c *context) createResolvedAH(domain abi.Handle, address ib.Address, to reply) error {
	pd, err := find(&c.pds, pdKind, domain)
	if err != nil {
		return err
	}
	ah := new(record)
	if err := add(c, &c.ahs, ah, ahKind, pd); err != nil {
		return err
	}
	c.execute(plugins.CreateAH{Context: c.id, PD: pd.name(), AH: ah.name(), Address: address}, to,
		func() { forget(c, &c.ahs, ah) },
		func(plugins.Result) { to.ok(&abi.AHResponse{AH: ah.handle, Number: queue.AddressHandle(ah.handle)}) })
	return nil
}

func (c *context) destroyAH(cmd *abi.DestroyAH, to reply) error {
	ah, err := findUnused(&c.ahs, ahKind, cmd.AH)
	if err == nil {
		c.execute(plugins.DestroyAH{Context: c.id, AH: ah.name()}, to, func() {}, func(plugins.Result) {
			forget(c, &c.ahs, ah)
			to.ok(nil)
		})
	}
	return err
}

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
