package eventpipe

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func newPipe(t *testing.T) *Pipe {
	p, err := New("test")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

func TestOrderSurvivesAFullSocketAndWithdrawal(t *testing.T) {
	p := newPipe(t)
	p.SubjectOf = func(record []byte) Subject { return Subject{Kind: record[3] % 2} }
	var posted uint32
	for ; p.Backlog() < 100 || posted%2 != 0; posted++ {
		p.Post(binary.BigEndian.AppendUint32(nil, posted))
	}
	if n := p.Withdraw(Subject{Kind: 1}); n != int(posted/2) {
		t.Errorf("withdrew %d of %d", n, posted)
	}
	for want := uint32(0); want < posted; want += 2 {
		p.Flush()
		if record := p.Take(); len(record) != 4 || binary.BigEndian.Uint32(record) != want {
			t.Fatalf("got %x, want %x", record, want)
		}
	}
	if !p.Flush() || p.Take() != nil {
		t.Error("records are left")
	}
}

func TestAProgramCannotMakeThePipeGrow(t *testing.T) {
	p := newPipe(t)
	if _, err := p.Reader.Write([]byte{1}); err == nil {
		t.Error("the program could write")
	}
	for p.Post([]byte{1}) {
		if p.Backlog() > maxBacklog {
			t.Fatal("the backlog has no bound")
		}
	}
}

func TestRecordsOutlastTheWriter(t *testing.T) {
	for _, killed := range []bool{false, true} {
		p := newPipe(t)
		fd, err := unix.Dup(int(p.Reader.Fd()))
		if err != nil {
			t.Fatal(err)
		}
		program, record := os.NewFile(uintptr(fd), "program's"), make([]byte, maxRecord)
		defer program.Close() //nolint:gocritic // There are two.
		if p.Post([]byte{7}); !killed {
			p.Close()
		} else {
			// Both clients know to read on after this.
			p.Writer.Close()
			if _, err := program.Read(record); !errors.Is(err, unix.ECONNRESET) {
				t.Errorf("first %v", err)
			}
		}
		if n, err := program.Read(record); n != 1 || record[0] != 7 {
			t.Errorf("killed %v: read %x, %v", killed, record[:n], err)
		}
		if _, err := program.Read(record); !errors.Is(err, io.EOF) {
			t.Errorf("killed %v: then %v", killed, err)
		}
	}
}

func TestOnlyAUmadFilePollsWritable(t *testing.T) {
	for _, writable := range []bool{false, true} {
		p, err := open("test", writable)
		if err != nil {
			t.Fatal(err)
		}
		if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(p.Reader.Fd()), Events: unix.POLLIN | unix.POLLOUT}}, 0); err != nil || (ready == 1) != writable {
			t.Errorf("writable %v: %d ready, %v", writable, ready, err)
		}
		p.Close()
	}
}

func TestAWithdrawalPutsBackOnlyAFewOfMany(t *testing.T) {
	p := newPipe(t)
	p.SubjectOf = func(record []byte) Subject { return Subject{Kind: record[0]} }
	for i := range byte(200) {
		p.Post([]byte{i})
	}
	if n := p.Withdraw(Subject{Kind: 3}); n != 1 || p.Backlog() != 199-firstAllowance || p.Flush() || p.Backlog() != 199-firstAllowance {
		t.Errorf("withdrew %d, and %d are held back", n, p.Backlog())
	}
}
