package stack

import (
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/sanitizer"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/sanitize"
)

// Sanitize has a stack report the mistakes that would fail on a card. They are
// in its report, as Findings and Warnings. docs/sanitize.md lists them.
type Sanitize struct {
	// Suppressions is the text of a suppression file.
	Suppressions string
	// Abort stops a program at its first finding.
	Abort bool
	// Output, unless it is nil, gets each report as it is made.
	Output io.Writer
}

// newSanitizer returns nil unless one is wanted.
func (s *Stack) newSanitizer() (*sanitizer.Sanitizer, error) {
	wanted := s.options.Sanitize
	if wanted == nil {
		return nil, nil
	}
	text, _, _ := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), wanted.Suppressions) // Bad bytes are replaced.
	suppressions, err := sanitize.ParseSuppressions(text)
	if err != nil {
		return nil, fmt.Errorf("suppressions: %w", err)
	}
	return sanitizer.New(sanitizer.Config{Suppressions: suppressions, Abort: wanted.Abort, Output: wanted.Output, DeviceName: s.deviceName}), nil
}

func (s *Stack) deviceName(number abi.Handle) string {
	// A stack that has stopped lists none.
	devices, _ := node.Ask(context.Background(), s.root, func(r node.Reply[[]abi.Device]) node.Message { return &msg.ListDevices{Reply: r} })
	if i := slices.IndexFunc(devices, func(d abi.Device) bool { return d.Number == number }); i >= 0 {
		return devices[i].Name
	}
	return fmt.Sprint("uverbs", number)
}
