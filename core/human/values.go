package human

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Bool reads true, yes, on and 1, or their opposites, in any letter case.
func Bool(text string) (value, ok bool) {
	switch clean(text) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

// clean also makes plain spaces of the no-break ones that come with pasted text.
func clean(text string) string { return strings.Join(strings.Fields(strings.ToLower(text)), " ") }

// Number reads decimal, or hex after 0x. A leading zero does not mean octal.
func Number(text string) (uint64, bool) {
	text, base := clean(text), 10
	if digits, isHex := strings.CutPrefix(text, "0x"); isHex {
		text, base = digits, 16
	}
	n, err := strconv.ParseUint(text, base, 64)
	return n, err == nil
}

var sizeForm = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?) ?(?:([kmgt])i?b?|b|bytes?)$`)

// Size reads a number of bytes, such as "4096", "4k" or "1.5 MiB". As in RDMA's
// own tools, K, KB and KiB all mean 1024, and so on upwards.
func Size(text string) (uint64, bool) {
	parts := sizeForm.FindStringSubmatch(clean(text))
	if parts == nil {
		return Number(text)
	}
	size, _ := new(big.Rat).SetString(parts[1])
	if parts[2] != "" {
		size.Mul(size, big.NewRat(1024<<(10*strings.Index("kmgt", parts[2])), 1))
	}
	return size.Num().Uint64(), size.IsInt() && size.Num().IsUint64()
}

var (
	timeTerm = regexp.MustCompile(`^([\d.]+) ?(\pL+) ?`)
	// timeUnits gives the symbol that package time knows for each singular.
	timeUnits = map[string]string{
		"ns": "ns", "nsec": "ns", "nanosecond": "ns",
		"us": "us", "µs": "us", "μs": "us", "usec": "us", "microsecond": "us",
		"ms": "ms", "msec": "ms", "millisecond": "ms",
		"s": "s", "sec": "s", "second": "s",
		"m": "m", "min": "m", "minute": "m",
		"h": "h", "hr": "h", "hour": "h",
	}
)

// Duration reads a time such as "50ms", "1.5 s", "2 seconds" or "1min 30s". A
// number with no unit is not one.
func Duration(text string) (time.Duration, bool) {
	var plain strings.Builder
	for text = clean(text); text != ""; {
		term := timeTerm.FindStringSubmatch(text)
		if term == nil {
			return 0, false
		}
		unit, known := timeUnits[term[2]]
		if singular := strings.TrimSuffix(term[2], "s"); !known && len(singular) > 1 {
			unit, known = timeUnits[singular]
		}
		if !known {
			return 0, false
		}
		plain.WriteString(term[1] + unit)
		text = text[len(term[0]):]
	}
	d, err := time.ParseDuration(plain.String())
	return d, err == nil
}
