package mad_test

import (
	"encoding/hex"
	"net/netip"
	"reflect"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

func unhex(t *testing.T, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(s)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// The bytes were captured between two Linux 6.1 Soft-RoCE hosts running rping
// and udaddy. Trailing zeros are left out.
func TestLinuxMADs(t *testing.T) {
	const (
		client, server = 0xe82825c4, 0xdd770dc4
		addresses      = "000000000000000000000000c6336403000000000000000000000000c6336402"
	)
	rping, udaddy := mad.Header{TID: 0x2c42528e8}, mad.Header{TID: 0x2c42528ee}
	for _, tc := range []struct {
		wire, private string
		want          mad.Message
	}{
		{
			wire: "010702030000000000000002c42528e80010000000000000" +
				"e82825c4000000000000000001061c06505400fffe12345700000000000000000000110100000001" +
				"000000a09cd836a7ffff37f0ffffffff00000000000000000000ffffc6336403" +
				"00000000000000000000ffffc6336402641c100000400098" +
				"0000000000000000000000000000000000000000000000000000000000000000000000000000000000000000",
			private: "0040b6e5" + addresses,
			want: &mad.REQ{
				Header: rping, LocalID: client, ServiceID: 0x01061c06, LocalGUID: 0x505400fffe123457,
				LocalQPN: 0x11, ResponderResources: 1, InitiatorDepth: 1, StartingPSN: 0x9cd836,
				RemoteResponseTimeout: 20, LocalResponseTimeout: 20, RetryCount: 7, RNRRetryCount: 7,
				PKey: 0xffff, PathMTU: ib.MTU1024, MaxCMRetries: 15,
				Primary: mad.Path{
					LocalLID: 0xffff, RemoteLID: 0xffff, FlowLabel: 0x641c1, HopLimit: 64, AckTimeout: 19,
					LocalGID:  ib.GIDOf(netip.MustParseAddr("198.51.100.3")),
					RemoteGID: ib.GIDOf(netip.MustParseAddr("198.51.100.2")),
				},
			},
		},
		{
			wire: "010702030000000000000002c42528e80013000000000000" +
				"dd770dc4e82825c4000000000000110000000000b2569b00010178e0505400fffe123456",
			want: &mad.REP{
				Header: rping, LocalID: server, RemoteID: client, LocalQPN: 0x11, StartingPSN: 0xb2569b,
				ResponderResources: 1, InitiatorDepth: 1, TargetAckDelay: 15, RNRRetryCount: 7,
				LocalGUID: 0x505400fffe123456,
			},
		},
		{
			wire: "010702030000000000000002c42528e80014000000000000e82825c4dd770dc4",
			want: &mad.RTU{Header: rping, LocalID: client, RemoteID: server},
		},
		{
			wire: "010702030000000000000002c42528e80015000000000000e82825c4dd770dc4000011",
			want: &mad.DREQ{Header: rping, LocalID: client, RemoteID: server, RemoteQPN: 0x11},
		},
		{
			wire: "010702030000000000000002c42528e80016000000000000dd770dc4e82825c4",
			want: &mad.DREP{Header: rping, LocalID: server, RemoteID: client},
		},
		{
			wire: "010702030000000000000002c42528e9001200000000000000000000e92825c400000008",
			want: &mad.REJ{Header: mad.Header{TID: 0x2c42528e9}, RemoteID: 0xe92825c4, Reason: mad.RejectBadServiceID},
		},
		{
			wire:    "010702030000000000000002c42528ee0017000000000000ee2825c4ffff00000000000001111c06",
			private: "0040b175" + addresses,
			want:    &mad.SIDRREQ{Header: udaddy, RequestID: 0xee2825c4, PKey: 0xffff, ServiceID: 0x01111c06},
		},
		{
			wire: "010702030000000000000002c42528ee0018000000000000" +
				"ee2825c400000000000016000000000001111c0601234567",
			want: &mad.SIDRREP{Header: udaddy, RequestID: 0xee2825c4, QPN: 0x16, ServiceID: 0x01111c06, QKey: 0x01234567},
		},
	} {
		t.Run(tc.want.Attribute().String(), func(t *testing.T) {
			var m mad.MAD
			copy(m[:], unhex(t, tc.wire+tc.private))
			copy(tc.want.Private(), unhex(t, tc.private))
			if got, err := mad.Decode(&m); err != nil || !reflect.DeepEqual(got, tc.want) {
				t.Errorf("Decode = %+v, %v\nwant %+v", got, err, tc.want)
			}
			if got := mad.Encode(tc.want); got != m {
				t.Errorf("Encode =\n%x, want\n%x", got, m)
			}
		})
	}
}
