package abi

import "github.com/verbena-rdma/verbena/core/ib"

// AdviseMR is ibv_advise_mr for one range. Linux takes that only as an ioctl, so
// the preload library writes it, under a code that Linux does not use.
type AdviseMR struct {
	PD     Handle
	Advice Advice
	Flags  AdviceFlags
	_      uint32
	Range  ib.SGE
}

// AdviseMRCode is that code.
const AdviseMRCode = 0xF0

func (*AdviseMR) form() form { return form{word: "advise_mr", code: AdviseMRCode} }

// Advice says how a range is about to be used.
type Advice uint32

// The kinds of advice. PrefetchPresent faults nothing in.
const (
	PrefetchRead Advice = iota
	PrefetchWrite
	PrefetchPresent
)

// AdviceFlags modify an AdviseMR.
type AdviceFlags uint32

// AdviceWaits has the call return only once the pages are there.
const AdviceWaits AdviceFlags = 1
