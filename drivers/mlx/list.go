package mlx

import (
	"strconv"
	"time"

	"github.com/verbena-rdma/verbena/core/mux"
	"github.com/verbena-rdma/verbena/plugins"
)

// none fills a cell that has no value.
const none = "-"

// List implements plugins.Listing.
func (f *fabric) List(id plugins.DeviceID) []plugins.Table {
	fn := f.functions[id]
	if fn == nil {
		return nil
	}
	ids := plugins.Table{Name: "id_map", Columns: []string{"local_id", "wire_id", "peer_id", "peer", "qpn", "state", "expires"}}
	requests := plugins.Table{Name: "requests", Columns: []string{"peer_guid", "peer_id", "peer", "state", "expires"}}
	now := now()
	for _, e := range fn.card.mux.Entries(fn.num) {
		peerID, peer, qpn, state, expires := none, e.Peers[0].GID.Addr().String(), none, e.Stage.String(), none
		if e.PeerID != 0 {
			peerID = e.PeerID.String()
		}
		if e.Peers[0].GID.IsZero() {
			peer = "lid:" + strconv.Itoa(int(e.Peers[0].LID))
		}
		if e.QPN != 0 {
			qpn = strconv.Itoa(int(e.QPN))
		}
		if e.Dying {
			state = "ENDED"
		}
		if e.Deadline != 0 {
			expires = time.Duration(max(e.Deadline-now, 0)).Round(100 * time.Millisecond).String()
		}
		if e.Stage == mux.REQReceived {
			requests.Rows = append(requests.Rows, []string{e.PeerGUID.String(), peerID, peer, state, expires})
		} else {
			ids.Rows = append(ids.Rows, []string{e.LocalID.String(), e.WireID.String(), peerID, peer, qpn, state, expires})
		}
	}
	place := plugins.Table{
		Name: "function", Columns: []string{"adapter", "number", "max_mappings", "max_queued_mads"},
		Rows: [][]string{{fn.card.name, strconv.Itoa(int(fn.num)), strconv.Itoa(fn.profile.MaxMappings), strconv.Itoa(fn.profile.MaxQueued)}},
	}
	return []plugins.Table{place, ids, requests}
}
