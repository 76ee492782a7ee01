package cm

import "fmt"

// CheckIndexes returns an error if an index names an id that has gone, or that
// would not release the entry.
func (t *Table) CheckIndexes() error {
	for key, id := range t.byRemoteID {
		if e := t.byID[id]; e == nil || !e.hasPeer || e.peer.remoteIDKey() != key {
			return fmt.Errorf("remote id %v leads to %v, which does not hold it", key, id)
		}
	}
	for key, id := range t.byRemoteQPN {
		if e := t.byID[id]; e == nil || !e.hasPeer || e.peer.remoteQPNKey() != key {
			return fmt.Errorf("remote QPN %v leads to %v, which does not hold it", key, id)
		}
	}
	for key, id := range t.bySIDR {
		if e := t.byID[id]; e == nil || e.conn.state != SIDRREQRcvd || e.conn.sidrKey() != key {
			return fmt.Errorf("SIDR request %v leads to %v, which does not hold it", key, id)
		}
	}
	return nil
}

// SharesPeerWith reports whether two ids are bound to one remote id or QP.
func (c *Conn) SharesPeerWith(other *Conn) bool {
	return c.state.hasPeer() && other.state.hasPeer() && c.remoteGUID == other.remoteGUID &&
		(c.remoteID == other.remoteID || c.qp.remoteQPN == other.qp.remoteQPN)
}

// WindTo sets the counter that ids are made from.
func (t *Table) WindTo(serial uint32) { t.serial = serial }
