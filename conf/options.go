package conf

import (
	"fmt"
	"strings"

	"github.com/BurntSushi/toml"
)

// Options are a device's settings for its driver, which checks them. In a
// resolved [Config] the values have the types that TOML decodes to, such as
// string, int64 and bool.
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
	return decoded, nil
}
