package sanitize

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/human"
)

// Suppressions say which reports are not wanted.
type Suppressions []suppression

type suppression struct {
	// kind is empty for all, and place nil for anywhere.
	kind  string
	place *regexp.Regexp
}

// Kinds returns the names of the kinds of misuse.
func Kinds() (names []string) {
	for _, k := range kinds {
		names = append(names, k.name)
	}
	slices.Sort(names)
	return names
}

// ParseSuppressions reads lines of the form KIND, or KIND:PLACE. The error names each line that is wrong.
func ParseSuppressions(text string) (all Suppressions, err error) {
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		written, place, hasPlace := strings.Cut(line, ":")
		written, place = strings.TrimSpace(written), strings.TrimSpace(place)
		kind, known := human.Key(written, Kinds())
		switch {
		case written == "" && !hasPlace:
		case !known && written != "*":
			err = errors.Join(err, fmt.Errorf("line %d: %.64q is not a kind of report; %s", i+1, written, human.Advise(written, "write * or one of", Kinds())))
		case hasPlace && place == "":
			err = errors.Join(err, fmt.Errorf("line %d: nothing follows the colon; name a function, a source file or a library, or remove the colon", i+1))
		case !hasPlace:
			all = append(all, suppression{kind: kind})
		default:
			// A library's name may leave out its version, or all from ".so" on.
			pattern, failure := regexp.Compile(`^` + strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSuffix(place, "()")), `\*`, `.*`) + `((\.so)?(\.\d+)*)$`)
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("line %d: %.64q is not text", i+1, place))
			}
			all = append(all, suppression{kind, pattern})
		}
	}
	if err != nil {
		return nil, err
	}
	return all, nil
}

// Cover reports whether a line has the misuse's kind, and names a frame of one of its backtraces.
func (all Suppressions) Cover(m *abi.Misuse) bool {
	return slices.ContainsFunc(all, func(s suppression) bool {
		return (s.kind == "" || s.kind == m.Kind) && (s.place == nil || slices.ContainsFunc(m.Backtraces, func(b abi.Backtrace) bool {
			return slices.ContainsFunc(b.Frames, s.names)
		}))
	})
}

func (s suppression) names(f abi.Frame) bool {
	return slices.ContainsFunc([]string{f.Function, f.File, path.Base(f.File), f.Object, path.Base(f.Object)}, s.place.MatchString)
}
