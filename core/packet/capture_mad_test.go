package packet_test

import (
	"maps"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
)

var madsInCapture = map[string]map[mad.Attribute]int{
	"rej-no-listener.pcap": {mad.AttrREQ: 1, mad.AttrREJ: 1},
	"rping.pcap":           {mad.AttrREQ: 1, mad.AttrREP: 1, mad.AttrRTU: 1, mad.AttrDREQ: 1, mad.AttrDREP: 1},
	"ucmatose.pcap":        {mad.AttrREQ: 4, mad.AttrREP: 4, mad.AttrRTU: 4, mad.AttrDREQ: 4, mad.AttrDREP: 4},
	"udaddy-sidr.pcap":     {mad.AttrSIDRREQ: 1, mad.AttrSIDRREP: 1},
}

func TestLinuxMADsRoundTrip(t *testing.T) {
	for _, name := range captureNames(t) {
		t.Run(name, func(t *testing.T) {
			found := map[mad.Attribute]int{}
			for i, c := range readCapture(t, name) {
				b := decode(t, c.datagram[:len(c.datagram)-packet.ICRCLen])
				if b.Service != ib.UD || b.DestQP != ib.GSIQPN {
					continue
				}
				if b.QKey != ib.GSIQKey || len(b.Payload) != mad.Len {
					t.Fatalf("frame %d: Q_Key %#x and %d bytes are not a MAD's", i+1, b.QKey, len(b.Payload))
				}
				sent := mad.MAD(b.Payload)
				message, err := mad.Decode(&sent)
				if err != nil {
					t.Fatalf("frame %d: %v", i+1, err)
				}
				if again := mad.Encode(message); again != sent {
					t.Errorf("frame %d, %v:\n got % x\nwant % x", i+1, message.Attribute(), again[:], sent[:])
				}
				found[message.Attribute()]++
			}
			if !maps.Equal(found, madsInCapture[name]) {
				t.Errorf("found %v, want %v", found, madsInCapture[name])
			}
		})
	}
}
