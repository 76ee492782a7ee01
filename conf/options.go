package conf

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/BurntSushi/toml"
)

// Options are a device's settings for its driver, which checks them. In a
// resolved [Config] each value is a string, an int64, a float64 or a bool, or a
// slice or map of those.
type Options map[string]any

// TOML returns o as a document with sorted keys, which is how a driver gets it.
func (o Options) TOML() (string, error) {
	var text strings.Builder
	encoder := toml.NewEncoder(&text)
	encoder.Indent = ""
	if err := encoder.Encode(map[string]any(o)); err != nil {
		return "", fmt.Errorf("cannot be written as TOML: %w", err)
	}
	return text.String(), nil
}

// throughTOML returns a deep copy of o that holds what its driver will read.
func (o Options) throughTOML() (Options, error) {
	if len(o) == 0 {
		return nil, nil
	}
	text, err := o.TOML()
	if err != nil {
		return nil, err
	}
	var decoded map[string]any
	if _, err := toml.Decode(text, &decoded); err != nil {
		return nil, fmt.Errorf("cannot be read back from TOML: %w", err)
	}
	if holdsTime(decoded) {
		// The encoder moves those that have no offset by the local one, so a
		// driver would read another day than the file gives.
		return nil, errors.New("holds a date or a time")
	}
	return decoded, nil
}

func holdsTime(value any) bool {
	switch value := value.(type) {
	case time.Time:
		return true
	case map[string]any:
		return holdsTime(slices.Collect(maps.Values(value)))
	case []map[string]any:
		return slices.ContainsFunc(value, func(table map[string]any) bool { return holdsTime(table) })
	case []any:
		return slices.ContainsFunc(value, holdsTime)
	}
	return false
}
