package fault

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
)

// key converts one field of a rule to and from text.
type key struct {
	name string
	// get returns "" for a field that is not set.
	get func(*Rule) string
	// set reports whether the text could be read, and hint says what could be.
	set  func(r *Rule, text string) bool
	hint string
}

// keys is in the order in which a rule is written out.
var keys = []key{
	word("name", func(r *Rule) *string { return &r.Name }, asIs),
	word("on", func(r *Rule) *Trigger { return &r.On }, strings.ToLower),
	duration("after", func(r *Rule) *time.Duration { return &r.After }),
	duration("every", func(r *Rule) *time.Duration { return &r.Every }),
	word("device", func(r *Rule) *string { return &r.Device }, asIs),
	number("port", func(r *Rule) *ib.PortNum { return &r.Port }, math.MaxUint8),
	number("qp", func(r *Rule) *ib.QPN { return &r.QP }, ib.MulticastQPN),
	word("direction", func(r *Rule) *Direction { return &r.Direction }, strings.ToLower),
	{"length", getLength, setLength, `write a number of bytes, or a range such as "64..4096", "64.." or "..4096"`},
	{"peer", getPeer, setPeer, "write an IP address, such as 127.0.0.2"},
	number("service", func(r *Rule) *Service { return &r.Service }, math.MaxUint16),
	{"program", getProgram, setProgram, "write a name as ps shows it, with ? in place of a comma"},
	number("nth", func(r *Rule) *uint64 { return &r.Nth }, math.MaxInt64),
	number("count", func(r *Rule) *uint64 { return &r.Count }, math.MaxInt64),
	{"probability", getProbability, setProbability, "write a number above 0 and up to 1, such as 0.01 or 1%"},
	word("do", func(r *Rule) *Action { return &r.Do }, strings.ToLower),
	duration("delay", func(r *Rule) *time.Duration { return &r.Delay }),
	number("reason", func(r *Rule) *uint16 { return &r.Reason }, math.MaxUint16),
	{"errno", getErrno, setErrno, "use a number, or one of " + list(slices.Sorted(maps.Keys(errnos)))},
	{"status", getStatus, setStatus, "use one of " + list(statusNames())},
	{"event", getEvent, setEvent, "use one of " + list(allEvents)},
	word("target", func(r *Rule) *string { return &r.Target }, asIs),
	flag("silent", func(r *Rule) *bool { return &r.Silent }),
	flag("panic", func(r *Rule) *bool { return &r.Panic }),
	duration("for", func(r *Rule) *time.Duration { return &r.For }),
	flag("optional", func(r *Rule) *bool { return &r.Optional }),
}

// Keys returns the keys that a rule can have.
func Keys() []string {
	names := make([]string, len(keys))
	for i, k := range keys {
		names[i] = k.name
	}
	return names
}

// Parse reads and checks a rule such as "on=cm.rtu,nth=1,do=drop". A key with
// no value means true. The error is an [*Error].
func Parse(text string) (Rule, error) {
	var (
		r    Rule
		seen []string
	)
	for pair := range strings.SplitSeq(text, ",") {
		if pair = strings.TrimSpace(pair); pair == "" {
			continue
		}
		name, value, hasValue := strings.Cut(pair, "=")
		if name = strings.ToLower(strings.TrimSpace(name)); !hasValue && slices.Contains([]string{"silent", "panic", "optional"}, name) {
			value = "true"
		}
		if slices.Contains(seen, name) {
			return Rule{}, &Error{name, "is given twice", "keep one, or write two rules"}
		}
		if err := r.Set(name, strings.TrimSpace(value)); err != nil {
			return Rule{}, err
		}
		seen = append(seen, name)
	}
	if err := r.Check(); err != nil {
		return Rule{}, err
	}
	return r, nil
}

// Set reads the value of one key. The error is an [*Error].
func (r *Rule) Set(name, text string) error {
	i := slices.IndexFunc(keys, func(k key) bool { return k.name == name })
	switch {
	case i < 0:
		if meant, near := human.Nearest(name, Keys()); near {
			return &Error{quote(name), "unknown key", fmt.Sprintf("did you mean %q?", meant)}
		}
		return &Error{quote(name), "unknown key", "use one of " + list(Keys())}
	case text == "":
		return &Error{name, "has no value", keys[i].hint}
	case !keys[i].set(r, text):
		return &Error{name, quote(text) + " is not valid", keys[i].hint}
	}
	return nil
}

// String returns the rule as [Parse] reads it.
func (r Rule) String() string {
	var pairs []string
	for _, k := range keys {
		if value := k.get(&r); value != "" {
			pairs = append(pairs, k.name+"="+value)
		}
	}
	return strings.Join(pairs, ",")
}

func asIs(text string) string { return text }

func list[T ~string](words []T) string {
	var text strings.Builder
	for i, w := range words {
		if i > 0 {
			text.WriteString(", ")
		}
		text.WriteString(string(w))
	}
	return text.String()
}

// quote keeps a user's text from breaking or swamping a message.
func quote[T ~string](text T) string { return fmt.Sprintf("%.64q", string(text)) }

func ifSet(set bool, text string) string {
	if set {
		return text
	}
	return ""
}

func word[T ~string](name string, field func(*Rule) *T, clean func(string) string) key {
	return key{
		name, func(r *Rule) string { return string(*field(r)) },
		func(r *Rule, text string) bool { *field(r) = T(clean(text)); return true },
		"write " + name + "=VALUE",
	}
}

func number[T ~uint8 | ~uint16 | ~uint32 | ~uint64](name string, field func(*Rule) *T, limit T) key {
	return key{
		name, func(r *Rule) string { return ifSet(*field(r) != 0, strconv.FormatUint(uint64(*field(r)), 10)) },
		func(r *Rule, text string) bool {
			n, ok := human.Number(text)
			*field(r) = T(n)
			return ok && n >= 1 && n <= uint64(limit)
		},
		"write a whole number from 1" + ifSet(uint64(limit) < math.MaxInt64, fmt.Sprint(" to ", uint64(limit))),
	}
}

func duration(name string, field func(*Rule) *time.Duration) key {
	return key{
		name, func(r *Rule) string { return ifSet(*field(r) != 0, field(r).String()) },
		func(r *Rule, text string) bool {
			d, ok := human.Duration(text)
			*field(r) = d
			return ok && d > 0
		},
		`write a time with its unit, such as "50ms" or "2s"`,
	}
}

func flag(name string, field func(*Rule) *bool) key {
	return key{
		name, func(r *Rule) string { return ifSet(*field(r), "true") },
		func(r *Rule, text string) bool {
			value, ok := human.Bool(text)
			*field(r) = value
			return ok
		},
		"write true or false",
	}
}

func getLength(r *Rule) string {
	switch l := r.Length; {
	case l == nil:
		return ""
	case l.Min == l.Max:
		return fmt.Sprint(l.Min)
	case l.Max == math.MaxUint64:
		return fmt.Sprint(l.Min, "..")
	default:
		return fmt.Sprint(l.Min, "..", l.Max)
	}
}

func setLength(r *Rule, text string) bool {
	low, high, isRange := strings.Cut(text, "..")
	if !isRange {
		high = low
	}
	least, lowOK := human.Size(low)
	most, highOK := human.Size(high)
	if high == "" {
		most, highOK = math.MaxUint64, lowOK
	}
	r.Length = &Range{Min: least, Max: most}
	return (lowOK || low == "") && highOK
}

func getPeer(r *Rule) string { return ifSet(r.Peer.IsValid(), r.Peer.String()) }

func setPeer(r *Rule, text string) bool {
	peer, err := netip.ParseAddr(strings.Trim(text, "[]"))
	r.Peer = peer.Unmap().WithZone("")
	return err == nil
}

func getProgram(r *Rule) string { return r.Program }

func setProgram(r *Rule, text string) bool {
	r.Program = text
	return validProgram(text)
}

func validProgram(pattern string) bool {
	_, err := path.Match(pattern, "")
	return err == nil && pattern != "" && len(pattern) <= maxTargetLen && pattern == strings.TrimSpace(pattern) &&
		!strings.Contains(pattern, ",") && human.Printable(pattern) == pattern
}

func getEvent(r *Rule) string { return string(r.Event) }

func setEvent(r *Rule, text string) bool {
	text = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(text), "ibv_event_"), "rdma_cm_event_")
	r.Event = EventName(text)
	return slices.Contains(allEvents, text)
}

func getProbability(r *Rule) string {
	return ifSet(r.Probability != 0, strconv.FormatFloat(r.Probability, 'g', -1, 64))
}

func setProbability(r *Rule, text string) bool {
	if hundredths, isPercent := strings.CutSuffix(text, "%"); isPercent {
		text = strings.TrimSpace(hundredths) + "e-2"
	}
	p, err := strconv.ParseFloat(text, 64)
	r.Probability = p
	return err == nil && p > 0 && p <= 1
}

// errnos names those that RDMA calls give. Any other goes by its number.
var errnos = map[string]syscall.Errno{
	"EACCES": syscall.EACCES, "EADDRINUSE": syscall.EADDRINUSE, "EADDRNOTAVAIL": syscall.EADDRNOTAVAIL,
	"EAFNOSUPPORT": syscall.EAFNOSUPPORT, "EAGAIN": syscall.EAGAIN, "EBADF": syscall.EBADF, "EBUSY": syscall.EBUSY,
	"ECONNABORTED": syscall.ECONNABORTED, "ECONNREFUSED": syscall.ECONNREFUSED, "ECONNRESET": syscall.ECONNRESET,
	"EEXIST": syscall.EEXIST, "EFAULT": syscall.EFAULT, "EHOSTUNREACH": syscall.EHOSTUNREACH, "EINTR": syscall.EINTR,
	"EINVAL": syscall.EINVAL, "EIO": syscall.EIO, "EMFILE": syscall.EMFILE, "ENETDOWN": syscall.ENETDOWN,
	"ENETUNREACH": syscall.ENETUNREACH, "ENOBUFS": syscall.ENOBUFS, "ENODATA": syscall.ENODATA, "ENODEV": syscall.ENODEV,
	"ENOENT": syscall.ENOENT, "ENOMEM": syscall.ENOMEM, "ENOSPC": syscall.ENOSPC, "ENOSYS": syscall.ENOSYS,
	"ENOTCONN": syscall.ENOTCONN, "ENXIO": syscall.ENXIO, "EOPNOTSUPP": syscall.EOPNOTSUPP, "EPERM": syscall.EPERM,
	"EPROTO": syscall.EPROTO, "ETIMEDOUT": syscall.ETIMEDOUT,
}

func getErrno(r *Rule) string {
	for name, errno := range errnos {
		if errno == r.Errno {
			return name
		}
	}
	return ifSet(r.Errno != 0, strconv.FormatUint(uint64(r.Errno), 10))
}

func setErrno(r *Rule, text string) bool {
	const maxErrno = 4095
	n, _ := human.Number(text)
	r.Errno = cmp.Or(errnos[strings.ToUpper(text)], syscall.Errno(n))
	return r.Errno >= 1 && r.Errno <= maxErrno
}

// statusNames returns the statuses that a work request can fail with.
func statusNames() []string {
	return namesOf(ib.WCSuccess+1, 32, ib.WCStatus.String)
}

func getStatus(r *Rule) string {
	return ifSet(r.Status != ib.WCSuccess, strings.ToLower(r.Status.String()))
}

func setStatus(r *Rule, text string) bool {
	n, _ := human.Number(text)
	text = strings.TrimPrefix(strings.ToLower(text), "ibv_wc_")
	for r.Status = ib.WCSuccess + 1; r.Status < 32; r.Status++ {
		if name := getStatus(r); (name == text || uint64(r.Status) == n) && slices.Contains(statusNames(), name) {
			return true
		}
	}
	return false
}
