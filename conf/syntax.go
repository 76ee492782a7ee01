package conf

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/BurntSushi/toml"
)

// textKeys are those whose values people tend to write without quotes.
var textKeys = []string{"level", "format", "name", "driver", "guid", "address", "path", "sha256", "on_crash", "watchdog", "wire", "on", "do", "target", "after", "every", "delay", "for"}

// syntaxError adds a remedy to what the TOML parser said about data.
func syntaxError(source string, data []byte, err error) *Error {
	parse := toml.ParseError{Message: err.Error()}
	errors.As(err, &parse)
	e := &Error{
		Source:  source,
		Line:    parse.Position.Line,
		Key:     shorten(oneLine(parse.LastKey)),
		Problem: shorten(strings.TrimSuffix(oneLine(parse.Message), ".")),
		Remedy:  "correct the TOML syntax",
	}
	switch {
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		e.Remedy = "save the file as UTF-8"
	case strings.Contains(parse.Message, `'\u00a0'`):
		e.Remedy = "replace the no-break space, which comes with text copied from a web page, by a plain one"
	case strings.Contains(parse.Message, "'0x0d'"):
		e.Remedy = "end each line with LF or CR LF, not with CR alone"
	case strings.Contains(parse.Message, "'`'"):
		e.Remedy = "remove the backquotes, which come with text copied from Markdown"
	case strings.Contains(parse.Message, "already"):
		e.Remedy = "set each key once, and start every device with [[device]] and every port with [[device.port]]"
	case slices.Contains(textKeys, strings.ToLower(parse.LastKey[strings.LastIndexByte(parse.LastKey, '.')+1:])):
		e.Remedy = "write the value between straight double quotes"
	}
	return e
}

// oneLine also leaves out what would command a terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}
