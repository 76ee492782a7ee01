package cm

import (
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// DefaultMaxIDs is the cap on a Table's ids if its Config sets none.
const DefaultMaxIDs = 1 << 16

// Config describes a device to its Table.
type Config struct {
	GUID ib.GUID
	// AckDelay is the longest that the device takes to acknowledge a packet.
	AckDelay ib.TimeCode
	// Seed should be random, so that a restarted device does not repeat the
	// ids that its peers still hold.
	Seed uint32
	// MaxIDs caps the ids that exist at once. Zero means DefaultMaxIDs.
	MaxIDs int
	// TimeScale multiplies every wait, and changes nothing on the wire. Zero means 1.
	TimeScale float64
}

// Table holds the ids of one device and finds the one that a MAD is for. Every
// operation takes constant time.
type Table struct {
	device       device
	maxIDs       int
	seed, serial uint32
	closed       bool

	byID        map[mad.CommID]*entry
	byRemoteID  index[remoteIDKey]
	byRemoteQPN index[remoteQPNKey]
	bySIDR      index[sidrKey]
}

type entry struct {
	conn Conn
	// peer is the id's key in byRemoteID and byRemoteQPN, if hasPeer is set.
	peer    peer
	hasPeer bool
	// reserved says that peer comes from a REP that conn has yet to see.
	reserved bool
}

// peer identifies the far end of a connection.
type peer struct {
	guid ib.GUID
	id   mad.CommID
	qpn  ib.QPN
}

type remoteIDKey struct {
	guid ib.GUID
	id   mad.CommID
}

type remoteQPNKey struct {
	guid ib.GUID
	qpn  ib.QPN
}

// sidrKey has the GID as well as the LID, as every RoCE host has LID 0.
type sidrKey struct {
	gid ib.GID
	lid ib.LID
	id  mad.CommID
}

func (p peer) remoteIDKey() remoteIDKey   { return remoteIDKey{p.guid, p.id} }
func (p peer) remoteQPNKey() remoteQPNKey { return remoteQPNKey{p.guid, p.qpn} }

func (c *Conn) peer() peer       { return peer{c.remoteGUID, c.remoteID, c.qp.remoteQPN} }
func (c *Conn) sidrKey() sidrKey { return sidrKey{c.path.RemoteGID, c.path.RemoteLID, c.remoteID} }

// index maps keys to ids, and lets an id touch only its own entries.
type index[K comparable] map[K]mad.CommID

func (x index[K]) claim(key K, id mad.CommID) {
	if _, taken := x[key]; !taken {
		x[key] = id
	}
}

func (x index[K]) release(key K, id mad.CommID) {
	if x[key] == id {
		delete(x, key)
	}
}

// NewTable returns an empty Table.
func NewTable(cfg Config) *Table {
	if cfg.MaxIDs <= 0 {
		cfg.MaxIDs = DefaultMaxIDs
	}
	return &Table{
		device: device{guid: cfg.GUID, ackDelay: min(cfg.AckDelay, ib.MaxTimeCode), timeScale: cfg.TimeScale},
		maxIDs: cfg.MaxIDs, seed: cfg.Seed,
		byID:        map[mad.CommID]*entry{},
		byRemoteID:  index[remoteIDKey]{},
		byRemoteQPN: index[remoteQPNKey]{},
		bySIDR:      index[sidrKey]{},
	}
}

// NewConn adds an idle id. The error wraps ENOMEM at the cap, and ENODEV after
// [Table.Close].
func (t *Table) NewConn() (Conn, error) {
	switch {
	case t.closed:
		return Conn{}, fmt.Errorf("new cm_id: %w: device %v is going down", syscall.ENODEV, t.device.guid)
	case t.full():
		return Conn{}, fmt.Errorf("new cm_id: %w: device %v has its limit of %d; destroy some or raise the limit",
			syscall.ENOMEM, t.device.guid, t.maxIDs)
	}
	return t.allocate(), nil
}

func (t *Table) full() bool { return len(t.byID) >= t.maxIDs }

// allocate takes ids in a cycle, so that one is not reused while messages for
// it may be about. Zero stands for an unknown id on the wire.
func (t *Table) allocate() Conn {
	for {
		id := mad.CommID(t.serial ^ t.seed)
		t.serial++
		if id != 0 && t.byID[id] == nil {
			conn := Conn{device: t.device, id: id}
			t.byID[id] = &entry{conn: conn}
			return conn
		}
	}
}

// Conn returns the latest copy of an id.
func (t *Table) Conn(id mad.CommID) (Conn, bool) {
	e := t.byID[id]
	if e == nil {
		return Conn{}, false
	}
	return e.conn, true
}

// Update records an id's state after a step. It ignores an id that has been
// removed, and never disturbs the entries of another.
func (t *Table) Update(c Conn) {
	e := t.byID[c.id]
	if e == nil {
		return
	}
	if e.conn.state == SIDRREQRcvd {
		t.bySIDR.release(e.conn.sidrKey(), c.id)
	}
	if c.state == SIDRREQRcvd {
		t.bySIDR.claim(c.sidrKey(), c.id)
	}
	e.conn = c
	if e.reserved && c.state.awaitsREP() {
		return // This step came before the REP that is on its way to the id.
	}
	t.releasePeer(e)
	if c.state.hasPeer() {
		t.claimPeer(e, c.peer())
	}
}

func (t *Table) claimPeer(e *entry, p peer) {
	e.peer, e.hasPeer = p, true
	t.byRemoteID.claim(p.remoteIDKey(), e.conn.id)
	t.byRemoteQPN.claim(p.remoteQPNKey(), e.conn.id)
}

func (t *Table) releasePeer(e *entry) {
	if e.hasPeer {
		t.byRemoteID.release(e.peer.remoteIDKey(), e.conn.id)
		t.byRemoteQPN.release(e.peer.remoteQPNKey(), e.conn.id)
	}
	e.hasPeer, e.reserved = false, false
}

// Remove forgets an id, in any state, and sends nothing. Every id must be
// removed in the end, as reaching IDLE or being destroyed does not do it.
func (t *Table) Remove(id mad.CommID) {
	t.Update(Conn{id: id})
	delete(t.byID, id)
}

// Len returns the number of ids.
func (t *Table) Len() int { return len(t.byID) }

// Empty reports whether the Table holds no id and no trace of one.
func (t *Table) Empty() bool {
	return len(t.byID)+len(t.byRemoteID)+len(t.byRemoteQPN)+len(t.bySIDR) == 0
}

// Close marks the device as going down. From then on received MADs are only
// counted, and there are no new ids. The existing ones are left to the caller.
func (t *Table) Close() { t.closed = true }
