package root

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/advice"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
)

const (
	// maxTroubles bounds those of each kind. The latest are kept, since a program mostly ends at its last.
	maxTroubles = 64
	// maxRepeats of one reach the timeline, so that a loop does not push all else out.
	maxRepeats = 256
)

// troubleBook keeps why things have failed, for the report and the timeline.
type troubleBook struct {
	root *root
	// byKind has the latest last.
	byKind map[abi.TroubleKind][]*abi.Trouble
}

func isRepeat(t, of abi.Trouble) bool {
	t.Count, t.Last, t.Dump = of.Count, of.Last, of.Dump
	return t == of
}

// count adds to the report alone, and returns how often the trouble has now been seen.
func (b *troubleBook) count(t abi.Trouble) uint64 {
	known := b.byKind[t.Kind]
	t.Count, t.Last = max(t.Count, 1), time.Now()
	if i := slices.IndexFunc(known, func(old *abi.Trouble) bool { return isRepeat(t, *old) }); i >= 0 {
		t.Count += known[i].Count
		known = slices.Delete(known, i, i+1)
	} else if len(known) == maxTroubles {
		known = slices.Delete(known, 0, 1)
	}
	b.byKind[t.Kind] = append(known, &t)
	return t.Count
}

func (b *troubleBook) add(m *msg.Trouble) {
	if b.count(m.Trouble) <= maxRepeats || m.Kind == abi.FailedPacket {
		b.root.timeline.Offer(m.Record(abi.EventTrouble, m.Explanation()))
	}
}

func (b *troubleBook) all() []abi.Trouble {
	all := []abi.Trouble{}
	for _, known := range b.byKind {
		for _, t := range known {
			all = append(all, *t)
		}
	}
	slices.SortFunc(all, func(a, b abi.Trouble) int { return a.Last.Compare(b.Last) })
	return all
}

// noteDrops adds what a device's counters have gained since they were last read.
// Those that a rule has caused are told of as the rule's.
func (b *troubleBook) noteDrops(s *slot, counters []plugins.PortCounters) {
	for _, port := range counters {
		if port.Device != s.device.ID {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(port.Values)) {
			reason, isDrop := strings.CutPrefix(name, "drops/")
			counter, count := portCounter{port.Port, name}, port.Values[name]
			if isDrop && reason != "fault" && count > s.drops[counter] && (s.drops[counter] > 0 || len(s.drops) < maxListed) {
				cause, remedy := advice.OnDrop(reason)
				b.add(&msg.Trouble{Trouble: abi.Trouble{
					Kind: abi.FailedPacket, What: name, Path: s.device.PortPath(port.Port), Cause: cause, Remedy: remedy, Count: count - s.drops[counter],
				}})
				if s.drops == nil {
					s.drops = map[portCounter]uint64{}
				}
				s.drops[counter] = count
			}
		}
	}
}

// workFailed takes a notice that the device has labelled.
func (b *troubleBook) workFailed(d *msg.Device, m *msg.DriverNotice) {
	t := msg.TroubleOf(abi.FailedWork, cmp.Or(statusName(m.Notice), "QP_ERROR"), m.Labels)
	t.Path, t.Conn, t.Cause = d.Name, m.Conn, m.Notice.Text
	if !strings.HasPrefix(t.Cause, "rule ") {
		t.Remedy = advice.OnStatus(m.Notice.Status)
	}
	b.count(t.Trouble)
	b.root.timeline.Offer(t.Record(abi.EventFailed, fmt.Sprintf("QP %d: %s", m.Notice.QPN, t.Cause)))
}

type portCounter struct {
	port ib.PortNum
	name string
}
