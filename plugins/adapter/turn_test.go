package adapter_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/drivers/roce"
)

func (b buffer) part(offset, size int) buffer {
	return buffer{b.bytes[offset:][:size], ib.SGE{Addr: b.sge.Addr + uint64(offset), Length: uint32(size), Key: b.sge.Key}}
}

// together has the engine find all the requests that post makes at once.
func (p *program) together(post func()) {
	at, _ := p.sends.Producer()
	p.withheld = &at
	post()
	p.withheld = nil
	p.sends.SetProducer(at)
	p.ring()
}

// Both threads place bytes, and many requests share a system call. What
// overlaps must still end up as if each had been carried out alone.
func TestOverlappingRequestsLandInOrder(t *testing.T) {
	const size, requests = 1 << 20, 60
	one, two := newBench(t, roce.New()).pair()
	nears, fars := []buffer{one.register(size, false), one.register(size, true)}, []buffer{two.register(size, false), two.register(size, true)}
	for seed := range uint64(12) {
		random, op := rand.New(rand.NewPCG(seed, 0)), []ib.WROpcode{ib.WRWrite, ib.WRSend, ib.WRRead}[seed%3]
		sources, targets := nears, fars
		if op == ib.WRRead {
			sources, targets = fars, nears
		}
		fill(sources[0].bytes)
		fill(sources[1].bytes[1:])
		want := [][]byte{bytes.Clone(targets[0].bytes), bytes.Clone(targets[1].bytes)}
		one.together(func() {
			for range requests {
				length, which := 1+random.IntN(1<<random.IntN(20)), random.IntN(2)
				source, offset := sources[random.IntN(2)].part(random.IntN(size-length), length), random.IntN(size-length)
				target := targets[which].part(offset, length)
				copy(want[which][offset:], source.bytes)
				switch op {
				case ib.WRRead:
					one.post(op, target, source)
				case ib.WRSend:
					two.postRecv(target)
					fallthrough
				default:
					one.post(op, source, target)
				}
			}
		})
		for range requests {
			if one.complete(ib.WCSuccess); op == ib.WRSend {
				two.complete(ib.WCSuccess)
			}
		}
		if !bytes.Equal(targets[0].bytes, want[0]) || !bytes.Equal(targets[1].bytes, want[1]) {
			t.Fatalf("seed %d: the result of %v is wrong", seed, op)
		}
	}
}

func TestMissingMemoryFailsItsOwnRequestAmongMany(t *testing.T) {
	const requests, bad = 40, 21
	for _, c := range []struct {
		op           ib.WROpcode
		near         bool
		send, remote ib.WCStatus
	}{
		{op: ib.WRWrite, near: true, send: ib.WCLocalProtectionError},
		{op: ib.WRWrite, send: ib.WCRemoteAccessError},
		{op: ib.WRSend, near: true, send: ib.WCLocalProtectionError},
		{op: ib.WRSend, send: ib.WCRemoteOperationError, remote: ib.WCLocalProtectionError},
		{op: ib.WRRead, near: true, send: ib.WCLocalProtectionError},
		{op: ib.WRRead, send: ib.WCRemoteAccessError},
	} {
		for _, size := range []int{unix.Getpagesize(), 64 << 10} {
			t.Run(fmt.Sprintf("%v of %d, near=%v", c.op, size, c.near), func(t *testing.T) {
				one, two := newBench(t, roce.New()).pair()
				near, far := one.register(requests*size, false), two.register(requests*size, false)
				source, target, holed := near, far, far
				if c.op == ib.WRRead {
					source, target = far, near
				}
				if fill(source.bytes); c.near {
					holed = near
				}
				must.Do(unix.Mprotect(holed.part(bad*size, size).bytes, unix.PROT_NONE))
				one.together(func() {
					for i := range requests {
						two.postRecv(far.part(i*size, size))
						one.post(c.op, near.part(i*size, size), far.part(i*size, size))
					}
				})
				for range bad {
					if one.complete(ib.WCSuccess); c.op == ib.WRSend {
						two.complete(ib.WCSuccess)
					}
				}
				if one.complete(c.send); c.remote != ib.WCSuccess {
					two.complete(c.remote)
					two.complete(ib.WCFlushed)
				}
				for range requests - bad - 1 {
					one.complete(ib.WCFlushed)
				}
				rest := target.bytes[(bad+1)*size:]
				if !bytes.Equal(target.bytes[:bad*size], source.bytes[:bad*size]) || bytes.Count(rest, []byte{0}) != len(rest) {
					t.Error("the requests before it must all have landed, and none after it")
				}
			})
		}
	}
}
