package judge_test

import (
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/fault/judge"
)

func arm(t *testing.T, seed uint64, texts ...string) (rules []*judge.Rule) {
	t.Helper()
	for i, text := range texts {
		rule, err := fault.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		rules = append(rules, judge.Arm(rule, judge.ID(i+1), seed))
	}
	return rules
}

// firings returns, for each rule, which of so many packets fire it.
func firings(rules []*judge.Rule, packets int) [][]int {
	fired, tallies := make([][]int, len(rules)), make([]judge.Tally, len(rules))
	for n := 1; n <= packets; n++ {
		judge.Judge(rules, &judge.Subject{Class: fault.Packet, Direction: fault.TX},
			func(r *judge.Rule) *judge.Tally { return &tallies[r.ID-1] },
			func(f judge.Firing) { fired[f.ID-1] = append(fired[f.ID-1], n) })
	}
	return fired
}

func TestWhenARuleFires(t *testing.T) {
	for keys, want := range map[string][]int{
		"":                            {1, 2, 3, 4, 5, 6},
		"nth=3":                       {3},
		"count=2":                     {1, 2},
		"nth=3,count=2":               {3, 4},
		"nth=5,probability=1":         {5, 6},
		"nth=2,count=1,probability=1": {2},
		"direction=rx":                nil,
	} {
		if got := firings(arm(t, 1, "on=packet,do=drop,"+keys), 6)[0]; !slices.Equal(got, want) {
			t.Errorf("%q fired on %v, want %v", keys, got, want)
		}
	}
}

func TestASubjectHasOneFateAndAnyNumberOfAimedActions(t *testing.T) {
	got := firings(arm(t, 1, "on=packet,nth=1,do=drop", "on=packet,nth=1,do=duplicate", "on=packet,nth=1,do=kill,target=vb0"), 3)
	if want := [][]int{{1}, {2}, {1}}; !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestChanceIsFairAndRepeats(t *testing.T) {
	const rule = "on=packet,probability=0.01,do=kill,target=vb0"
	first := firings(arm(t, 7, rule, rule), 1_000_000)
	// The standard deviation is 99.5.
	if n := len(first[0]); n < 9500 || n > 10_500 {
		t.Errorf("1%% of a million is not %d", n)
	}
	if slices.Equal(first[0][:10], first[1][:10]) || slices.Equal(first[0][:10], firings(arm(t, 8, rule), 10_000)[0][:10]) {
		t.Error("another rule, or another seed, makes the same choices")
	}
	// A seed that users have noted must keep its meaning.
	if want := []int{98, 223, 246, 356}; !slices.Equal(first[0][:4], want) {
		t.Errorf("seed 7 now chooses %v, not %v", first[0][:4], want)
	}
}
