package rdma

import (
	"fmt"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
)

const defaultReadDepth = 16

// NoRetries is for [Params], where zero means the default.
const NoRetries = -1

// Params is one end's part in making a connection.
type Params struct {
	// PrivateData goes to the peer: up to 56 bytes with a request, and 196
	// with an acceptance.
	PrivateData []byte
	// ReadDepth bounds the READs and atomics in flight each way. Zero means 16.
	ReadDepth uint8

	// The rest set this end's queue pair, and zero leaves what RDMA-CM chooses.
	// Times are rounded up to the next that InfiniBand has a code for.

	// AckTimeout is the wait for an acknowledgement, and Retries, up to 7, is how
	// often a request is then sent again before it fails with ib.WCRetryExceeded.
	AckTimeout time.Duration
	Retries    int
	// RNRRetries is how often a message is sent again to a peer that has no receive,
	// before it fails with ib.WCRNRRetryExceeded. 7, the default, means for ever.
	RNRRetries int
	// RNRWait, up to 655 ms, is how long the peer is told to wait when this end has no receive.
	RNRWait time.Duration
}

// The code of the longest wait is 0, and the others rise with their waits.
const longestRNRWait, lastRNRTimer ib.RNRTimer = 0, 31

func (p *Params) check() error {
	const most = 7
	switch {
	case min(p.Retries, p.RNRRetries) < NoRetries || max(p.Retries, p.RNRRetries) > most:
		return fmt.Errorf("a count of retries is NoRetries, or 0 to %d: %w", most, syscall.EINVAL)
	case p.AckTimeout < 0 || p.AckTimeout > ib.MaxTimeCode.Duration():
		return fmt.Errorf("AckTimeout is %v, and can be up to %v: %w", p.AckTimeout, ib.MaxTimeCode.Duration(), syscall.EINVAL)
	case p.RNRWait < 0 || p.RNRWait > longestRNRWait.Duration():
		return fmt.Errorf("RNRWait is %v, and can be up to %v: %w", p.RNRWait, longestRNRWait.Duration(), syscall.EINVAL)
	}
	return nil
}

// apply changes what the connection manager has chosen. A move takes only the attributes in its mask.
func (p *Params) apply(attr *ib.QPAttr) {
	if p.AckTimeout > 0 {
		attr.Timeout = 1
		for attr.Timeout.Duration() < p.AckTimeout {
			attr.Timeout++
		}
	}
	if p.Retries != 0 {
		attr.RetryCount = uint8(max(p.Retries, 0))
	}
	if p.RNRRetries != 0 {
		attr.RNRRetry = uint8(max(p.RNRRetries, 0))
	}
	if p.RNRWait > 0 {
		attr.MinRNRTimer = longestRNRWait
		for code := lastRNRTimer; code > 0 && code.Duration() >= p.RNRWait; code-- {
			attr.MinRNRTimer = code
		}
	}
}
