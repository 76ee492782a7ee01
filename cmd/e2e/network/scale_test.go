package network

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

// cost is what one connection takes, both ends together.
type cost struct {
	// heap is the stack's and the program's; driver is the driver's resident memory.
	heap, driver float64
	time         time.Duration
}

func driverMemory(t testing.TB, s *rdma.Session) (bytes int64) {
	t.Helper()
	status, err := s.Status(limited(t))
	must.Succeed(t, err)
	for _, a := range status.Actors {
		if a.Kind == abi.KindDriver {
			statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", a.PID))
			must.Succeed(t, err)
			_, err = fmt.Sscan(strings.Fields(string(statm))[1], &bytes)
			must.Succeed(t, err)
		}
	}
	return bytes * int64(os.Getpagesize())
}

// each does a step for every connection, several at a time.
func each(t testing.TB, n int, step func(i int) error) {
	t.Helper()
	var (
		errs    [8]error
		workers sync.WaitGroup
	)
	for w := range errs {
		workers.Go(func() {
			for i := w; i < n && errs[w] == nil; i += len(errs) {
				errs[w] = step(i)
			}
		})
	}
	workers.Wait()
	must.Succeed(t, errors.Join(errs[:]...))
}

// churn makes n connections on a new stack, holds them all, and ends them.
func churn(t testing.TB, n int) cost {
	t.Helper()
	s, ctx := start(t, stack.Options{}), limited(t)
	defer s.Close()
	listener := listen(t, s, netip.MustParseAddr("127.0.0.2"))
	cqs := map[*rdma.Device]*rdma.CQ{}
	for _, name := range []string{"vb0", "vb1"} {
		device, err := s.Device(ctx, name)
		must.Succeed(t, err)
		cqs[device], err = device.NewCQ(1)
		must.Succeed(t, err)
	}
	smallQP := func(e *rdma.Endpoint) (*rdma.QP, error) {
		return e.NewQP(rdma.QPConfig{Cap: ib.QPCap{SendWRs: 1, RecvWRs: 1}, SendCQ: cqs[e.Device()], RecvCQ: cqs[e.Device()]})
	}
	idle, heap, driver := actors(t, s, ""), heapInUse(), driverMemory(t, s)

	began := time.Now()
	clients, servers := make([]*rdma.Endpoint, n), make([]*rdma.Endpoint, n)
	each(t, n, func(i int) (err error) {
		clients[i], servers[i], err = connect(ctx, s, listener, smallQP)
		return err
	})
	took := time.Since(began)
	if ids := actors(t, s, abi.KindCMID); ids != 2*n {
		t.Fatalf("%d connections have %d cm_id actors", n, ids)
	}
	c := cost{heap: float64(heapInUse()-heap) / float64(n), driver: float64(driverMemory(t, s)-driver) / float64(n)}

	began = time.Now()
	each(t, n, func(i int) error { return errors.Join(clients[i].Disconnect(ctx), clients[i].Close()) })
	each(t, n, func(i int) error { return servers[i].Close() })
	c.time = (took + time.Since(began)) / time.Duration(n)
	await(t, "the actors return to their number", func() bool { return actors(t, s, "") == idle })
	return c
}

func TestTenThousandConnectionsCostNoMoreEach(t *testing.T) {
	few, many := churn(t, 1000), churn(t, 10000)
	if many.heap > 1.5*few.heap || many.driver > 1.5*few.driver {
		t.Errorf("bytes for each of 1,000 connections: %+v; of 10,000: %+v", few, many)
	}
}

// BenchmarkConnections compares 10,000 connections with 1,000 in the same run.
func BenchmarkConnections(b *testing.B) {
	for b.Loop() {
		few, many := churn(b, 1000), churn(b, 10000)
		b.ReportMetric(float64(many.time.Microseconds()), "µs/conn")
		b.ReportMetric(many.heap, "heap-B/conn")
		b.ReportMetric(many.driver, "driver-B/conn")
		b.ReportMetric(float64(many.time)/float64(few.time), "time-ratio")
		b.ReportMetric(many.heap/few.heap, "heap-ratio")
		b.ReportMetric(many.driver/few.driver, "driver-ratio")
	}
}
