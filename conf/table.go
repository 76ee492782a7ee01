package conf

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/verbena-rdma/verbena/core/human"
)

// table reads typed values from one parsed TOML table. A value of the wrong
// type is reported, and then reads as absent.
type table struct {
	report  *report
	section *section
	place   place
	values  map[string]any
}

// openTable gives each key of written the spelling that s has for it, and
// reports those that s does not have.
func openTable(r *report, s *section, p place, written map[string]any) table {
	t := table{r, s, p, map[string]any{}}
	var unknown []string
	names, spellings := s.names(), map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(written)) {
		name, known := human.Key(key, names)
		switch first, twice := spellings[name]; {
		case !known:
			unknown = append(unknown, key)
		case twice:
			t.reject(name, fmt.Sprintf("is written both as %s and as %s", first, key), "keep to one spelling, and set each key once")
		default:
			spellings[name], t.values[name] = key, written[key]
		}
	}
	for _, key := range unknown {
		remedy, meant := s.advise(key)
		t.reject(spell(key), "unknown key", remedy)
		if _, present := t.values[meant]; meant != "" && !present {
			r.settle(p.key(meant))
		}
	}
	return t
}

// lookUp finds a key however it is spelled, in a table that has not been opened.
func lookUp(written map[string]any, name string) any {
	key, _ := human.Key(name, slices.Sorted(maps.Keys(written)))
	if key == "" {
		return nil
	}
	return written[key]
}

func (t table) reject(name, problem, remedy string) { t.report.add(t.place.key(name), problem, remedy) }

// rejectForm is reject with an example of the key as its remedy.
func (t table) rejectForm(name, problem string) {
	t.reject(name, problem, "write it like "+t.section.example(name))
}

func valueOf[T any](t table, name, want string) (T, bool) {
	raw, present := t.values[name]
	value, ok := raw.(T)
	if present && !ok {
		t.rejectForm(name, mismatch(raw, want))
	}
	return value, ok
}

// text refuses an empty string, which would otherwise pass for the default.
func (t table) text(name string) (string, bool) {
	text, ok := valueOf[string](t, name, "text in quotes")
	if text = strings.TrimSpace(text); ok && text == "" {
		t.rejectForm(name, "is empty")
	}
	return text, text != ""
}

// flag also takes a truth value in quotes, or as 0 or 1.
func (t table) flag(name string) bool {
	if value, ok := human.Bool(fmt.Sprint(t.values[name])); ok {
		return value
	}
	value, _ := valueOf[bool](t, name, "true or false")
	return value
}

func (t table) integer(name string) (int, bool) { return t.number(name, human.Number) }

// size is integer for a number of bytes, which may have a unit.
func (t table) size(name string) (int, bool) { return t.number(name, human.Size) }

// number also takes a number in quotes, as templates write them.
func (t table) number(name string, read func(string) (uint64, bool)) (int, bool) {
	if text, quoted := t.values[name].(string); quoted {
		if n, ok := read(text); ok && n <= math.MaxInt {
			return int(n), true
		}
	}
	n, ok := valueOf[int64](t, name, "a whole number")
	return int(n), ok
}

func (t table) table(name string) (map[string]any, bool) {
	return valueOf[map[string]any](t, name, "a table")
}

func (t table) texts(name string) []string { return listOf[string](t, name, "a list of text") }

func (t table) tables(name string) []map[string]any {
	// The parser gives this type for [[name]], and []any for name = [{...}].
	if tables, ok := t.values[name].([]map[string]any); ok {
		return tables
	}
	if _, single := t.values[name].(map[string]any); single {
		t.reject(name, mismatch(t.values[name], "a list of tables"),
			fmt.Sprintf("start each %s with %s, in double brackets", name, t.section.example(name)))
		return nil
	}
	return listOf[map[string]any](t, name, "a list of tables")
}

func listOf[T any](t table, name, want string) []T {
	items, _ := valueOf[[]any](t, name, want)
	var list []T
	for _, item := range items {
		value, ok := item.(T)
		if !ok {
			t.rejectForm(name, fmt.Sprintf("holds %s but must be %s", describe(item), want))
			return nil
		}
		list = append(list, value)
	}
	return list
}

func mismatch(value any, want string) string {
	return fmt.Sprintf("is %s but must be %s", describe(value), want)
}

// describe names a parsed value in a user's words.
func describe(value any) string {
	switch value := value.(type) {
	case string:
		return fmt.Sprintf("the text %q", value)
	case int64:
		return "a number"
	case float64:
		return "a decimal number"
	case bool:
		return strconv.FormatBool(value)
	case map[string]any:
		return "a single table"
	case []map[string]any:
		return "a list of tables"
	case []any:
		return "a list"
	default:
		return "a date or a time"
	}
}

var bareKey = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// spell returns a key as a file has to write it.
func spell(key string) string {
	if bareKey.MatchString(key) {
		return key
	}
	return strconv.Quote(key)
}
