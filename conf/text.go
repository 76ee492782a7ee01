package conf

import (
	"bytes"
	"fmt"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file has what is done to a document before it is parsed.

const (
	maxFileSize = 1 << 20
	maxNesting  = 16
)

// readText returns a document as UTF-8, if it is within the limits. A byte-order
// mark says that it is UTF-16.
func readText(source string, data []byte) ([]byte, error) {
	if len(data) > maxFileSize {
		return nil, &Error{Source: source, Problem: "is larger than 1 MiB", Remedy: "check that this is the configuration file"}
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &Error{Source: source, Problem: err.Error(), Remedy: "save the file as UTF-8"}
	}
	if at, found := tooDeep(text); found {
		return nil, &Error{
			Source: source, Line: 1 + bytes.Count(text[:at], []byte("\n")),
			Problem: fmt.Sprintf("tables, lists or dotted keys are nested more than %d deep", maxNesting), Remedy: "flatten them",
		}
	}
	return text, nil
}

// opaque matches strings and comments, in which punctuation means nothing. One
// that is never closed matches too, or the search would go over it again and again.
var opaque = regexp.MustCompile(`"""(?s:\\.|\\\z|[^\\])*?(?:"{3,5}|\z)|'''(?s:.)*?(?:'{3,5}|\z)|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|#.*`)

// tooDeep finds where a document passes maxNesting. The parser cannot be left
// to: the memory that it takes grows with the square of the depth.
func tooDeep(text []byte) (at int, found bool) {
	var (
		depth int
		// open holds the depth within each bracket that has not been closed.
		open = []int{0}
	)
	for at, c := range opaque.ReplaceAllFunc(text, func(b []byte) []byte { return make([]byte, len(b)) }) {
		switch c {
		case '.':
			depth++
		case '[', '{':
			depth++
			open = append(open, depth)
		case ']', '}':
			open = open[:max(1, len(open)-1)]
			fallthrough
		case ',', '\n':
			depth = open[len(open)-1]
		}
		if depth > maxNesting {
			return at, true
		}
	}
	return 0, false
}
