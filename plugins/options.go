package plugins

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/BurntSushi/toml"

	"github.com/verbena-rdma/verbena/core/human"
)

// Options is a device's `options` table, as a TOML document.
type Options string

// Decode stores each option in the variable that into gives for its key, and
// leaves the other variables as they are. It joins a [*SpecError] for each key
// that into lacks, and each value of the wrong type.
//
//	wire := "local"
//	err := spec.Options.Decode(map[string]any{"wire": &wire})
//
// Keys match in any letter case. An integer may be written as a size, such as
// "256 KiB", and a [time.Duration] needs its unit.
func (o Options) Decode(into map[string]any) error {
	var values map[string]toml.Primitive
	meta, err := toml.Decode(string(o), &values)
	if err != nil {
		return &SpecError{Key: "options", Problem: err.Error(), Remedy: "write a TOML table"}
	}
	var errs []error
	keys, spellings := slices.Sorted(maps.Keys(into)), map[string]string{}
	for _, written := range slices.Sorted(maps.Keys(values)) {
		mistake := &SpecError{Key: "options." + written, Problem: "unknown key"}
		key, known := human.Key(written, keys)
		switch first, twice := spellings[key]; {
		case len(keys) == 0:
			mistake.Remedy = "remove it: this driver has no options"
		case !known:
			mistake.Remedy = human.Advise(written, "the driver's options are", keys)
		case twice:
			mistake.Problem, mistake.Remedy = "is also written as "+first, "keep one"
		default:
			spellings[key] = written
			if store(&meta, values[written], into[key]) {
				continue
			}
			mistake.Problem = fmt.Sprintf("this %s is not a valid value", strings.ToLower(meta.Type(written)))
			mistake.Remedy = "give a value of type " + strings.TrimPrefix(fmt.Sprintf("%T", into[key]), "*")
			if _, isTime := into[key].(*time.Duration); isTime {
				mistake.Remedy = `write a time with its unit, such as "50ms"`
			}
		}
		errs = append(errs, mistake)
	}
	return errors.Join(errs...)
}

// store reports whether value fits variable. If not, the variable keeps its
// default, so that the driver's own checks do not blame the key again.
func store(meta *toml.MetaData, value toml.Primitive, variable any) bool {
	var text string
	_ = meta.PrimitiveDecode(value, &text) // What is not text leaves it empty.
	target := reflect.ValueOf(variable).Elem()
	if target.Type() == reflect.TypeFor[time.Duration]() {
		// The library would take a bare number for nanoseconds.
		d, ok := human.Duration(text)
		if ok {
			target.SetInt(int64(d))
		}
		return ok
	}
	if meta.PrimitiveDecode(value, reflect.New(target.Type()).Interface()) == nil {
		return meta.PrimitiveDecode(value, variable) == nil
	}
	size, isSize := human.Size(text)
	switch flag, isFlag := human.Bool(text); {
	case isFlag && target.Kind() == reflect.Bool:
		target.SetBool(flag)
	case isSize && target.CanUint() && !target.OverflowUint(size):
		target.SetUint(size)
	case isSize && target.CanInt() && size <= math.MaxInt64 && !target.OverflowInt(int64(size)):
		target.SetInt(int64(size))
	default:
		return false
	}
	return true
}

// SpecError is a mistake in a device's configuration. The stack adds the file
// and the device to the message. A driver returns several with [errors.Join].
type SpecError struct {
	// Key is the mistaken key within the device, such as "options.wire" or
	// "port 1: mtu".
	Key             string
	Problem, Remedy string
}

func (e *SpecError) Error() string { return e.Key + ": " + e.Problem + "; " + e.Remedy }
