package mlx

import (
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestAFunctionCannotUseAnothersKeys(t *testing.T) {
	onEveryLink(t, plain(3), func(r *rig) {
		// Each function counts its keys alone, so this one is beyond the others'.
		var foreign *rdma.Region
		for range 8 {
			foreign = r.vf[2].buffer()
		}
		c := r.vf[0].connect(r.vf[1])
		r.wantError("its rkey", r.run(c.client.QP(), write(c.near, foreign)), ib.WCRemoteAccessError)
		c = r.vf[0].connect(r.vf[1])
		r.untouched(foreign)
		r.wantError("its lkey", r.run(c.client.QP(), write(foreign, c.far)), ib.WCLocalProtectionError)
		r.untouched(c.far)
	})
}

func (f *function) addressOf(to *function) ib.Address {
	return ib.Address{Global: true, DGID: ib.GIDOf(to.addr), DLID: to.port().LID, SGIDIndex: 1, HopLimit: 64, Port: 1}
}

// handMade returns a queue pair in RTS that no connection manager knows.
func (f *function) handMade(kind ib.QPType, attr ib.QPAttr) *rdma.QP {
	qp := must.Get(f.device().NewQP(rdma.QPConfig{Type: kind}))
	attr.Port, attr.PathMTU, attr.Timeout, attr.RetryCount = 1, ib.MTU4096, 8, 1
	masks := []ib.QPAttrMask{ib.AttrPKeyIndex | ib.AttrPort | ib.AttrQKey, 0, ib.AttrSendPSN}
	if kind == ib.RC {
		masks = []ib.QPAttrMask{
			ib.AttrPKeyIndex | ib.AttrPort | ib.AttrAccess,
			ib.AttrAddress | ib.AttrPathMTU | ib.AttrDestQPN | ib.AttrRecvPSN | ib.AttrMaxServedReads | ib.AttrMinRNRTimer,
			ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads,
		}
	}
	for _, mask := range masks {
		attr.State++
		must.Do(qp.Modify(attr, mask|ib.AttrState))
	}
	return qp
}

// The intruder knows the queue pair's number, its next PSN and a valid key.
func TestAFunctionCannotUseAnothersQPs(t *testing.T) {
	onEveryLink(t, plain(3), func(r *rig) {
		c, intruder := r.vf[0].connect(r.vf[1]), r.vf[2]
		addresses := []ib.Address{intruder.addressOf(r.vf[1])}
		if lid := r.vf[1].port().LID; lid != 0 {
			addresses = append(addresses, ib.Address{DLID: lid, Port: 1})
		}
		for _, address := range addresses {
			qp := intruder.handMade(ib.RC, ib.QPAttr{Address: address, DestQPN: c.server.QP().Number(), SendPSN: must.Get(c.server.QP().Query()).RecvPSN})
			r.wantError("the intruder's WRITE", r.run(qp, write(intruder.buffer(), c.far)), ib.WCRetryExceeded)
			r.untouched(c.far)
		}
		c.ends()
	})
}

func (f *function) pathTo(to ib.Peer) cm.Path {
	return cm.SubnetPath(1, f.port().AsPeer(f.addr), to, ib.MTU1024)
}

// A program can reach a peer's QP 1 from a datagram queue pair of its own.
func TestAFunctionCannotUseAnothersGID(t *testing.T) {
	onEveryLink(t, plain(3), func(r *rig) {
		victim, target, forger := r.vf[0], r.vf[1], r.vf[2]
		c := victim.connect(target)

		outside := forger.addressOf(target)
		outside.SGIDIndex = 4
		r.wantError("a GID beyond its table", must.ErrorOf(forger.device().NewAddress(outside)), syscall.EINVAL)
		outside.SGIDIndex = 2
		r.wantError("an empty slot of its table", must.ErrorOf(forger.device().NewAddress(outside)), syscall.ENODATA)
		r.wantError("a REQ from the victim's GID", must.Get(forger.device().NewCMID(r.ctx)).SendREQ(cm.REQParams{
			QPType: ib.RC, QP: cm.QPParams{QPN: ib.FirstQPN}, Path: victim.pathTo(target.port().AsPeer(target.addr)),
		}), syscall.EINVAL)

		// Believing the first, the target would end the victim's connection as stale.
		own := mad.Path{LocalGID: ib.GIDOf(forger.addr), RemoteGID: ib.GIDOf(target.addr)}
		stale := mad.Encode(&mad.REQ{LocalID: 9, LocalGUID: victim.device().Attr().GUID, LocalQPN: c.client.QP().Number(), Primary: own})
		own.LocalGID = ib.GIDOf(victim.addr)
		posing := mad.Encode(&mad.REQ{LocalID: 9, LocalGUID: forger.device().Attr().GUID, Primary: own})

		qp, buffer := forger.handMade(ib.UD, ib.QPAttr{QKey: ib.GSIQKey}), forger.buffer()
		to := rdma.Destination{Address: must.Get(forger.device().NewAddress(forger.addressOf(target))), QP: ib.GSIQPN, QKey: ib.GSIQKey}
		for _, payload := range [][]byte{stale[:], posing[:], stale[:mad.Len-4]} {
			must.Do(r.run(qp, rdma.Work{Op: ib.WRSend, Local: []ib.SGE{buffer.Span(0, copy(buffer.Bytes(), payload))}, To: to}))
		}
		forger.await("drops/mux_foreign_source", 2)
		forger.await("drops/mux_class", 1)
		c.ends()
		if n := target.counter("cm_rx_msgs/req"); n != 1 {
			r.t.Errorf("the target received %d REQs", n)
		}
	})
}

func TestAFunctionCannotUseAnothersPartition(t *testing.T) {
	pkeys := func(keys ...int) conf.Options { return conf.Options{"pkeys": keys} }
	onEveryLink(t, []conf.Options{pkeys(0x8001), pkeys(0x0001, 0x8002), pkeys(0x8002), pkeys(0x0001)}, func(r *rig) {
		full, both, outsider, limited := r.vf[0], r.vf[1], r.vf[2], r.vf[3]
		full.connect(limited).ends()
		both.connect(full).ends()
		outsider.connect(both).ends()

		for _, pair := range [][2]*function{{outsider, full}, {limited, both}} {
			from, to := pair[0], pair[1]
			before := to.counter("cm_rx_msgs/req")
			from.request(to.listen())
			if to.await("drops/mux_pkey", 1); to.counter("cm_rx_msgs/req") != before {
				r.t.Errorf("a REQ from %s reached %s", from.name, to.name)
			}
		}

		// Both ends agree on everything but the partition.
		qp, buffer := must.Get(outsider.device().NewQP(rdma.QPConfig{})), full.buffer()
		r.wantError("a P_Key beyond its table",
			qp.Modify(ib.QPAttr{State: ib.QPInit, Port: 1, PKeyIndex: 1}, ib.AttrState|ib.AttrPort|ib.AttrPKeyIndex|ib.AttrAccess), syscall.EINVAL)
		target := full.handMade(ib.RC, ib.QPAttr{Address: full.addressOf(outsider), DestQPN: qp.Number() + 1, Access: ib.AccessRemote})
		qp = outsider.handMade(ib.RC, ib.QPAttr{Address: outsider.addressOf(full), DestQPN: target.Number()})
		r.wantError("a WRITE", r.run(qp, write(outsider.buffer(), buffer)), ib.WCRetryExceeded)
		full.await("drops/pkey", 1)
		r.untouched(buffer)
	})
}

func TestAFloodOfREQsHitsItsOwnCap(t *testing.T) {
	const limit, requests = 32, 500
	onEveryLink(t, []conf.Options{{"max_mappings": limit}, nil, nil}, func(r *rig) {
		flooder, target, neighbour := r.vf[0], r.vf[1], r.vf[2]
		// The target's program never answers, so every mapping stays alive.
		service := must.Get(must.Get(target.device().NewCMID(r.ctx)).Listen(cm.AssignServiceID))
		path, device := flooder.pathTo(target.port().AsPeer(target.addr)), flooder.device()
		flooded := make(chan struct{})
		go func() {
			defer close(flooded)
			for i := range ib.QPN(requests) {
				must.Do(must.Get(device.NewCMID(r.ctx)).SendREQ(cm.REQParams{
					ServiceID: service, QPType: ib.RC, QP: cm.QPParams{QPN: 1000 + i}, Path: path, RemoteResponseTimeout: ib.MaxTimeCode,
				}))
			}
		}()
		neighbour.connect(target).ends()
		<-flooded
		flooder.await("drops/mux_mapping_cap", requests-limit)
		neighbour.connect(target).ends()
		target.connect(neighbour).ends()
		if held, lost := flooder.counter("mux_mappings"), target.counter("drops/mux_mapping_cap")+neighbour.counter("drops/mux_mapping_cap"); held != limit || lost > 0 {
			r.t.Errorf("the flooder has %d mappings, and its neighbours lost %d MADs", held, lost)
		}
	})
}

func TestEachFunctionHasItsOwnLimits(t *testing.T) {
	r := newRig(t, local, conf.Options{"limits": map[string]any{"max_qp": 2}}, nil)
	for i := range 3 {
		must.Get(r.vf[1].device().NewQP(rdma.QPConfig{}))
		if _, err := r.vf[0].device().NewQP(rdma.QPConfig{}); (err == nil) != (i < 2) {
			t.Errorf("queue pair %d of a function that may have 2: %v", i+1, err)
		}
	}
}
