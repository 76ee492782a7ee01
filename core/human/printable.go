package human

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable returns one line of a user's text with escapes for whatever a
// terminal would obey, and for bytes that are not text.
func Printable(text string) string {
	var line strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == '\t' || unicode.IsGraphic(r) && r != utf8.RuneError {
			line.WriteRune(r)
		} else {
			line.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return line.String()
}
