package load

import (
	"context"
	"errors"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/ib"
)

// writeRate writes the whole of one region to the other, again and again for a
// time, and returns the messages a second.
func (c *connection) writeRate(ctx context.Context, length time.Duration) (float64, error) {
	qp := c.client.QP()
	work := rdma.Work{Op: ib.WRWrite, Local: []ib.SGE{c.near.Span(0, len(c.near.Bytes()))}, Remote: c.far.Remote(0)}
	began, posted, done := time.Now(), 0, 0
	for time.Since(began) < length {
		for ; posted < done+depth; posted++ {
			if err := qp.Post(work); err != nil {
				return 0, err
			}
		}
		n, err := reap(ctx, qp.SendCQ())
		if done += n; err != nil {
			return 0, err
		}
	}
	err := reapAll(ctx, qp.SendCQ(), posted-done)
	return float64(posted) / time.Since(began).Seconds(), err
}

func (j Job) mappedWrites(ctx context.Context) ([]float64, error) {
	const size = 64 << 10
	c, err := connect(ctx, j.Client, j.Server, j.Address)
	if err == nil {
		err = c.allocate(mapped, size)
	}
	if err != nil {
		return nil, err
	}
	rate, err := c.writeRate(ctx, time.Second)
	return []float64{rate * size}, err
}

// besideIdle uses small messages, on which any cost for each queue pair shows most.
func (j Job) besideIdle(ctx context.Context) ([]float64, error) {
	const slices, slice = 20, 25 * time.Millisecond
	alone, aloneErr := connect(ctx, j.Client, j.Server, j.Address)
	crowded, crowdedErr := connect(ctx, j.Crowded, j.Crowded, j.CrowdedAddress)
	if err := errors.Join(aloneErr, crowdedErr); err != nil {
		return nil, err
	}
	if err := errors.Join(alone.allocate(mapped, 8), crowded.allocate(mapped, 8), crowded.addIdle(j.Count)); err != nil {
		return nil, err
	}
	rates := make([]float64, 2)
	for range slices {
		for i, c := range []*connection{alone, crowded} {
			rate, err := c.writeRate(ctx, slice)
			if rates[i] += rate / slices; err != nil {
				return nil, err
			}
		}
	}
	return rates, nil
}

// addIdle makes queue pairs in RTS that share the client's context and its
// completion queue.
func (c *connection) addIdle(count int) error {
	busy := c.client.QP()
	attr, err := busy.Query()
	if err != nil {
		return err
	}
	steps := []struct {
		state ib.QPState
		mask  ib.QPAttrMask
	}{
		{ib.QPInit, ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccess},
		{ib.QPReadyToReceive, ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRecvPSN | ib.AttrMaxServedReads | ib.AttrMinRNRTimer},
		{ib.QPReadyToSend, ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads},
	}
	for range count {
		qp, err := c.client.Device().NewQP(rdma.QPConfig{Cap: ib.QPCap{SendWRs: 1, RecvWRs: 1}, SendCQ: busy.SendCQ(), RecvCQ: busy.RecvCQ()})
		for i := 0; i < len(steps) && err == nil; i++ {
			attr.State = steps[i].state
			err = qp.Modify(attr, ib.AttrState|steps[i].mask)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
