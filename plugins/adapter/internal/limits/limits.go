// Package limits reads the option by which a user lowers a device's limits.
package limits

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/BurntSushi/toml"

	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter/internal/copier"
)

// limitsKey is the one option that the adapter keeps from its fabric.
const limitsKey = "limits"

// mostLimits are as much as the engine can do.
var mostLimits = ib.Limits{
	PDs: 1 << 17, MRs: 1 << 18, AHs: 1 << 17, CQs: queue.MaxSlots - 1, QPs: queue.MaxSlots - 1,
	CQEntries: 1<<20 - 1, WorkRequests: 1<<15 - 1,
	SGEs: copier.MaxSpans, InlineBytes: queue.MaxInline, MessageBytes: 1 << 30, ReadDepth: qp.MaxReadDepth,
	SRQs: 1 << 16, Windows: 1 << 17, Groups: 256, GroupQPs: 256, AtomicWrite: true, Flush: true,
}

// limit is one field of ib.Limits, and the least that a user may make it.
type limit struct {
	get   func() uint32
	set   func(uint32)
	least uint32
}

func limitAt[T uint8 | uint32](field *T, least uint32) limit {
	return limit{get: func() uint32 { return uint32(*field) }, set: func(n uint32) { *field = T(n) }, least: least}
}

// limitsIn returns the fields of l by their names in verbs.
func limitsIn(l *ib.Limits) map[string]limit {
	return map[string]limit{
		"max_pd": limitAt(&l.PDs, 1), "max_mr": limitAt(&l.MRs, 1), "max_ah": limitAt(&l.AHs, 0),
		"max_cq": limitAt(&l.CQs, 1), "max_cqe": limitAt(&l.CQEntries, 1),
		"max_qp": limitAt(&l.QPs, 1), "max_qp_wr": limitAt(&l.WorkRequests, 1), "max_sge": limitAt(&l.SGEs, 1),
		"max_srq": limitAt(&l.SRQs, 0), "max_mw": limitAt(&l.Windows, 0),
		"max_mcast_grp": limitAt(&l.Groups, 0), "max_mcast_qp_attach": limitAt(&l.GroupQPs, 0),
		// The preload library counts on the room that every send slot has.
		"max_inline_data": limitAt(&l.InlineBytes, queue.MinInline),
		"max_msg_sz":      limitAt(&l.MessageBytes, uint32(ib.MTU4096.Bytes())),
		"max_qp_rd_atom":  limitAt(&l.ReadDepth, 1),
	}
}

// Wanted is a device's `limits` table.
type Wanted map[string]int64

// Take returns a spec without its `limits` option, and as much of that
// option as can be read.
func Take(spec plugins.DeviceSpec) (plugins.DeviceSpec, Wanted, error) {
	var options map[string]any
	_, _ = toml.Decode(string(spec.Options), &options) // The fabric reports options that are not TOML.
	key, found := human.Key(limitsKey, slices.Sorted(maps.Keys(options)))
	if !found {
		return spec, nil, nil
	}
	table, isTable := options[key].(map[string]any)
	delete(options, key)
	rest, err := toml.Marshal(options)
	spec.Options = plugins.Options(rest)
	if !isTable {
		return spec, nil, &plugins.SpecError{Key: "options.limits", Problem: "this is not a table", Remedy: "write one, such as { max_qp = 64 }"}
	}
	wanted, names := Wanted{}, slices.Sorted(maps.Keys(limitsIn(new(ib.Limits))))
	for _, written := range slices.Sorted(maps.Keys(table)) {
		name, known := human.Key(written, names)
		_, twice := wanted[name]
		switch n, isInteger := integerOf(table[written]); {
		case !known:
			err = errors.Join(err, limitError(written, "unknown key", human.Advise(written, "the limits are", names)))
		case twice:
			err = errors.Join(err, limitError(name, "is written twice", "keep one"))
		case !isInteger:
			err = errors.Join(err, limitError(name, fmt.Sprintf("%v is not an integer", table[written]), "give one"))
		default:
			wanted[name] = n
		}
	}
	return spec, wanted, err
}

func integerOf(value any) (int64, bool) {
	if text, isText := value.(string); isText {
		size, ok := human.Size(text)
		return int64(size), ok && size <= math.MaxInt64
	}
	n, ok := value.(int64)
	return n, ok
}

func limitError(name, problem, remedy string) error {
	return &plugins.SpecError{Key: "options.limits." + name, Problem: problem, Remedy: remedy}
}

// Within returns the engine's limits, lowered first to a fabric's own and then to w.
func (w Wanted) Within(own ib.Limits, multicast bool) (ib.Limits, error) {
	limits := mostLimits
	if !multicast {
		limits.Groups, limits.GroupQPs = 0, 0
	}
	fields := limitsIn(&limits)
	for name, given := range limitsIn(&own) {
		f := fields[name]
		f.set(min(f.get(), max(cmp.Or(given.get(), f.get()), f.least)))
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(w)) {
		f := fields[name]
		if w[name] < int64(f.least) || w[name] > int64(f.get()) {
			errs = append(errs, limitError(name, fmt.Sprintf("%d is out of range", w[name]), fmt.Sprintf("give %d to %d", f.least, f.get())))
		}
		f.set(uint32(w[name]))
	}
	return limits, errors.Join(errs...)
}
