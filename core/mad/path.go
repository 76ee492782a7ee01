package mad

import "github.com/verbena-rdma/verbena/core/ib"

// Path is a route between two ports as a REQ or a LAP describes it.
type Path struct {
	LocalLID, RemoteLID ib.LID
	LocalGID, RemoteGID ib.GID
	FlowLabel           uint32
	Rate                uint8
	TrafficClass        uint8
	HopLimit            uint8
	SL                  uint8
	SubnetLocal         bool
	// AckTimeout is how long the receiver's QP should wait for an acknowledgement.
	AckTimeout ib.TimeCode
}

// layoutShared moves the fields that a REQ and a LAP put in the same places.
func (p *Path) layoutShared(c codec, base int) {
	field(c, &p.LocalLID, base, 0, 16)
	field(c, &p.RemoteLID, base+2, 0, 16)
	c.bytes(p.LocalGID[:], base+4)
	c.bytes(p.RemoteGID[:], base+20)
	field(c, &p.FlowLabel, base+36, 0, 20)
	field(c, &p.SL, base+42, 0, 4)
	c.flag(&p.SubnetLocal, base+42, 4)
	field(c, &p.AckTimeout, base+43, 0, 5)
}

func (p *Path) layoutInREQ(c codec, base int) {
	p.layoutShared(c, base)
	field(c, &p.Rate, base+39, 2, 6)
	field(c, &p.TrafficClass, base+40, 0, 8)
	field(c, &p.HopLimit, base+41, 0, 8)
}

func (p *Path) layoutInLAP(c codec, base int) {
	p.layoutShared(c, base)
	field(c, &p.TrafficClass, base+39, 0, 8)
	field(c, &p.HopLimit, base+40, 0, 8)
	field(c, &p.Rate, base+41, 2, 6)
}
