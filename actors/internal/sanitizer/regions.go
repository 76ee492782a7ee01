package sanitizer

import (
	"iter"
	"maps"
	"os"
	"slices"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

const (
	// maxRegions bounds those of one process, and maxNoted a region's lost extents and its reports.
	maxRegions, maxNoted = 1 << 20, 16
	// Regions are filed by the MiB that they lie in, unless they cover more than maxFiled.
	filingShift, maxFiled = 20, 16
	// unfiled stands for every place.
	unfiled = ^uint64(0)
)

// extent is the addresses from start up to end.
type extent struct{ start, end uint64 }

func pagesOf(addr, length uint64) extent {
	mask := uint64(os.Getpagesize() - 1)
	return extent{addr &^ mask, (addr + length + mask) &^ mask}
}

func (e extent) overlaps(other extent) bool { return e.start < other.end && other.start < e.end }

// places returns where an extent is filed.
func (e extent) places() (places []uint64) {
	first, last := e.start>>filingShift, (e.end-1)>>filingShift
	if last-first >= maxFiled {
		return []uint64{unfiled}
	}
	for place := first; place <= last; place++ {
		places = append(places, place)
	}
	return places
}

type regionName struct {
	context sanitize.ContextSerial
	key     ib.Key
}

type region struct {
	name         regionName
	pages        extent
	registration []uint64
	// lost has the pages that have been unmapped since, and reportedAt the posts that have used them.
	lost       []extent
	reportedAt []sanitize.Trace
}

func (r *region) hasLost(e extent) bool { return slices.ContainsFunc(r.lost, e.overlaps) }

func (r *region) noteReport(post sanitize.Trace) {
	r.reportedAt = append(r.reportedAt[max(0, len(r.reportedAt)+1-maxNoted):], post)
}

// regions are those of one process.
type regions struct {
	byName  map[regionName]*region
	byPlace map[uint64]map[*region]struct{}
	damaged map[*region]struct{}
}

func newRegions() regions {
	return regions{byName: map[regionName]*region{}, byPlace: map[uint64]map[*region]struct{}{}, damaged: map[*region]struct{}{}}
}

func (all *regions) add(r *region) bool {
	if len(all.byName) == maxRegions || r.pages.end <= r.pages.start {
		return false
	}
	all.byName[r.name] = r
	for _, place := range r.pages.places() {
		if all.byPlace[place] == nil {
			all.byPlace[place] = map[*region]struct{}{}
		}
		all.byPlace[place][r] = struct{}{}
	}
	return true
}

func (all *regions) remove(r *region) {
	delete(all.byName, r.name)
	delete(all.damaged, r)
	for _, place := range r.pages.places() {
		if delete(all.byPlace[place], r); len(all.byPlace[place]) == 0 {
			delete(all.byPlace, place)
		}
	}
}

// in yields the regions that overlap an extent, some of them more than once.
func (all *regions) in(e extent) iter.Seq[*region] {
	return func(yield func(*region) bool) {
		places := e.places()
		if places[0] == unfiled {
			places = slices.Collect(maps.Keys(all.byPlace))
		}
		for _, place := range append(places, unfiled) {
			for r := range all.byPlace[place] {
				if r.pages.overlaps(e) && !yield(r) {
					return
				}
			}
		}
	}
}

func (all *regions) anyIn(e extent) bool {
	for range all.in(e) {
		return true
	}
	return false
}

func (all *regions) lose(e extent) {
	if e.end <= e.start {
		return
	}
	for r := range all.in(e) {
		if len(r.lost) < maxNoted && !slices.Contains(r.lost, e) {
			r.lost, all.damaged[r] = append(r.lost, e), struct{}{}
		}
	}
}
