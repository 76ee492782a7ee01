package uverbs

import (
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

// checkAdvice gives the errnos of ibv_advise_mr(3). The client itself faults the pages in.
func checkAdvice(c *context, cmd *abi.AdviseMR) error {
	pd, err := find(&c.pds, pdKind, cmd.PD)
	mr := c.device.keys.Get(abi.Handle(cmd.Range.Key.Index()))
	switch span := cmd.Range; {
	case err != nil:
		return err
	case cmd.Advice > abi.PrefetchPresent:
		return msg.Errorf(syscall.EOPNOTSUPP, "advice %d", cmd.Advice)
	case cmd.Flags&^abi.AdviceWaits != 0:
		return msg.Errorf(syscall.EINVAL, "flags %#x", cmd.Flags)
	case mr == nil || mr.kind == mrKind && mr.key != span.Key:
		return msg.Errorf(syscall.ENOENT, "no region has the key %#x", span.Key)
	case mr.access&ib.AccessOnDemand == 0:
		return msg.Errorf(syscall.EINVAL, "the key %#x is not that of an on-demand region", span.Key)
	case mr.needs[0] != pd:
		return msg.Errorf(syscall.EPERM, "the region is in another protection domain")
	case cmd.Advice == abi.PrefetchWrite && mr.access&ib.AccessLocalWrite == 0:
		return msg.Errorf(syscall.EPERM, "the region is not writable")
	case span.Addr < mr.start || span.Addr-mr.start > mr.length || uint64(span.Length) > mr.length-(span.Addr-mr.start):
		return msg.Errorf(syscall.EFAULT, "the %d bytes at %#x lie outside the region", span.Length, span.Addr)
	}
	return nil
}
