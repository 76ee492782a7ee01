package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/ib"
)

// verify moves fresh bytes at the sizes that are measured, many requests at a
// time as then, and compares all of them.
func (j Job) verify(ctx context.Context) ([]float64, error) {
	const regionBytes = 8 << 20
	c, err := connect(ctx, j.Client, j.Server, j.Address)
	if err != nil {
		return nil, err
	}
	random, checked := rand.NewChaCha8([32]byte{}), 0
	for _, alloc := range []allocator{unmapped, mapped} {
		if err := c.allocate(alloc, regionBytes); err != nil {
			return nil, err
		}
		for _, op := range []ib.WROpcode{ib.WRWrite, ib.WRRead, ib.WRSend} {
			for _, size := range []int{8, 64 << 10, 1 << 20} {
				count := min(depth, regionBytes/size)
				source, target := c.near.Bytes()[:count*size], c.far.Bytes()[:count*size]
				if op == ib.WRRead {
					source, target = target, source
				}
				_, _ = random.Read(source) // It never fails.
				want := bytes.Clone(source)
				if err := c.move(ctx, op, size, count); err != nil {
					return nil, fmt.Errorf("%v of %d bytes: %w", op, size, err)
				}
				if !bytes.Equal(target, want) {
					return nil, fmt.Errorf("%v of %d bytes: the data is wrong", op, size)
				}
				checked += len(want)
			}
		}
	}
	return []float64{float64(checked)}, nil
}

// move posts count requests for the pieces of the regions, and waits for them.
func (c *connection) move(ctx context.Context, op ib.WROpcode, size, count int) (err error) {
	receives := 0
	for ; op == ib.WRSend && receives < count; receives++ {
		err = errors.Join(err, c.server.QP().PostRecv(0, c.far.Span(receives*size, size)))
	}
	for i := range count {
		err = errors.Join(err, c.client.QP().Post(rdma.Work{Op: op, Local: []ib.SGE{c.near.Span(i*size, size)}, Remote: c.far.Remote(i * size)}))
	}
	if err != nil {
		return err
	}
	if err := reapAll(ctx, c.client.QP().SendCQ(), count); err != nil {
		return err
	}
	return reapAll(ctx, c.server.QP().RecvCQ(), receives)
}
