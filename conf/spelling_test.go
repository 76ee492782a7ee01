package conf_test

import (
	"encoding/binary"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/verbena-rdma/verbena/conf"
)

const clean = `# Zoë's lab
seed = 7
time_scale = 0.5

[log]
level = "warn"
format = "json"

[metrics]
address = "[::1]:9791"

[driver.mine]
path = "bin/mine"
on_crash = "fatal"
watchdog = "1m30s"

[driver.roce]
watchdog = "off"

[[device]]
name = "Lab0"
driver = "mine"
guid = "0002:c903:0000:00ab"

[[device.port]]
address = "192.0.2.1"
mtu = 4096

[[fault]]
on = "packet.send_only"
device = "Lab0"
length = "1024..1572864"
probability = 0.07
do = "down"
target = "Lab0/port/1"
for = "50ms"
optional = true

[[fault]]
on = "time"
after = "2s"
do = "kill"
target = "driver/mine"
`

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFileAsPeopleWriteIt(t *testing.T) {
	replace := func(pairs ...string) string {
		for i := 0; i < len(pairs); i += 2 {
			if !strings.Contains(clean, pairs[i]) {
				t.Fatalf("the clean file has no %s", pairs[i])
			}
		}
		return strings.NewReplacer(pairs...).Replace(clean)
	}
	windows := replace("\n", "\r\n")
	for name, text := range map[string]string{
		"Notepad":                 "\ufeff" + windows,
		"PowerShell":              inUTF16(binary.LittleEndian, windows),
		"UTF-16, big-endian":      inUTF16(binary.BigEndian, clean),
		"keys in capitals":        regexp.MustCompile(`(?m)^[\[\w.]+`).ReplaceAllStringFunc(clean, strings.ToUpper),
		"words joined other ways": replace("time_scale", "timeScale", "on_crash", "On-Crash"),
		"values in capitals":      replace(`"warn"`, `"Warning"`, `"json"`, `"JSON"`, `"fatal"`, `"Fatal"`, `"off"`, `"OFF"`, `"down"`, `"Down"`, "send_only", "SEND_ONLY"),
		"names in other case":     replace(`"mine"`, `"MINE"`, "driver.roce", "driver.RoCE", `device = "Lab0"`, `device = "lab0"`, "Lab0/port", "LAB0/Port", "driver/mine", "Driver/Mine"),
		"sizes":                   replace("4096", `"4 KiB"`, "1024..1572864", "1k .. 1.5MB"),
		"times":                   replace("1m30s", "90 seconds", "50ms", "0.05 S", `"2s"`, `"2 sec"`, `"off"`, "false"),
		"numbers in quotes":       replace("= 7", `= "7"`, "0.5", `"0.5"`, "4096", `"4096"`, "0.07", `"7 %"`, "true", `"yes"`),
		"padded values":           replace(`= "`, `= " `, "\"\n", " \"\n"),
		"GUID from ibstat":        replace("0002:c903:0000:00ab", "0x0002C903000000AB"),
		"GUID with dots":          replace("0002:c903:0000:00ab", "0002.c903.0000.00ab"),
	} {
		t.Run(name, func(t *testing.T) { assertEqual(t, parse(t, text), parse(t, clean)) })
	}
}

func TestFenceFromMarkdownIsNamed(t *testing.T) {
	c, err := conf.Parse("f.toml", []byte("```toml\n"+clean+"```\n"))
	assertRefused(t, c, err, "f.toml:1: expected '.' or '=', but got '`' instead; remove the backquotes, which come with text copied from Markdown")
}
