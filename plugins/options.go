package plugins

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// Options is a device's `options` table, as a TOML document.
type Options string

// Decode stores each option in the variable that into gives for its key, and
// leaves the other variables as they are. A key that into lacks, or a value
// of the wrong type, is a [*SpecError].
//
//	wire := "local"
//	err := spec.Options.Decode(map[string]any{"wire": &wire})
func (o Options) Decode(into map[string]any) error {
	var values map[string]toml.Primitive
	meta, err := toml.Decode(string(o), &values)
	if err != nil {
		return &SpecError{Key: "options", Problem: err.Error(), Remedy: "write a TOML table"}
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		variable, known := into[key]
		if !known {
			remedy := "remove it: this driver has no options"
			if len(into) > 0 {
				remedy = "the driver's options are " + strings.Join(slices.Sorted(maps.Keys(into)), ", ")
			}
			return &SpecError{Key: "options." + key, Problem: "unknown key", Remedy: remedy}
		}
		if err := meta.PrimitiveDecode(values[key], variable); err != nil {
			return &SpecError{
				Key:     "options." + key,
				Problem: fmt.Sprintf("this %s is not a valid value", strings.ToLower(meta.Type(key))),
				Remedy:  "give a value of type " + strings.TrimPrefix(fmt.Sprintf("%T", variable), "*"),
			}
		}
	}
	return nil
}

// SpecError is a mistake in a device's configuration. The stack adds the file
// and the device to the message.
type SpecError struct {
	// Key is the mistaken key within the device, such as "options.wire" or
	// "port 1: mtu".
	Key             string
	Problem, Remedy string
}

func (e *SpecError) Error() string { return e.Key + ": " + e.Problem + "; " + e.Remedy }
