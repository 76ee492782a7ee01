// Package mux is the paravirtual multiplexer of an SR-IOV adapter, as a pure
// state machine. Every function of the adapter runs its own connection manager
// and picks comm ids alone, but there is one QP 1 on the wire. The multiplexer
// swaps each function's ids for ones that are unique to the adapter, and finds
// the function that an arriving MAD is for.
//
//	           Send                          true: transmit it
//	function ---------> id map, request table -----------------> wire
//	         <--------- one queue a function  <-----------------
//	           Drain                         Receive
//
// It reads no clock and does no I/O. It follows mlx4 in Linux 6.1, except where
// that would misdeliver, leak or drop a message that a plain CM would answer.
//
// This package may change between releases.
package mux

import (
	"cmp"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
)

// Function numbers the functions of an adapter.
type Function uint8

const (
	// PF is the physical function. The others are virtual.
	PF Function = 0
	// MaxFunctions is the first number that no function has.
	MaxFunctions Function = 128
	// Nobody stands for the function of a MAD that could not be routed.
	Nobody Function = 255
)

// Time is a reading of a monotonic clock.
type Time time.Duration

// Packet is a MAD with the headers that carry it. On InfiniBand its GIDs are
// zero unless it has a GRH.
type Packet struct {
	packet.Route
	Port ib.PortNum
	PKey ib.PKey
	// RemoteQP is the queue pair at the other end.
	RemoteQP ib.QPN
	MAD      mad.MAD
}

// Host is what a Mux needs of its owner. No method may call the Mux.
type Host interface {
	Store
	// HasQP reports whether a function has a queue pair with that number.
	HasQP(Function, ib.QPN) bool
	// Count adds one to a counter of a function, or of [Nobody].
	Count(Function, ib.PortNum, Counter)
}

// Config describes an adapter.
type Config struct {
	Link ib.LinkLayer
	// LastID is the wire id before the first that is handed out. It should be
	// random, so that a restarted adapter does not repeat what peers still hold.
	LastID mad.CommID
	// TimeScale multiplies every lifetime. Zero means 1.
	TimeScale float64
}

// Profile is what one function has been given.
type Profile struct {
	GUID ib.GUID
	// Ports holds the function's share of each of the adapter's ports.
	Ports []ib.PortAttr
	// MaxMappings bounds the function's entries in each of the two tables, and
	// MaxQueued the MADs that wait for it.
	MaxMappings, MaxQueued int
}

type function struct {
	Profile
	num Function
	up  bool
	// mappings and requests are its shares of the two tables.
	mappings, requests share
	queue              []Packet
}

func (f *function) port(num ib.PortNum) *ib.PortAttr {
	return (&ib.DeviceAttr{Ports: f.Ports}).Port(num)
}

// Mux is the multiplexer of one adapter.
type Mux struct {
	Config
	host      Host
	functions [MaxFunctions]function
	directory
	tables
	// waiting holds the functions that have queued MADs, in the order of their turns.
	waiting []*function
}

// New returns a multiplexer with no functions.
func New(config Config, host Host) *Mux {
	m := &Mux{Config: config, host: host, tables: newTables()}
	m.TimeScale = cmp.Or(m.TimeScale, 1)
	for i := range m.functions {
		m.functions[i].num = Function(i)
	}
	return m
}

// Attach brings a function up. Entries that [Mux.Restore] gave it stay.
func (m *Mux) Attach(fn Function, profile Profile) {
	f := &m.functions[fn]
	f.Profile, f.up = profile, true
	m.indexAddresses()
}

// Detach shuts a function down, and frees all that it holds. Its peers are sent
// nothing, but a DREQ to one of its addresses is still answered.
func (m *Mux) Detach(fn Function) {
	f := &m.functions[fn]
	f.up, f.queue = false, nil
	m.waiting = slices.DeleteFunc(m.waiting, func(w *function) bool { return w == f })
	for _, e := range m.entriesOf(fn) {
		m.remove(e)
	}
	m.indexAddresses()
}

// Close shuts the adapter down. No timer is left, and nothing is answered.
func (m *Mux) Close() {
	for fn := range MaxFunctions {
		if f := &m.functions[fn]; f.up || f.mappings.used+f.requests.used > 0 {
			m.Detach(fn)
		}
		m.functions[fn].Profile = Profile{}
	}
	m.indexAddresses()
}
