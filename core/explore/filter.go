package explore

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/human"
)

// Selection is some moments and some actions. Either list may be empty.
type Selection struct {
	Moments []fault.Trigger
	Actions []fault.Action
}

var (
	classes = []fault.Class{fault.Verb, fault.CM, fault.Packet, fault.Completion, fault.Event, fault.State}
	actions = []fault.Action{
		fault.Drop, fault.Delay, fault.Duplicate, fault.Reorder, fault.Corrupt, fault.Reject, fault.RNR, fault.Fail,
		fault.Overrun, fault.Down, fault.Unplug, fault.MoveGID, fault.Raise, fault.Stop, fault.Kill,
	}
)

// ParseSelection reads words such as "cm", "verb.reg_mr" and "drop".
func ParseSelection(words []string) (s Selection, err error) {
	for _, word := range words {
		word = strings.ToLower(strings.TrimSpace(word))
		word = strings.TrimPrefix(strings.TrimPrefix(word, "on="), "do=")
		class, name := fault.Trigger(word).Split()
		switch {
		case word == "":
		case slices.Contains(actions, fault.Action(word)):
			s.Actions = append(s.Actions, fault.Action(word))
		case !slices.Contains(classes, class):
			return s, fmt.Errorf("%.64q is neither a moment nor an action; %s", word, human.Advise(word, "use one of", selectable()))
		case class == fault.Verb && name != "" && !slices.Contains(watchedVerbs, name):
			return s, fmt.Errorf("%.64q is not a call that is explored; %s", word, human.Advise(name, `follow "verb." with one of`, watchedVerbs))
		default:
			if mistake, ok := errors.AsType[*fault.Error](fault.Rule{On: fault.Trigger(word), Do: fault.Note}.Check()); ok {
				return s, fmt.Errorf("%s; %s", mistake.Problem, mistake.Remedy)
			}
			s.Moments = append(s.Moments, fault.Trigger(word))
		}
	}
	return s, nil
}

func selectable() (words []string) {
	for _, class := range classes {
		words = append(words, string(class))
	}
	for _, action := range actions {
		words = append(words, string(action))
	}
	return words
}

func (s Selection) hasMoment(on fault.Trigger) bool {
	class, _ := on.Split()
	return slices.Contains(s.Moments, on) || slices.Contains(s.Moments, fault.Trigger(class))
}

func (s Selection) hasAction(do fault.Action) bool { return slices.Contains(s.Actions, do) }

// allows reports whether the user's selections let a fault be tried at a moment.
func (o *Options) allows(on fault.Trigger, candidate option) bool {
	do := candidate.rule.Do
	return !o.Skip.hasMoment(on) && !o.Skip.hasAction(do) &&
		(len(o.Only.Moments) == 0 || o.Only.hasMoment(on)) &&
		(o.Only.hasAction(do) || len(o.Only.Actions) == 0 && candidate.effort != onRequest)
}
