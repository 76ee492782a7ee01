package conf_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/conf"
)

func TestNestingIsLimited(t *testing.T) {
	for name, nested := range map[string]func(depth int) string{
		"lists":       func(n int) string { return "a = " + strings.Repeat("[", n) + strings.Repeat("]", n) },
		"tables":      func(n int) string { return strings.Repeat("a={", n) + strings.Repeat("}", n) },
		"dotted keys": func(n int) string { return strings.Repeat("a.", n) + "a = 1" },
		"quoted keys": func(n int) string { return strings.Repeat(`"".`, n) + "a = 1" },
		"both": func(n int) string {
			return strings.Repeat("a.a={", n/2) + strings.Repeat("a.", n%2) + "a=1" + strings.Repeat("}", n/2)
		},
	} {
		t.Run(name, func(t *testing.T) {
			const options = device + port + "[device.options]\n"
			parse(t, options+nested(16))
			for _, depth := range []int{17, 20_000} {
				c, err := conf.Parse("f.toml", []byte(options+nested(depth)))
				assertRefused(t, c, err, "f.toml:7: tables, lists or dotted keys are nested more than 16 deep; flatten them")
			}
		})
	}
}

func TestPunctuationInTextIsNotNesting(t *testing.T) {
	deep := strings.Repeat("[{.", 20)
	list := strings.ReplaceAll(`["@\"@", '@\', """@"@\"""@"""", '''@'@'''', `+strings.Repeat("1.5, ", 20)+"] # it's @", "@", deep)
	c := parse(t, device+"options.list = "+list+port)
	assertEqual(t, len(c.Devices[0].Options["list"].([]any)), 24)
}

// Were the time to grow with the square of the size, these would take hours.
func TestUnclosedStringsAreRefused(t *testing.T) {
	for _, unit := range []string{"\\\"\"\"\n", `\"#`} {
		if _, err := conf.Parse("f.toml", []byte(strings.Repeat(unit, 50_000))); !errors.Is(err, conf.ErrInvalid) {
			t.Errorf("%q: got %v", unit, err)
		}
	}
}

func TestTablesAreLimited(t *testing.T) {
	for _, c := range []struct {
		most        int
		table, want string
	}{
		{64, "[driver.d%d]\npath = 'a'\n", "f.toml: driver: there are 65 drivers; keep at most 64"},
		{256, "[[fault]]\nname = 'r%d'\non = 'cm'\ndo = 'drop'\n", "f.toml: fault: there are 257 rules; keep at most 256"},
	} {
		var text string
		for i := range c.most {
			text += fmt.Sprintf(c.table, i)
		}
		parse(t, text)
		config, err := conf.Parse("f.toml", []byte(text+fmt.Sprintf(c.table, c.most)))
		assertRefused(t, config, err, c.want)
	}
}

func TestReportIsLimited(t *testing.T) {
	text := "a" + strings.Repeat("é", 10_000)
	text = fmt.Sprintf("log.level = %q\n", text)
	for i := range 98 {
		text += fmt.Sprintf("key%d = 1\n", i)
	}
	text += strings.Repeat("[[device]]\n", 3)
	_, err := conf.Parse("f.toml", []byte(text))
	lines := strings.Split(err.Error(), "\n")
	assertEqual(t, lines[100:], []string{"f.toml: mistakes not shown: 5; correct those above first"})
	if level := lines[98]; len(level) > 400 || !strings.Contains(level, `éé" is not a level; use "debug"`) {
		t.Errorf("the long value gives %s", level)
	}
}

// Each of these names becomes part of a file's path, a log line or a label.
func TestNamesCannotEscape(t *testing.T) {
	for _, name := range []string{"..", "../a", "a/../../b", "/a", `a\nb`, `a\rb`, `a\u0000`, `a\u001b[2J`, `a\"b`, `a\\b`, "a b", "a{b}", "\u212a"} {
		for _, form := range []string{
			named(`"@"`), device + `driver = "@"` + port, "[driver.\"@\"]\npath = 'a'",
			`fault = [{ on = "cm", do = "drop", name = "@" }]`, `fault = [{ on = "cm", do = "drop", device = "@" }]`,
		} {
			text := strings.ReplaceAll(form, "@", name)
			_, err := conf.Parse("f.toml", []byte(text))
			if err == nil || !strings.Contains(err.Error(), "name") || strings.ContainsAny(err.Error(), "\n\r\x00\x1b") {
				t.Errorf("%q gives %q", text, err)
			}
		}
	}
}
