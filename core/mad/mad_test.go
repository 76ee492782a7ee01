package mad_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

func TestHeaderAccessors(t *testing.T) {
	m, err := mad.FromBytes(append(unhex(t, "01070203a1a2b1b2c1c2c3c4c5c6c7c80013d1d2e1e2e3e4f1"), make([]byte, 240)...))
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%x %x %x %x %x %v %v %x %x", m.BaseVersion(), m.Class(), m.ClassVersion(), m.Method(),
		m.Status(), m.TID(), m.Attribute(), m.Modifier(), m.Payload()[0])
	if want := "1 7 2 3 a1a2 c1c2c3c4c5c6c7c8 REP e1e2e3e4 f1"; got != want {
		t.Errorf("header = %s, want %s", got, want)
	}
}

func TestDecodeErrors(t *testing.T) {
	for _, tc := range []struct {
		offset int
		value  byte
		want   error
	}{
		{0, 0x80, mad.ErrBaseVersion},
		{1, 0x03, mad.ErrClass},
		{2, 1, mad.ErrClassVersion},
		{3, 0x83, mad.ErrMethod},
		{16, 0x01, mad.ErrAttribute},
		{17, 0x0f, mad.ErrAttribute},
		{17, 0x1b, mad.ErrAttribute},
	} {
		m := blank(mad.AttrRTU)
		m[tc.offset] = tc.value
		if _, err := mad.Decode(&m); !errors.Is(err, tc.want) {
			t.Errorf("byte %d = %#x: Decode gives %v, want %v", tc.offset, tc.value, err, tc.want)
		}
		if err := mad.DecodeInto(new(mad.RTU), &m); !errors.Is(err, tc.want) {
			t.Errorf("byte %d = %#x: DecodeInto gives %v, want %v", tc.offset, tc.value, err, tc.want)
		}
	}
	rtu := blank(mad.AttrRTU)
	if err := mad.DecodeInto(new(mad.DREP), &rtu); !errors.Is(err, mad.ErrAttribute) {
		t.Errorf("an RTU into a DREP gives %v", err)
	}
	if _, err := mad.FromBytes(rtu[:mad.Len-1]); !errors.Is(err, mad.ErrTruncated) {
		t.Errorf("255 bytes give %v", err)
	}
	if msg := mad.New(0x1b); msg != nil {
		t.Errorf("New(0x1b) = %v", msg)
	}
}

func TestInfoIsBounded(t *testing.T) {
	long := bytes.Repeat([]byte{7}, 100)
	info := mad.InfoOf(long)
	if info.Len != mad.InfoLen {
		t.Errorf("Len = %d", info.Len)
	}
	info.Len = 127
	if got := info.Bytes(); !bytes.Equal(got, long[:mad.InfoLen]) {
		t.Errorf("with a false length, Bytes = %x", got)
	}
}

func TestHasAlternate(t *testing.T) {
	for want, paths := range map[bool][]mad.Path{
		false: {{}, {RemoteLID: 1, LocalGID: ib.GUID(1).LinkLocal()}},
		true:  {{LocalLID: 1}, {LocalGID: ib.GUID(0x00066a00_00012345).LinkLocal()}},
	} {
		for _, path := range paths {
			if req := (mad.REQ{Alternate: path}); req.HasAlternate() != want {
				t.Errorf("HasAlternate of %+v is not %v", path, want)
			}
		}
	}
}

func TestNames(t *testing.T) {
	for want, v := range map[string]fmt.Stringer{
		"SIDR_REP":                  mad.Attribute(0x18),
		"UNKNOWN(1)":                mad.Attribute(1),
		"timeout":                   mad.RejectReason(4),
		"stale connection":          mad.RejectReason(10),
		"bad alternate GID":         mad.RejectReason(18),
		"consumer":                  mad.RejectReason(28),
		"bad alternate flow label":  mad.RejectReason(33),
		"UNKNOWN(34)":               mad.RejectReason(34),
		"vendor option unsupported": mad.RejectReason(35),
		"unsupported version":       mad.SIDRStatus(5),
		"bad SL":                    mad.APRStatus(13),
		"UNKNOWN(3)":                mad.Subject(3),
		"UC":                        mad.Transport(1),
		"00001a2b":                  mad.CommID(0x1a2b),
		"0x0000000001061d2f":        mad.ServiceID(0x1061d2f),
	} {
		if got := v.String(); got != want {
			t.Errorf("%#v prints as %q, want %q", v, got, want)
		}
	}
}
