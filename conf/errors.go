package conf

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ErrInvalid matches every [Error].
var ErrInvalid = errors.New("invalid configuration")

// Error is one mistake in a configuration. Functions return all that they
// find, up to 100, through [errors.Join], which prints one to a line.
type Error struct {
	// Source is the [Config.Source].
	Source string
	// Line is 0 if it is not known. Only a mistake in the TOML syntax has one.
	Line int
	// Key says where the mistake is, as in `device "vb0" port 1: mtu`. It is
	// empty for a mistake in the file as a whole.
	Key             string
	Problem, Remedy string
}

// Error returns "source:line: key: problem; remedy", less what is not known.
func (e *Error) Error() string {
	text := e.Source
	if e.Line > 0 {
		text += ":" + strconv.Itoa(e.Line)
	}
	return joinSet("; ", joinSet(": ", text, e.Key, e.Problem), e.Remedy)
}

// Unwrap returns [ErrInvalid].
func (e *Error) Unwrap() error { return ErrInvalid }

func joinSet(separator string, parts ...string) string {
	var set []string
	for _, part := range parts {
		if part != "" {
			set = append(set, part)
		}
	}
	return strings.Join(set, separator)
}

// place names a table in messages, as in `device "vb0" port 1`. The top level
// of a file is the empty place.
type place string

func (p place) key(name string) string { return joinSet(": ", string(p), name) }

func (p place) port(index int) place { return place(fmt.Sprintf("%s port %d", p, index+1)) }

func driverPlace(name string) place { return place("driver " + strconv.Quote(name)) }

// devicePlaces gives each device of a list a place of its own. It holds the
// index of the first device that had each name on each node.
type devicePlaces map[string]int

// next goes by name if that is enough to find the device, and else by number.
func (d devicePlaces) next(index int, node, name string) place {
	if _, taken := d.first(node, name); taken || !validName(name) {
		return place("device " + strconv.Itoa(index+1))
	}
	d[joinSet("/", foldName(node), foldName(name))] = index
	return place("device " + strconv.Quote(joinSet("/", foldName(node), name)))
}

func (d devicePlaces) first(node, name string) (index int, found bool) {
	index, found = d[joinSet("/", foldName(node), foldName(name))]
	return index, found
}

const maxReported = 100

// report collects the mistakes of one configuration, at most one for each key:
// a value that could not be read is not also called missing.
type report struct {
	source string
	errs   []error
	// count includes the mistakes that errs has no room for.
	count   int
	settled map[string]bool
}

func newReport(source string) *report { return &report{source: source, settled: map[string]bool{}} }

func (r *report) add(key, problem, remedy string) {
	if r.settled[key] {
		return
	}
	r.settle(key)
	r.count++
	if r.count <= maxReported {
		r.errs = append(r.errs, &Error{Source: r.source, Key: shorten(key), Problem: shorten(problem), Remedy: shorten(remedy)})
	}
}

// shorten keeps a long value from swamping the message that quotes it.
func shorten(text string) string {
	const kept = 150
	if len(text) <= 2*kept {
		return text
	}
	return strings.ToValidUTF8(text[:kept]+"..."+text[len(text)-kept:], "")
}

// settle silences key, because what is wrong with it has been said.
func (r *report) settle(key string) { r.settled[key] = true }

func (r *report) err() error {
	if more := r.count - len(r.errs); more > 0 {
		return errors.Join(append(r.errs, &Error{Source: r.source, Problem: fmt.Sprint("mistakes not shown: ", more), Remedy: "correct those above first"})...)
	}
	return errors.Join(r.errs...)
}
