package cm_test

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/mad"
)

func FuzzParseIPHeader(f *testing.F) {
	for _, addr := range []string{"192.0.2.1:7", "[2001:db8::1]:7"} {
		header, _ := cm.AppendIPHeader(nil, netip.MustParseAddrPort(addr), netip.MustParseAddrPort(addr))
		f.Add(uint64(cm.PortSpaceTCP.ServiceID(7)), append(header, "user"...))
		f.Add(uint64(0), header[:20])
	}
	f.Fuzz(func(t *testing.T, service uint64, private []byte) {
		src, dst, user, err := cm.ParseIPHeader(mad.ServiceID(service), private)
		if err != nil {
			if !errors.Is(err, cm.ErrIPHeader) {
				t.Fatal(err)
			}
			return
		}
		again, err := cm.AppendIPHeader(nil, src, dst)
		if err != nil {
			t.Fatal(err)
		}
		src2, dst2, user2, err := cm.ParseIPHeader(mad.ServiceID(service), append(again, user...))
		if err != nil || src2 != src || dst2 != dst || !bytes.Equal(user2, user) {
			t.Fatalf("%v to %v became %v to %v, %v", src, dst, src2, dst2, err)
		}
	})
}
