package root

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
)

// setFileRules brings the rules that came from the configuration into line with
// it. They are matched by their text, so moving one in the file changes nothing.
func (b *ruleBook) setFileRules(m *msg.SetFileRules) (result msg.FileRules) {
	leaving := slices.SortedFunc(maps.Values(b.byID), func(a, b *rule) int { return cmp.Compare(a.ID, b.ID) })
	leaving = slices.DeleteFunc(leaving, func(each *rule) bool { return each.written == "" })
	var coming []int
	for i, spec := range m.Rules {
		text := spec.String()
		if at := slices.IndexFunc(leaving, func(each *rule) bool { return each.written == text }); at >= 0 {
			leaving = slices.Delete(leaving, at, at+1)
		} else {
			coming = append(coming, i)
		}
	}
	for n, i := range coming {
		if err := b.roomFor(m.Rules[i], len(b.byID)-len(leaving)+n, leaving); err != nil {
			return msg.FileRules{Err: err, Index: i}
		}
	}
	if m.DryRun {
		return result
	}

	for _, old := range leaving {
		b.retire(old)
		result.Removed = append(result.Removed, old.Name)
	}
	for _, i := range coming {
		name, err := b.add(m.Rules[i])
		if err != nil {
			return msg.FileRules{Err: err, Index: i}
		}
		b.byID[b.last].written = m.Rules[i].String()
		result.Added = append(result.Added, name)
	}
	return result
}

// roomFor returns why a rule cannot join count others, once some have left.
func (b *ruleBook) roomFor(spec fault.Rule, count int, leaving []*rule) error {
	switch namesake := b.named(spec.Name); {
	case count >= judge.MaxRules:
		return &fault.Error{Key: "on", Problem: fmt.Sprint("the stack has its limit of ", judge.MaxRules, " rules"), Remedy: "remove some"}
	case namesake != nil && !slices.Contains(leaving, namesake):
		return &fault.Error{Key: "name", Problem: fmt.Sprintf("there is a rule %q already", spec.Name), Remedy: "choose another, or remove that one"}
	}
	return nil
}
