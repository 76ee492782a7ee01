package rdma_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestEveryByteArrives(t *testing.T) {
	// The sizes lie around a packet, the least read ahead, a burst and a turn.
	sizes := []int{0, 1, 4095, 4096, 4097, 16<<10 - 1, 16 << 10, 64<<10 + 1, 1<<20 + 3, 3 << 20}
	const margin, room = 13, 3<<20 + 26
	pattern, zeros := fill(make([]byte, room+len(sizes)), 1), make([]byte, margin)
	r := newRig(t)
	client, server := r.connect()
	for localName, allocLocal := range allocators {
		for remoteName, allocRemote := range allocators {
			local, remote := allocLocal(client.Device(), room), allocRemote(server.Device(), room)
			for _, op := range []ib.WROpcode{ib.WRSend, ib.WRWrite, ib.WRRead} {
				for i, size := range sizes {
					what := fmt.Sprintf("%v of %d bytes between %s and %s", op, size, localName, remoteName)
					from, to := local.Bytes(), remote.Bytes()
					if op == ib.WRRead {
						from, to = to, from
					}
					copy(from[:size+2*margin], pattern[i:])
					clear(to[:size+2*margin])
					if op == ib.WRSend {
						must.Do(server.QP().PostRecv(7, remote.Span(margin, size+margin)))
					}
					c, err := r.run(client.QP(), rdma.Work{ID: 5, Op: op, Local: span(local, margin, size), Remote: remote.Remote(margin)})
					if err != nil || c.ID != 5 || c.QP != client.QP().Number() || op == ib.WRRead && int(c.Bytes) != size {
						t.Fatalf("%s: %+v, %v", what, c, err)
					}
					if op == ib.WRSend {
						if c := must.Get(server.QP().RecvCQ().Next(r.ctx)); c.ID != 7 || c.Opcode != ib.WCRecv || int(c.Bytes) != size {
							t.Fatalf("%s: received %+v", what, c)
						}
					}
					wantBytes(t, what, to[:size+2*margin], slices.Concat(zeros, pattern[i+margin:][:size], zeros))
				}
			}
		}
	}
}

func TestBackToBackTransfersKeepTheirOrder(t *testing.T) {
	const count, size = 24, 200_000
	r := newRig(t)
	client, server := r.connect()
	qp := client.QP()
	source, back, remote := private(client.Device(), count*size), private(client.Device(), count*size), private(server.Device(), count*size)
	fill(source.Bytes(), 2)
	for i := range count {
		// A small WRITE must land after the large one that it overlaps.
		must.Do(qp.Post(rdma.Work{Op: ib.WRWrite, Local: span(source, i*size, size), Remote: remote.Remote(i * size), Unsignaled: true}))
		must.Do(qp.Post(rdma.Work{Op: ib.WRWrite, Inline: []byte("tail"), Remote: remote.Remote((i+1)*size - 4), Unsignaled: true}))
		must.Do(qp.Post(rdma.Work{ID: uint64(i), Op: ib.WRRead, Local: span(back, i*size, size), Remote: remote.Remote(i * size)}))
	}
	want := slices.Clone(source.Bytes())
	for i := range count {
		if c := must.Get(qp.SendCQ().Next(r.ctx)); c.ID != uint64(i) || c.Opcode != ib.WCRead {
			t.Fatalf("completion %d is %+v", i, c)
		}
		copy(want[(i+1)*size-4:], "tail")
	}
	wantBytes(t, "written", remote.Bytes(), want)
	wantBytes(t, "read back", back.Bytes(), want)
}

func TestListsMixBothKindsOfMemory(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	// list returns pieces from both kinds of region, and a way to see them.
	list := func(d *rdma.Device, lengths ...int) (sges []ib.SGE, pieces [][]byte) {
		for i, length := range lengths {
			region := []allocator{private, shared, private, private}[i](d, length+1)
			sges, pieces = append(sges, region.Span(1, length)), append(pieces, region.Bytes()[1:])
		}
		return sges, pieces
	}
	gather, sources := list(client.Device(), 70_000, 5, 0, 29_995)
	scatter, targets := list(server.Device(), 1, 40_000, 30_000, 29_999)
	for i, piece := range sources {
		fill(piece, uint64(i))
	}
	message := slices.Concat(sources...)

	must.Do(server.QP().PostRecv(0, scatter...))
	must.Get(r.run(client.QP(), rdma.Work{Op: ib.WRSend, Local: gather}))
	must.Get(server.QP().RecvCQ().Next(r.ctx))
	wantBytes(t, "SEND", slices.Concat(targets...), message)

	whole := private(server.Device(), len(message))
	must.Get(r.run(client.QP(), rdma.Work{Op: ib.WRWrite, Local: gather, Remote: whole.Remote(0)}))
	wantBytes(t, "WRITE", whole.Bytes(), message)

	fill(whole.Bytes(), 9)
	must.Get(r.run(client.QP(), rdma.Work{Op: ib.WRRead, Local: gather, Remote: whole.Remote(0)}))
	wantBytes(t, "READ", slices.Concat(sources...), whole.Bytes())
}

func TestImmediatesAndInlineData(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	size := int(client.QP().Cap().InlineBytes)
	for op, want := range map[ib.WROpcode]ib.WCOpcode{ib.WRSendImm: ib.WCRecv, ib.WRWriteImm: ib.WCRecvWriteImm} {
		target, data, immediate := shared(server.Device(), size), fill(make([]byte, size), 3), ib.Immediate{1, 2, 3, byte(op)}
		must.Do(client.QP().Post(rdma.Work{Op: op, Inline: data, Immediate: immediate, Remote: target.Remote(0)}))
		clear(data)
		must.Do(server.QP().PostRecv(0, target.Span(0, size)))
		c := must.Get(server.QP().RecvCQ().Next(r.ctx))
		if c.Opcode != want || c.Flags&ib.WCWithImm == 0 || c.Immediate != immediate || int(c.Bytes) != size {
			t.Errorf("%v arrived as %+v", op, c)
		}
		wantBytes(t, op.String(), target.Bytes(), fill(data, 3))
	}
}

func TestAtomics(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	for name, alloc := range allocators {
		result, word := alloc(client.Device(), 8), alloc(server.Device(), 8)
		for _, step := range []struct {
			op                            ib.WROpcode
			operand, swap, before, result uint64
		}{
			{ib.WRFetchAdd, 5, 0, 0, 5},
			{ib.WRCompareSwap, 4, 9, 5, 5},
			{ib.WRCompareSwap, 5, 1<<64 - 1, 5, 1<<64 - 1},
			{ib.WRFetchAdd, 2, 0, 1<<64 - 1, 1},
		} {
			must.Get(r.run(client.QP(), rdma.Work{Op: step.op, Local: span(result, 0, 8), Remote: word.Remote(0), CompareAdd: step.operand, Swap: step.swap}))
			before, after := binary.NativeEndian.Uint64(result.Bytes()), binary.NativeEndian.Uint64(word.Bytes())
			if before != step.before || after != step.result {
				t.Errorf("%s: %+v found %d and left %d", name, step, before, after)
			}
		}
	}
}

func TestMemoryUnmappedUnderAStream(t *testing.T) {
	const size = 512 << 10
	r := newRig(t)
	for _, c := range []struct {
		op     ib.WROpcode
		remote bool
		want   ib.WCStatus
	}{
		{ib.WRWrite, false, ib.WCLocalProtectionError},
		{ib.WRRead, false, ib.WCLocalProtectionError},
		{ib.WRWrite, true, ib.WCRemoteAccessError},
		{ib.WRRead, true, ib.WCRemoteAccessError},
	} {
		client, server := r.connect()
		var memory [2][]byte
		for i := range memory {
			memory[i] = must.Get(unix.Mmap(-1, 0, 3*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
			fill(memory[i], uint64(i))
		}
		local, remote := must.Get(client.Device().Register(memory[0], allAccess)), must.Get(server.Device().Register(memory[1], allAccess))
		holed := memory[0]
		if c.remote {
			holed = memory[1]
		}
		// Unlike a real hole, this one cannot be filled by another mapping.
		must.Do(unix.Mprotect(holed[size+size/2:][:64<<10], unix.PROT_NONE))

		for i := range 3 {
			must.Do(client.QP().Post(rdma.Work{Op: c.op, Local: span(local, i*size, size), Remote: remote.Remote(i * size)}))
		}
		for i, want := range []ib.WCStatus{ib.WCSuccess, c.want, ib.WCFlushed} {
			if got, _ := client.QP().SendCQ().Next(r.ctx); got.Status != want || got.QP == 0 {
				t.Errorf("%+v: request %d ended with %v, want %v", c, i, got.Status, want)
			}
		}
		wantBytes(t, "the request before the hole", memory[0][:size], memory[1][:size])
		if slices.Equal(memory[0][2*size:][:64], memory[1][2*size:][:64]) {
			t.Errorf("%+v: the request after the hole was carried out", c)
		}
		must.Do(local.Close())
		must.Do(remote.Close())
		must.Do(unix.Munmap(memory[0]))
		must.Do(unix.Munmap(memory[1]))
	}
}

func TestPostingAndPollingAllocateNothing(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	from, to := shared(client.Device(), 64), shared(server.Device(), 64)
	sender, receiver := client.QP(), server.QP()
	if allocations := testing.AllocsPerRun(200, func() {
		must.Do(receiver.PostRecv(0, to.Span(0, 64)))
		must.Do(sender.Post(rdma.Work{Op: ib.WRSend, Local: []ib.SGE{from.Span(0, 64)}}))
		for _, cq := range []*rdma.CQ{sender.SendCQ(), receiver.RecvCQ()} {
			var one [1]rdma.Completion
			for must.Get(cq.Poll(one[:])) == 0 {
				_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
			}
			must.Do(one[0].Err())
		}
	}); allocations != 0 {
		t.Errorf("%v allocations for each message", allocations)
	}
}
