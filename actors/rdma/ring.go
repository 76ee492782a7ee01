package rdma

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
)

// A stream's protocol. Each end has a ring of window bytes, and names it in the
// private data of its REQ or REP. The peer WRITEs bytes to the ring in order, and
// never more than the reader has made room for. Each message's immediate data,
// big-endian, is a signal in the top two bits and a count of bytes in the rest.
const (
	streamMagic     = "VBS1"
	streamHeaderLen = len(streamMagic) + 8 + 4
	window          = 256 << 10
	// stride bounds a copy and a WRITE, so that the two overlap. Room is also
	// given back in amounts of at least this.
	stride = window / 4
)

type signal uint32

const (
	// signalData comes with a WRITE of that many bytes.
	signalData signal = iota << 30
	// signalRoom says that the reader has taken that many.
	signalRoom
	// signalEnd follows the last byte.
	signalEnd
	signalMask signal = 3 << 30
)

const (
	// With sendDepth messages in flight, small writes pile up and leave as one.
	sendDepth = 16
	// Receives hold no data and are posted again at once. A pump that falls
	// behind even so makes the peer wait for rnrWait, 1.28 ms.
	receiveDepth             = 255
	rnrWait      ib.RNRTimer = 14
	// receiveID marks a receive. A send's id is the count of its bytes.
	receiveID = 1 << 32
)

var errProtocol = fmt.Errorf("the peer does not keep to the stream protocol: %w", syscall.EPROTO)

// position counts the bytes of one direction from the start.
type position uint64

// run returns where at lies in a ring, and how many of n bytes follow it there.
func (at position) run(n int) (offset, length int) {
	offset = int(at % window)
	return offset, min(n, stride, window-offset)
}

// ring is the state of a stream.
type ring struct {
	endpoint *Endpoint
	// hangUp closes the endpoint. A second caller waits for the first.
	hangUp func()
	qp     *QP
	cq     *CQ
	// buffer holds the ring that the peer writes, and then a copy of the peer's.
	buffer *Region
	peer   Remote

	// Outgoing bytes pass these in turn, but for the last two, which may swap.
	written, posted, arrived, freed position
	// Incoming bytes pass these in turn.
	received, read, returned position

	inFlight, depth                 int
	finished, endSent, peerFinished bool
	broken                          error
}

func (r *ring) unread() int      { return int(r.received - r.read) }
func (r *ring) room() int        { return window - int(r.written-r.freed) }
func (r *ring) undelivered() int { return int(r.written - max(r.arrived, r.freed)) }
func (r *ring) drained() bool    { return r.endSent && r.inFlight == 0 }

func streamHeader(own Remote) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64([]byte(streamMagic), own.Addr), uint32(own.Key))
}

func parseStreamHeader(b []byte) (peer Remote, ok bool) {
	if len(b) < streamHeaderLen || string(b[:len(streamMagic)]) != streamMagic {
		return peer, false
	}
	b = b[len(streamMagic):]
	return Remote{Addr: binary.BigEndian.Uint64(b), Key: ib.Key(binary.BigEndian.Uint32(b[8:]))}, true
}

// openStream takes over an endpoint. join is its Connect or its Accept.
func openStream(ctx context.Context, e *Endpoint, join func(context.Context, Params) error) (*stream, error) {
	c := &stream{ring: ring{endpoint: e, hangUp: sync.OnceFunc(func() { e.Close() })}, pumped: make(chan struct{})}
	c.changed.L = &c.mu
	err := c.prepare()
	if err == nil {
		err = join(ctx, Params{PrivateData: streamHeader(c.buffer.Remote(0))})
	}
	if peer, isStream := parseStreamHeader(e.PrivateData()); isStream {
		c.peer = peer
	} else if err == nil {
		err = errProtocol
	}
	if err != nil {
		c.release()
		return nil, err
	}
	// RDMA-CM's own wait is 655 ms. This fails if the stream has ended already.
	_ = c.qp.Modify(ib.QPAttr{MinRNRTimer: rnrWait}, ib.AttrMinRNRTimer)
	go c.pump()
	return c, nil
}

func (r *ring) prepare() (err error) {
	device := r.endpoint.Device()
	limits := &device.Attr().Limits
	most := min(limits.WorkRequests, max(limits.CQEntries/2, 1))
	capacity := ib.QPCap{SendWRs: min(sendDepth, most), RecvWRs: min(receiveDepth, most), SendSGEs: 1, RecvSGEs: 1}
	r.depth = int(capacity.SendWRs)
	r.buffer, err = newStreamBuffer(device)
	if err != nil {
		return err
	}
	r.cq, err = device.NewCQ(int(capacity.SendWRs + capacity.RecvWRs))
	if err != nil {
		return err
	}
	r.qp, err = r.endpoint.NewQP(QPConfig{Cap: capacity, SendCQ: r.cq, RecvCQ: r.cq})
	for i := uint32(0); i < capacity.RecvWRs && err == nil; i++ {
		err = r.qp.PostRecv(receiveID)
	}
	return err
}

// release frees all that the stream holds. What fails here has gone already.
func (r *ring) release() {
	r.hangUp()
	if r.cq != nil {
		r.cq.Close()
		r.cq.seal() // Even if its device is lost, nothing may touch the buffer now.
		r.cq.poke()
	}
	if r.buffer != nil && r.buffer.Close() == nil {
		r.buffer.device.streams.Add(-1)
	}
}

// sharedBuffers bounds those that the driver maps. Each costs the stack one of the
// 1,024 descriptors that a device may have, so further streams have theirs copied.
const sharedBuffers = 256

func newStreamBuffer(d *Device) (buffer *Region, err error) {
	const size, access = 2 * window, ib.AccessLocalWrite | ib.AccessRemoteWrite
	if d.streams.Add(1) <= sharedBuffers {
		buffer, err = d.Alloc(size, access)
	} else {
		buffer, err = d.allocPrivate(size, access)
	}
	if err != nil {
		d.streams.Add(-1)
	}
	return buffer, err
}

// copy moves bytes to or from the buffer, unless that has been unmapped. A
// session seals its completion queues before it unmaps anything.
func (r *ring) copy(dst, src []byte) (int, error) {
	r.cq.mu.Lock()
	defer r.cq.mu.Unlock()
	if r.cq.closed {
		return 0, ErrClosed
	}
	return copy(dst, src), nil
}

// take reads some of the unread bytes.
func (r *ring) take(p []byte) (int, error) {
	offset, length := r.read.run(r.unread())
	n, err := r.copy(p, r.buffer.Bytes()[offset:][:length])
	r.read += position(n)
	r.send()
	return n, err
}

// put writes some of what there is room for.
func (r *ring) put(p []byte) (int, error) {
	offset, length := r.written.run(r.room())
	n, err := r.copy(r.buffer.Bytes()[window+offset:][:length], p)
	r.written += position(n)
	r.send()
	return n, err
}

func (r *ring) finish() {
	r.finished = true
	r.send()
}

// send posts all that is due and fits. Room goes first, as the peer may be waiting.
func (r *ring) send() {
	for r.inFlight < r.depth && r.broken == nil {
		var span [1]ib.SGE
		w, word := Work{Op: ib.WRSendImm}, signalEnd
		switch {
		case r.read-r.returned >= stride && !r.peerFinished:
			word, r.returned = signalRoom|signal(r.read-r.returned), r.read
		case r.posted < r.written:
			offset, length := r.posted.run(int(r.written - r.posted))
			span[0] = r.buffer.Span(window+offset, length)
			w = Work{ID: uint64(length), Op: ib.WRWriteImm, Local: span[:], Remote: Remote{Addr: r.peer.Addr + uint64(offset), Key: r.peer.Key}}
			word, r.posted = signalData|signal(length), r.posted+position(length)
		case r.finished && !r.endSent:
			r.endSent = true
		default:
			return
		}
		binary.BigEndian.PutUint32(w.Immediate[:], uint32(word))
		r.inFlight++
		// Only a queue pair that has gone refuses, and the pump finds out why.
		if r.qp.Post(w) != nil {
			return
		}
	}
}

// complete takes in one completion.
func (r *ring) complete(done *Completion) error {
	switch {
	case done.Status == ib.WCFlushed && r.endpoint.Device().isLost():
		return ErrLost
	case done.Status == ib.WCFlushed:
		return fmt.Errorf("%w: %w", ErrDisconnected, syscall.ECONNRESET)
	case done.Status == ib.WCRetryExceeded:
		return fmt.Errorf("%w: %w", ErrUnreachable, done.Status)
	case done.Status != ib.WCSuccess:
		return done.Err()
	case done.ID != receiveID:
		r.inFlight--
		r.arrived += position(done.ID)
		return nil
	}
	word := signal(binary.BigEndian.Uint32(done.Immediate[:]))
	switch kind, n := word&signalMask, position(word&^signalMask); {
	case done.Flags&ib.WCWithImm == 0:
		return errProtocol
	case kind == signalData && !r.peerFinished && n == position(done.Bytes) && r.received+n-r.returned <= window:
		r.received += n
	case kind == signalRoom && r.freed+n <= r.posted:
		r.freed += n
	case kind == signalEnd:
		r.peerFinished = true
	default:
		return errProtocol
	}
	_ = r.qp.PostRecv(receiveID) // As in send.
	return nil
}

// pump takes completions until the stream breaks or is closed.
func (c *stream) pump() {
	defer close(c.pumped)
	var batch [32]Completion
	for err := error(nil); err == nil; {
		var n int
		n, err = c.cq.Wait(context.Background(), batch[:])
		c.mu.Lock()
		for i := 0; i < n && err == nil; i++ {
			err = c.complete(&batch[i])
		}
		c.broken = err
		c.send()
		c.changed.Broadcast()
		c.mu.Unlock()
	}
	c.hangUp() // The peer may not know. What has arrived can still be read.
}
