package mux_test

import (
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/mux"
)

// FuzzNeighbours lets one function and one stranger say anything. Another
// function's mapping must not change, and no table may pass its cap or keep
// anything after a shutdown.
func FuzzNeighbours(f *testing.F) {
	for attr := range byte(mad.AttrAPR - mad.AttrREQ + 1) {
		f.Add(attr%2 == 0, []byte{0, 0, 1, 1, 0, 1, 3, 1, 2, 0, attr % 2, attr, 1, 2, 4, 2, attr, 1, 1, 4})
	}
	f.Fuzz(func(t *testing.T, roce bool, script []byte) {
		link := ib.LinkInfiniBand
		if roce {
			link = ib.LinkEthernet
		}
		r := newRig(t, link)
		r.connect(r.vf1, r.peer, 1, 1)
		victim := r.Entries(r.vf1.fn)
		for step := range slices.Chunk(script, 5) {
			if len(step) < 5 {
				break
			}
			from, to := r.other, []*station{r.vf2, r.vf1}[step[0]/2%2]
			if step[0]%2 == 0 {
				from, to = r.vf2, r.other
			}
			// A REQ or a REP gets through only with its sender's true name.
			attr := mad.AttrREQ + mad.Attribute(step[1]%12)
			m := mad.Encode(from.req(to, 0))
			if attr == mad.AttrREP {
				m = mad.Encode(from.rep(0, 0))
			}
			if m[17], m[27], m[31] = byte(attr), step[2]%16, step[3]%16; attr != mad.AttrREQ {
				m[32], m[33], m[35] = step[4], step[4], step[4]%32
			}
			if p := from.packetTo(to, m); from == r.vf2 {
				r.sendPacket(from, p)
			} else {
				r.receivePacket(p)
			}
			r.now += mux.Time(step[0]/4) * 1e9
			if len(r.Entries(r.vf2.fn)) > 2*rigCap || !slices.Contains(r.Entries(r.vf1.fn), victim[0]) {
				t.Fatalf("the tables hold %+v", r.saved)
			}
		}
		if r.Close(); !r.Empty() || len(r.saved) > 0 {
			t.Fatalf("left over: %+v", r.saved)
		}
	})
}
