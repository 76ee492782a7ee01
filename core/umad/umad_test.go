package umad_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/umad"
)

// What Linux does is checked against Linux, by cmd/e2e/testdata/umad.c. These
// are the cases that need a virtual clock, a third host or another link layer.

func gid(last byte) ib.GID { return ib.GIDOf(netip.AddrFrom4([4]byte{192, 0, 2, last})) }

var (
	roce   = &ib.PortAttr{LinkLayer: ib.LinkEthernet, GIDs: []ib.GID{{}, gid(1)}}
	subnet = &ib.PortAttr{LinkLayer: ib.LinkInfiniBand, LID: 7, GIDs: []ib.GID{gid(1)}}
	epoch  = time.Unix(1000, 0)
)

const vendorClass mad.Class = 0x31

func TestStructuresHaveTheSizesInTheirIoctls(t *testing.T) {
	for request, c := range map[umad.Ioctl]struct{ encoded, size, direction, number int }{
		umad.RegisterAgent:   {binary.Size(umad.OldRegistration{}), 28, 3, 1},
		umad.UnregisterAgent: {binary.Size(umad.AgentID(0)), 4, 1, 2},
		umad.EnablePKey:      {0, 0, 0, 3},
		umad.RegisterAgent2:  {binary.Size(umad.Registration{}), 40, 3, 4},
	} {
		if want := umad.Ioctl(c.direction<<30 | c.size<<16 | 0x1B<<8 | c.number); request != want || c.encoded != c.size {
			t.Errorf("ioctl %#x takes %d bytes, want %#x and %d", request, c.encoded, want, c.size)
		}
	}
	h := umad.Header{PKeyIndex: 0xAAAA}
	long, short := umad.Join(h, umad.HeaderLen, nil), umad.Join(h, umad.ShortHeaderLen, nil)
	if binary.Size(h) != 64 || len(long) != 64 || long[56] != 0xAA || !bytes.Equal(short, make([]byte, 56)) {
		t.Errorf("the headers are %x and %x", long, short)
	}
}

func TestAddressesSurviveAHeader(t *testing.T) {
	global := cm.Addr{Port: 2, LocalGID: gid(1), RemoteGID: gid(2), FlowLabel: 0xABCDE, PKeyIndex: 3, SL: 4, TrafficClass: 5, HopLimit: 6}
	routed := global
	routed.LocalLID, routed.RemoteLID = 7, 0x1234
	for _, c := range []struct {
		port *ib.PortAttr
		addr cm.Addr
	}{{roce, global}, {subnet, routed}, {subnet, cm.Addr{Port: 2, LocalLID: 7, RemoteLID: 0x1234, SL: 4}}} {
		sent := umad.Datagram{Addr: c.addr, RemoteQP: 0x123456, MAD: mad.MAD{255: 9}}
		h, err := sent.Header(c.port)
		h, data, splitErr := umad.Split(umad.Join(h, umad.HeaderLen, sent.MAD[:]), umad.HeaderLen)
		got, backErr := h.Datagram(2, c.port, data)
		if err := errors.Join(err, splitErr, backErr); err != nil || got != sent {
			t.Errorf("got %+v, %v\nwant %+v", got.Addr, err, sent.Addr)
		}
	}
}

func open(t *testing.T, p *umad.Port, r umad.Registration) *umad.File {
	t.Helper()
	f := p.Open()
	r.QPN = ib.GSIQPN
	if _, err := f.Ioctl(umad.RegisterAgent2, abi.Append(nil, r)); err != nil {
		t.Fatal(err)
	}
	return f
}

// get returns the record of a request to gid(2).
func get(tid mad.TID, timeoutMS, retries uint32) []byte {
	m := mad.MAD{mad.BaseVersion, byte(vendorClass), 1, 1}
	m.SetTID(tid)
	return umad.Join(umad.Header{HasGRH: true, GIDIndex: 1, GID: gid(2), TimeoutMS: timeoutMS, Retries: retries}, umad.HeaderLen, m[:])
}

func respond(request umad.Datagram) *umad.Datagram {
	request.MAD[3] |= 0x80
	return &request
}

func TestARequestIsRepeatedAndThenGivenBack(t *testing.T) {
	var p umad.Port
	f := open(t, &p, umad.Registration{})
	sent, err := f.Write(epoch, 1, roce, get(5, 100, 2))
	if err != nil {
		t.Fatal(err)
	}
	for step := 1; step <= 3; step++ {
		due := epoch.Add(time.Duration(step) * 100 * time.Millisecond)
		if resend, records := f.Expire(due.Add(-1)); len(resend)+len(records) > 0 || f.Deadline() != due {
			t.Fatalf("step %d is due at %v, want %v", step, f.Deadline(), due)
		}
		switch resend, records := f.Expire(due); {
		case step < 3 && (len(records) != 0 || len(resend) != 1 || resend[0] != sent):
			t.Fatalf("step %d: %d datagrams and %d records", step, len(resend), len(records))
		case step == 3 && (len(resend) != 0 || len(records) != 1 || len(records[0]) != 88):
			t.Fatalf("the end: %d datagrams and the records %x", len(resend), records)
		}
	}
	if file, _ := p.Receive(roce, respond(sent)); file != nil || !f.Deadline().IsZero() {
		t.Error("the request is still waiting")
	}
}

func TestOnlyTheOneAskedCanRespondAndOnlyOnce(t *testing.T) {
	var p umad.Port
	f := open(t, &p, umad.Registration{})
	sent, _ := f.Write(epoch, 1, roce, get(5, 100, 0))
	stranger := respond(sent)
	stranger.RemoteGID = gid(3)
	for i, c := range []struct {
		response *umad.Datagram
		want     *umad.File
	}{{stranger, nil}, {respond(sent), f}, {respond(sent), nil}} {
		if got, _ := p.Receive(roce, c.response); got != c.want {
			t.Errorf("response %d: delivered is %t", i, got != nil)
		}
	}
}

func TestRMPPIsLeftToThePrograms(t *testing.T) {
	var p umad.Port
	segment := get(5, 0, 0)
	segment[umad.HeaderLen+26] = 1
	if _, err := open(t, &p, umad.Registration{RMPPVersion: 1}).Write(epoch, 1, roce, segment); !errors.Is(err, syscall.EOPNOTSUPP) {
		t.Errorf("an agent that leaves RMPP to the stack got %v", err)
	}
	f := open(t, &p, umad.Registration{RMPPVersion: 1, Flags: 1})
	sent, err := f.Write(epoch, 1, roce, segment)
	if got, _ := p.Receive(roce, respond(sent)); err != nil || got != f {
		t.Errorf("an agent that does its own got %v, and its response is delivered: %t", err, got != nil)
	}
}

func TestWaitingRequestsAreBoundedAndEndWithTheirAgent(t *testing.T) {
	var p umad.Port
	f := open(t, &p, umad.Registration{})
	var err error
	for tid := mad.TID(0); err == nil && tid < 1<<16; tid++ {
		_, err = f.Write(epoch, 1, roce, get(tid, 100, 0))
	}
	if f.Close(); !errors.Is(err, syscall.ENOMEM) || !f.Deadline().IsZero() {
		t.Errorf("got %v, and the deadline %v", err, f.Deadline())
	}
}

func FuzzFile(f *testing.F) {
	f.Add(abi.Append(nil, umad.Registration{QPN: 1, Class: vendorClass, ClassVersion: 1, OUI: 1, Methods: umad.Methods{2}}), get(1, 1, 1))
	f.Fuzz(func(t *testing.T, registration, record []byte) {
		var p umad.Port
		file := p.Open()
		for _, request := range []umad.Ioctl{umad.RegisterAgent2, umad.RegisterAgent} {
			_, _ = file.Ioctl(request, registration)
		}
		sent, err := file.Write(epoch, 1, roce, record)
		if err != nil {
			return
		}
		if got, read := p.Receive(roce, &sent); got != nil && !bytes.HasSuffix(read, sent.MAD[:]) {
			t.Errorf("%x was read as %x", sent.MAD, read)
		}
		if answer, ok := umad.Refusal(sent); ok {
			if _, again := umad.Refusal(answer); again {
				t.Errorf("two ports would refuse %x back and forth", sent.MAD)
			}
		}
		file.Close()
		if got, _ := p.Receive(roce, &sent); got != nil {
			t.Error("a closed file still has an agent")
		}
	})
}
