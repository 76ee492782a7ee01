package conf_test

import (
	"bytes"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/conf"
)

func parse(t *testing.T, text string) *conf.Config {
	t.Helper()
	c, err := conf.Parse("f.toml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func assertEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func portsAt(addresses ...string) []conf.Port {
	var ports []conf.Port
	for _, address := range addresses {
		ports = append(ports, conf.Port{Address: netip.MustParseAddr(address)})
	}
	return ports
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// The GUIDs are spelled out because they must not change between releases.
func TestDefault(t *testing.T) {
	conf.Default().Devices[0].Ports[0].MTU = 256 // Must not reach the next caller.
	assertEqual(t, conf.Default(), &conf.Config{
		Source: "built-in configuration",
		Log:    conf.Log{Level: conf.LogWarn, Format: conf.LogConsole},
		Devices: []conf.Device{
			{Name: "vb0", Driver: "roce", GUID: 0x3a5c5e315f094982, Ports: portsAt("127.0.0.1")},
			{Name: "vb1", Driver: "roce", GUID: 0x1ec8dc7b161fb66a, Ports: portsAt("127.0.0.2")},
		},
	})
}

const everyKey = `version = 1

[log]
level = "debug"

[[device]]
name = "Lab-1_a.b"
driver = "mine"
guid = "0002:c903:0000:0001"
options = { wire = "udp", Tuning = { lanes = 4 } }

[[device.port]]
address = "::ffff:192.0.2.1"
mtu = 256

[[device.port]]
address = "2001:db8::1"

[driver.mine]
path = "bin/mine"
args = ["-v", ""]
sha256 = "abababababababababababababababababababababababababababababababAB"
`

func TestParseReadsEveryKey(t *testing.T) {
	ports := portsAt("192.0.2.1", "2001:db8::1")
	ports[0].MTU = 256
	assertEqual(t, parse(t, everyKey), &conf.Config{
		Source: "f.toml",
		Log:    conf.Log{Level: conf.LogDebug, Format: conf.LogConsole},
		Devices: []conf.Device{{
			Name: "Lab-1_a.b", Driver: "mine", GUID: 0x0002c90300000001, Ports: ports,
			Options: conf.Options{"wire": "udp", "Tuning": map[string]any{"lanes": int64(4)}},
		}},
		Drivers: map[string]conf.Driver{
			"mine": {Path: "bin/mine", Args: []string{"-v", ""}, SHA256: bytes.Repeat([]byte{0xAB}, 32)},
		},
	})
}

func TestOtherSpellingsMeanTheSame(t *testing.T) {
	replace := func(from, to string) string { return strings.ReplaceAll(everyKey, from, to) }
	for name, text := range map[string]string{
		"byte order mark":   "\ufeff" + everyKey,
		"CR LF":             replace("\n", "\r\n"),
		"no version":        replace("version = 1", ""),
		"level in capitals": replace(`"debug"`, `"DEBUG"`),
		"dotted options":    replace(`options = { wire = "udp", Tuning = { lanes = 4 } }`, "options.wire = 'udp'\noptions.Tuning.lanes = 4"),
		"inline ports": replace(everyKey[strings.LastIndex(everyKey, "}\n")+2:strings.LastIndex(everyKey, "\n[driver")],
			`port = [{ address = "192.0.2.1", mtu = 256 }, { address = "2001:DB8:0::1" }]`),
	} {
		t.Run(name, func(t *testing.T) {
			if text == everyKey {
				t.Fatal("the text is unchanged")
			}
			assertEqual(t, parse(t, text), parse(t, everyKey))
		})
	}
}

func TestFileWithoutDevicesGetsTheDefaultOnes(t *testing.T) {
	for text, level := range map[string]conf.LogLevel{
		"":                         conf.LogWarn,
		"device = []":              conf.LogWarn,
		"[log]\nlevel = \"error\"": conf.LogError,
	} {
		assertEqual(t, parse(t, text), &conf.Config{Source: "f.toml", Log: conf.Log{Level: level, Format: conf.LogConsole}, Devices: conf.Default().Devices})
	}
}

func TestExamplesLoad(t *testing.T) {
	got := map[string][]string{}
	paths, err := filepath.Glob("examples/*.toml")
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		c, err := conf.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, device := range c.Devices {
			got[c.Source] = append(got[c.Source], device.Name)
		}
	}
	assertEqual(t, got, map[string][]string{
		"examples/dual-port.toml":  {"vb_client", "vb_server"},
		"examples/hfi1.toml":       {"hfi0", "hfi1"},
		"examples/mlx.toml":        {"vf0", "vf1"},
		"examples/nodes.toml":      {"vb0", "vb0"},
		"examples/own-driver.toml": {"mine0"},
		"examples/udp-peer.toml":   {"vb0"},
		"examples/umad.toml":       {"rxe0"},
	})
}

func TestLoadResolvesDriverPathsAgainstTheFile(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	writeFile(t, "etc/host.toml", `
driver.bare.path = "mine"
driver.above.path = "../bin/mine"
driver.absolute.path = "/opt/mine"
`)
	c, err := conf.Load("etc/host.toml")
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, c.Drivers, map[string]conf.Driver{
		"bare":     {Path: dir + "/etc/mine"},
		"above":    {Path: dir + "/bin/mine"},
		"absolute": {Path: "/opt/mine"},
	})
}

func TestLoadReportsAMissingFile(t *testing.T) {
	t.Chdir(t.TempDir())
	_, err := conf.Load("absent.toml")
	if !errors.Is(err, fs.ErrNotExist) || errors.Is(err, conf.ErrInvalid) {
		t.Fatalf("got %v, want only fs.ErrNotExist", err)
	}
	assertEqual(t, err.Error(), "open absent.toml: no such file or directory; give the path of a readable TOML file")
}

func TestLoadReadsAtMostOneMiB(t *testing.T) {
	t.Chdir(t.TempDir())
	largest := strings.Repeat("#", 1<<20)
	writeFile(t, "f.toml", largest)
	if _, err := conf.Load("f.toml"); err != nil {
		t.Error(err)
	}
	writeFile(t, "f.toml", largest+"\n")
	c, err := conf.Load("f.toml")
	assertRefused(t, c, err, "f.toml: is larger than 1 MiB; check that this is the configuration file")
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(everyKey))
	for _, tt := range mistakes {
		f.Add([]byte(tt.text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := conf.Parse("f.toml", data)
		if err != nil {
			if c != nil || !errors.Is(err, conf.ErrInvalid) {
				t.Fatalf("got %v, %v", c, err)
			}
			for line := range strings.Lines(err.Error()) {
				if !strings.HasPrefix(line, "f.toml:") || !strings.Contains(line, "; ") {
					t.Fatalf("%q lacks the file or the remedy", line)
				}
			}
			return
		}
		again, err := c.Resolved()
		if err != nil {
			t.Fatal(err)
		}
		// Options may hold a NaN, which equals nothing, so they are compared as text.
		for _, config := range []*conf.Config{c, again} {
			for i, device := range config.Devices {
				text, err := device.Options.TOML()
				if err != nil {
					t.Fatal(err)
				}
				config.Devices[i].Options = conf.Options{"text": text}
			}
		}
		assertEqual(t, again, c)
	})
}
