package adapter

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/qp"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins"
)

// limitsKey is the one option that the adapter keeps from its fabric.
const limitsKey = "limits"

// mostLimits are as much as the engine can do.
var mostLimits = ib.Limits{
	PDs: 1 << 17, MRs: 1 << 18, AHs: 1 << 17, CQs: queue.MaxSlots - 1, QPs: queue.MaxSlots - 1,
	CQEntries: 1<<20 - 1, WorkRequests: 1<<15 - 1,
	SGEs: maxSpans, InlineBytes: queue.MaxInline, MessageBytes: 1 << 30, ReadDepth: qp.MaxReadDepth,
	SRQs: 1 << 16, Windows: 1 << 17, Groups: 256, GroupQPs: 256, AtomicWrite: true,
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

// wantedLimits is a device's `limits` table.
type wantedLimits map[string]int64

// takeLimits returns a spec without its `limits` option, and that option.
func takeLimits(spec plugins.DeviceSpec) (plugins.DeviceSpec, wantedLimits, error) {
	var options map[string]any
	if _, err := toml.Decode(string(spec.Options), &options); err != nil || options[limitsKey] == nil {
		return spec, nil, nil //nolint:nilerr // The fabric reports options that are not TOML.
	}
	table, isTable := options[limitsKey].(map[string]any)
	if !isTable {
		return spec, nil, &plugins.SpecError{Key: "options.limits", Problem: "this is not a table", Remedy: "write one, such as { max_qp = 64 }"}
	}
	wanted := wantedLimits{}
	for _, name := range slices.Sorted(maps.Keys(table)) {
		var isInteger bool
		if wanted[name], isInteger = table[name].(int64); !isInteger {
			return spec, nil, limitError(name, fmt.Sprintf("%v is not an integer", table[name]), "give one")
		}
	}
	delete(options, limitsKey)
	rest, err := toml.Marshal(options)
	spec.Options = plugins.Options(rest)
	return spec, wanted, err
}

func limitError(name, problem, remedy string) error {
	return &plugins.SpecError{Key: "options.limits." + name, Problem: problem, Remedy: remedy}
}

// within returns the engine's limits, lowered first to a model's and then to w.
func (w wantedLimits) within(model *Model) (ib.Limits, error) {
	limits := mostLimits
	if !model.Multicast {
		limits.Groups, limits.GroupQPs = 0, 0
	}
	fields := limitsIn(&limits)
	for name, own := range limitsIn(&model.Limits) {
		f := fields[name]
		f.set(min(f.get(), max(cmp.Or(own.get(), f.get()), f.least)))
	}
	for _, name := range slices.Sorted(maps.Keys(w)) {
		f, known := fields[name]
		switch {
		case !known:
			return limits, limitError(name, "unknown key", "the limits are "+strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		case w[name] < int64(f.least) || w[name] > int64(f.get()):
			return limits, limitError(name, fmt.Sprintf("%d is out of range", w[name]), fmt.Sprintf("give %d to %d", f.least, f.get()))
		}
		f.set(uint32(w[name]))
	}
	return limits, nil
}
