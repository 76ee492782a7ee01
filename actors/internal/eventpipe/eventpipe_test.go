package eventpipe

import (
	"encoding/binary"
	"errors"
	"io"
	"testing"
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
	var posted uint32
	for ; len(p.backlog) < 100 || posted%2 != 0; posted++ {
		p.Post(binary.BigEndian.AppendUint32(nil, posted))
	}
	if n := p.Withdraw(func(record []byte) bool { return record[3]%2 == 1 }); n != int(posted/2) {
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
		if len(p.backlog) > maxBacklog {
			t.Fatal("the backlog has no bound")
		}
	}
}

func TestRecordsOutlastTheWriter(t *testing.T) {
	p := newPipe(t)
	p.Post([]byte{7})
	p.Writer.Close()
	record := make([]byte, maxRecord)
	if n, err := p.Reader.Read(record); n != 1 || record[0] != 7 {
		t.Errorf("read %x, %v", record[:n], err)
	}
	if _, err := p.Reader.Read(record); !errors.Is(err, io.EOF) {
		t.Errorf("then %v", err)
	}
}
