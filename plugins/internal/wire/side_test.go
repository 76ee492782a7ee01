package wire

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

func sides(t *testing.T) (near, far *Side) {
	ends := must.Get(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET, 0))
	near, far = NewSide(must.Get(fdpass.NewSocket(ends[0]))), NewSide(must.Get(fdpass.NewSocket(ends[1])))
	t.Cleanup(func() { far.HangUp(); near.Close(); far.Close() })
	return near, far
}

func receive(s *Side) (value []byte, files []*os.File, err error) {
	message := new(wrapperspb.BytesValue)
	for complete := false; !complete && err == nil; {
		s.AwaitReadable()
		files, complete, err = s.TryReceiveMessage(message)
	}
	return message.GetValue(), files, err
}

func TestMessagesOfAnySizeArriveWithTheirFiles(t *testing.T) {
	near, far := sides(t)
	const overhead = 4 // The field's tag and length.
	for _, size := range []int{0, maxPiece - overhead, maxPiece - overhead + 1, 2*maxPiece - overhead, 3 << 20} {
		sent := bytes.Repeat([]byte{1, 2, 3}, size)[:size]
		done := make(chan error)
		go func() { done <- near.SendMessage(wrapperspb.Bytes(sent), []*os.File{os.Stdin, os.Stderr}) }()
		got, files, err := receive(far)
		if fdpass.CloseAll(files...); errors.Join(err, <-done) != nil || !bytes.Equal(got, sent) || len(files) != 2 {
			t.Errorf("%d bytes came as %d with %d files: %v", size, len(got), len(files), err)
		}
	}
}

func TestWhatIsNoMessageIsRefused(t *testing.T) {
	piece := append([]byte{morePieces}, make([]byte, maxPiece)...)
	for name, c := range map[string]struct {
		packet []byte
		times  int
	}{
		"unknown mark": {[]byte{2, 0}, 1}, "empty piece": {[]byte{morePieces}, 1}, "long packet": {append(piece[:len(piece):len(piece)], 0), 1},
		"garbage": {[]byte{lastPiece, 0xFF}, 1}, "no end": {piece, MaxMessage/maxPiece + 1},
	} {
		near, far := sides(t)
		go func() {
			for range c.times {
				_ = near.Send(c.packet) // The other end may have given up.
			}
		}()
		if _, _, err := receive(far); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnOutboxKeepsOrderOnceSomethingHasHadToWait(t *testing.T) {
	var sent []int
	o := NewOutbox(func(n int) bool {
		if n != 2 {
			sent = append(sent, n)
		}
		return n != 2
	})
	for n := range 5 {
		o.Put(n)
	}
	must.Equal(t, "sent at once", sent, []int{0, 1})
	done := make(chan struct{})
	must.Do(o.Drain(done, func(n int) error {
		if sent = append(sent, n); n == 4 {
			o.Put(5)
			close(done)
		}
		return nil
	}))
	o.Put(6)
	must.Equal(t, "sent in all", sent, []int{0, 1, 2, 3, 4, 5, 6})
}
