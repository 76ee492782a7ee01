package ibcm

import (
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/mad"
)

// This file tells the timeline what the connection manager does.

func (d *Manager) entry(id mad.CommID, kind abi.EventKind) msg.Entry {
	e := msg.Entry{Time: time.Now(), Device: d.Info, ID: id, Kind: kind}
	if c := d.conns[id]; c != nil {
		e.Labels = c.labels
	}
	return e
}

func (d *Manager) madEntry(id mad.CommID, kind abi.EventKind, addr cm.Addr, m *mad.MAD) msg.Entry {
	e := d.entry(id, kind)
	e.What, e.Port, e.Peer, e.TID = m.Attribute(), addr.Port, addr.RemoteGID, m.TID()
	if m.Attribute() != mad.AttrREJ {
		return e
	}
	if rej := new(mad.REJ); mad.DecodeInto(rej, m) == nil {
		e.Reason = rej.Reason
	}
	return e
}

// noteStep records what a cm_id, or with id 0 the table, has done.
func (d *Manager) noteStep(entries []msg.Entry, id mad.CommID, from, to cm.State, effects []cm.Effect) {
	for _, effect := range effects {
		switch e := effect.(type) {
		case cm.Send:
			entries = append(entries, d.madEntry(id, abi.EventSent, e.To, &e.MAD))
		case cm.Notify:
			// The others stand for a message, which has its own entry.
			if e.Message == nil {
				entry := d.entry(id, abi.EventNotice)
				entry.What = e.Event
				entries = append(entries, entry)
			}
		}
	}
	if from != to {
		entry := d.entry(id, abi.EventState)
		entry.From, entry.To = from, to
		entries = append(entries, entry)
	}
	if len(entries) > 0 {
		d.Timeline.Offer(&msg.Record{Entries: entries})
	}
}

// noteArrival records a MAD under the id that the table found for it.
func (d *Manager) noteArrival(m *msg.ReceivedMAD, effects []cm.Effect) {
	var (
		id    mad.CommID
		state cm.State
	)
	for _, effect := range effects {
		switch e := effect.(type) {
		case cm.Deliver:
			id = e.ID
		case cm.Start:
			id, state = e.Conn.ID(), e.Conn.State()
		}
	}
	d.noteStep([]msg.Entry{d.madEntry(id, abi.EventReceived, m.From, &m.MAD)}, id, cm.Idle, state, effects)
}
