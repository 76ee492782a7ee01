package abi

import (
	"cmp"

	"github.com/verbena-rdma/verbena/core/ib"
)

// The ABI has two layouts of an address, and three of a queue pair's
// attributes. This file converts each to and from the one in package ib.

// AddressAttr is an address in CreateAH and in RDMA-CM's answers.
type AddressAttr struct {
	DGID                                 ib.GID
	FlowLabel                            uint32
	SGIDIndex, HopLimit, TrafficClass, _ uint8
	DLID                                 ib.LID
	SL, SrcPathBits, StaticRate          uint8
	Global                               bool
	Port                                 ib.PortNum
	_                                    uint8
}

// AddressAttrOf converts a.
func AddressAttrOf(a ib.Address) AddressAttr {
	return AddressAttr{
		DGID: a.DGID, FlowLabel: a.FlowLabel, DLID: a.DLID, SGIDIndex: a.SGIDIndex, HopLimit: a.HopLimit, TrafficClass: a.TrafficClass,
		SL: a.SL, SrcPathBits: a.SrcPathBits, StaticRate: a.StaticRate, Global: a.Global, Port: a.Port,
	}
}

// Value undoes AddressAttrOf.
func (a AddressAttr) Value() ib.Address {
	return ib.Address{
		DGID: a.DGID, FlowLabel: a.FlowLabel, DLID: a.DLID, SGIDIndex: a.SGIDIndex, HopLimit: a.HopLimit, TrafficClass: a.TrafficClass,
		SL: a.SL, SrcPathBits: a.SrcPathBits, StaticRate: a.StaticRate, Global: a.Global, Port: a.Port,
	}
}

// Dest is an address in ModifyQP and QPResponse.
type Dest struct {
	Head struct {
		DGID      ib.GID
		FlowLabel uint32
		DLID      ib.LID
		_         uint16
	}
	SGIDIndex, HopLimit, TrafficClass uint8
	SL, SrcPathBits, StaticRate       uint8
	Global                            bool
	Port                              ib.PortNum
}

func destOf(a ib.Address) Dest {
	d := Dest{
		SGIDIndex: a.SGIDIndex, HopLimit: a.HopLimit, TrafficClass: a.TrafficClass,
		SL: a.SL, SrcPathBits: a.SrcPathBits, StaticRate: a.StaticRate, Global: a.Global, Port: a.Port,
	}
	d.Head.DGID, d.Head.FlowLabel, d.Head.DLID = a.DGID, a.FlowLabel, a.DLID
	return d
}

func (d Dest) value() ib.Address {
	return ib.Address{
		DGID: d.Head.DGID, FlowLabel: d.Head.FlowLabel, DLID: d.Head.DLID,
		SGIDIndex: d.SGIDIndex, HopLimit: d.HopLimit, TrafficClass: d.TrafficClass,
		SL: d.SL, SrcPathBits: d.SrcPathBits, StaticRate: d.StaticRate, Global: d.Global, Port: d.Port,
	}
}

// Numbers is a run of fields that all three layouts have.
type Numbers struct {
	QKey             ib.QKey
	RecvPSN, SendPSN ib.PSN
	DestQPN          ib.QPN
	Access           ib.Access
}

// Tuning is another.
type Tuning struct {
	MaxRdAtomic, MaxDestRdAtomic uint8
	MinRNRTimer                  ib.RNRTimer
	Port                         ib.PortNum
	Timeout                      ib.TimeCode
	RetryCount, RNRRetry         uint8
	AltPort                      ib.PortNum
	AltTimeout                   ib.TimeCode
}

func runsOf(a *ib.QPAttr) (Numbers, Tuning) {
	return Numbers{QKey: a.QKey, RecvPSN: a.RecvPSN, SendPSN: a.SendPSN, DestQPN: a.DestQPN, Access: a.Access},
		Tuning{
			MaxRdAtomic: a.MaxReads, MaxDestRdAtomic: a.MaxServedReads, MinRNRTimer: a.MinRNRTimer, Port: a.Port,
			Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry,
			AltPort: a.Alternate.Address.Port, AltTimeout: a.Alternate.Timeout,
		}
}

func attrOf(n Numbers, t Tuning) ib.QPAttr {
	return ib.QPAttr{
		QKey: n.QKey, RecvPSN: n.RecvPSN, SendPSN: n.SendPSN, DestQPN: n.DestQPN, Access: n.Access,
		MaxReads: t.MaxRdAtomic, MaxServedReads: t.MaxDestRdAtomic, MinRNRTimer: t.MinRNRTimer, Port: t.Port,
		Timeout: t.Timeout, RetryCount: t.RetryCount, RNRRetry: t.RNRRetry,
	}
}

// alternateOf joins the parts of an alternate path. The ABI gives its port
// twice, and programs fill in either.
func alternateOf(address ib.Address, pkeyIndex uint16, t Tuning) ib.AlternatePath {
	address.Port = cmp.Or(t.AltPort, address.Port)
	return ib.AlternatePath{Address: address, PKeyIndex: pkeyIndex, Timeout: t.AltTimeout}
}

// Settings is the part that ModifyQP and QPResponse have in common.
type Settings struct {
	Numbers                 Numbers
	PKeyIndex, AltPKeyIndex uint16
	State, CurrentState     ib.QPState
	PathMTU                 ib.MTU
	Migration               ib.MigrationState
	// Drain asks for the drained event in ModifyQP, and in QPResponse says
	// that draining goes on.
	Drain  bool
	Tuning Tuning
}

func settingsOf(a *ib.QPAttr) Settings {
	s := Settings{PKeyIndex: a.PKeyIndex, State: a.State, CurrentState: a.CurrentState, PathMTU: a.PathMTU}
	s.AltPKeyIndex, s.Migration = a.Alternate.PKeyIndex, a.Migration
	s.Numbers, s.Tuning = runsOf(a)
	return s
}

func (s *Settings) attr(dest, alternate Dest) ib.QPAttr {
	a := attrOf(s.Numbers, s.Tuning)
	a.Address, a.PKeyIndex, a.State, a.CurrentState, a.PathMTU = dest.value(), s.PKeyIndex, s.State, s.CurrentState, s.PathMTU
	a.Alternate, a.Migration = alternateOf(alternate.value(), s.AltPKeyIndex, s.Tuning), s.Migration
	return a
}

// ModifyQP changes a queue pair's attributes.
type ModifyQP struct {
	Dest, AltDest Dest
	QP            Handle
	Mask          ib.QPAttrMask
	Settings      Settings
	_             [2]byte
}

// ModifyQPOf returns the command that sets the attributes in mask.
func ModifyQPOf(qp Handle, a *ib.QPAttr, mask ib.QPAttrMask) *ModifyQP {
	m := &ModifyQP{Dest: destOf(a.Address), AltDest: destOf(a.Alternate.Address), QP: qp, Mask: mask, Settings: settingsOf(a)}
	m.Settings.Drain = a.NotifyDrained
	return m
}

// Attr returns the attributes that m carries.
func (m *ModifyQP) Attr() ib.QPAttr {
	a := m.Settings.attr(m.Dest, m.AltDest)
	a.NotifyDrained = m.Settings.Drain
	return a
}

// QPResponse answers QueryQP.
type QPResponse struct {
	Dest, AltDest Dest
	Cap           ib.QPCap
	Settings      Settings
	SignalAll     bool
	_             [5]byte
}

// QPResponseOf returns the answer for a queue pair.
func QPResponseOf(a *ib.QPAttr, c ib.QPCap, signalAll bool) *QPResponse {
	r := &QPResponse{Dest: destOf(a.Address), AltDest: destOf(a.Alternate.Address), Cap: c, Settings: settingsOf(a), SignalAll: signalAll}
	r.Settings.Drain = a.Draining
	return r
}

// Attr returns the attributes that r carries.
func (r *QPResponse) Attr() ib.QPAttr {
	a := r.Settings.attr(r.Dest, r.AltDest)
	a.Draining = r.Settings.Drain
	return a
}

// QPAttrResponse answers InitQPAttr.
type QPAttrResponse struct {
	Mask                         ib.QPAttrMask
	State, _, PathMTU, Migration uint32
	Numbers                      Numbers
	Address, AltAddress          AddressAttr
	_                            ib.QPCap
	PKeyIndex, AltPKeyIndex      uint16
	_                            [2]uint8
	Tuning                       Tuning
	_                            [5]byte
}

// QPAttrResponseOf returns the answer that names the attributes in mask.
func QPAttrResponseOf(a *ib.QPAttr, mask ib.QPAttrMask) *QPAttrResponse {
	r := &QPAttrResponse{
		Mask: mask, State: uint32(a.State), PathMTU: uint32(a.PathMTU), Address: AddressAttrOf(a.Address), PKeyIndex: a.PKeyIndex,
		Migration: uint32(a.Migration), AltAddress: AddressAttrOf(a.Alternate.Address), AltPKeyIndex: a.Alternate.PKeyIndex,
	}
	r.Numbers, r.Tuning = runsOf(a)
	return r
}

// Attr returns the attributes that r carries.
func (r *QPAttrResponse) Attr() ib.QPAttr {
	a := attrOf(r.Numbers, r.Tuning)
	a.State, a.PathMTU, a.Address, a.PKeyIndex = ib.QPState(r.State), ib.MTU(r.PathMTU), r.Address.Value(), r.PKeyIndex
	a.Alternate, a.Migration = alternateOf(r.AltAddress.Value(), r.AltPKeyIndex, r.Tuning), ib.MigrationState(r.Migration)
	return a
}

func (*QPResponse) response()     {}
func (*QPAttrResponse) response() {}

// MoveTo is what the timeline calls a ModifyQP that asks for a state.
func MoveTo(state ib.QPState) string { return "modify_qp to " + state.String() }
