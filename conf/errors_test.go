package conf_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/conf"
)

func assertRefused(t *testing.T, c *conf.Config, err error, want ...string) {
	t.Helper()
	if c != nil || !errors.Is(err, conf.ErrInvalid) {
		t.Fatalf("got %+v, %v; want ErrInvalid", c, err)
	}
	if text := strings.Join(want, "\n"); err.Error() != text {
		t.Errorf("got:\n%v\nwant:\n%s", err, text)
	}
}

const (
	device = "[[device]]\nname = 'vb0'\n"
	port   = "\n[[device.port]]\naddress = '192.0.2.1'\n"
	driver = "[driver.mine]\npath = 'mine'\n"
)

func named(name string) string { return "[[device]]\nname = " + name + port }
func at(address string) string { return device + "[[device.port]]\naddress = " + address }

var mistakes = []struct{ name, text, want string }{
	{"newer version", "version = 2\nfuture = true",
		`f.toml: version: 2 is newer than 1, the newest that this Verbena reads; upgrade Verbena`},
	{"version zero", "version = 0", `f.toml: version: there is no version 0; write version = 1`},
	{"level", "log.level = 'loud'", `f.toml: log: level: "loud" is not a level; use "debug", "info", "warn" or "error"`},

	{"misspelled key", device + port + "mut = 1024", `f.toml: device "vb0" port 1: mut: unknown key; did you mean "mtu"?`},
	{"misspelled required key", "[[device]]\nnane = 'vb0'" + port, `f.toml: device 1: nane: unknown key; did you mean "name"?`},
	{"shortened key", device + "[[device.port]]\naddr = '192.0.2.1'",
		`f.toml: device "vb0" port 1: addr: unknown key; did you mean "address"?`},
	{"key in both cases", device + port + "mtu = 512\nMtu = 1024",
		`f.toml: device "vb0" port 1: mtu: is written both as Mtu and as mtu; keep to one spelling, and set each key once`},
	{"misspelled key in capitals", "[Logs]", `f.toml: Logs: unknown key; did you mean "log"?`},
	{"name in both cases", device + port + "[[device]]\nname = 'VB0'\nport = [{ address = '192.0.2.2' }]",
		`f.toml: device 2: name: "VB0" is also the name of device 1; give each device its own`},
	{"driver in both cases", driver + "[driver.Mine]\npath = 'a'", `f.toml: driver "mine": has a second table, in other letter case; keep one`},
	{"format", "log.format = 'xml'", `f.toml: log: format: "xml" is not a format; use "console" or "json"`},
	{"two groups", "access.group = 'rdma, wheel'", `f.toml: access: group: "rdma, wheel" is not a group; write one group's name or number, such as "rdma"`},
	{"negative group", "access.group = -1", `f.toml: access: group: "-1" is not a group; write one group's name or number, such as "rdma"`},
	{"group at the top", "group = 'rdma'", `f.toml: group: unknown key; move it under [access]`},
	{"metrics with no host", "metrics.address = '9791'",
		`f.toml: metrics: address: "9791" is not a host and a port; write one such as "127.0.0.1:9791", or ":9791" for every interface`},
	{"bare number as a time", "driver.roce.watchdog = 4",
		`f.toml: driver "roce": watchdog: "4" is not a time; write one with its unit, such as "4s", or "off"`},
	{"bare number as a rule's time", "fault = [{ on = 'cm', do = 'delay', delay = 50 }]",
		`f.toml: fault 1: delay: "50" is not valid; write a time with its unit, such as "50ms" or "2s"`},
	{"thousands with a point", "fault = [{ on = 'cm', do = 'drop', nth = 1.000 }]", `f.toml: fault 1: nth: "1.0" is not valid; write a whole number from 1`},
	{"misspelled key of a rule", "fault = [{ on = 'cm', do = 'delay', dealy = '1s' }]", `f.toml: fault 1: dealy: unknown key; did you mean "delay"?`},
	{"Windows path", "[driver.mine]\npath = \"bin\\new\"",
		`f.toml: driver "mine": path: "bin\new" has a control character; separate directories with /; in double quotes a backslash starts an escape`},
	{"plural table", "[[devices]]", `f.toml: devices: unknown key; did you mean "device"?`},
	{"unrelated key", "colour = 1", `f.toml: colour: unknown key; remove it, or use one of: version, log, metrics, access, node, tls, device, driver, fault, seed, time_scale, pin`},
	{"key with a line break", `log."a\nb" = 1`, `f.toml: log: "a\nb": unknown key; remove it, or use one of: level, format`},
	{"driver's key outside options", device + "wire = 'udp'" + port,
		`f.toml: device "vb0": wire: unknown key; remove it, or use one of: name, node, driver, guid, options, port, peer (a driver's own keys go in options)`},
	{"port's key in a device", device + "mtu = 1024" + port, `f.toml: device "vb0": mtu: unknown key; move it under [[device.port]]`},
	{"device's key in a port", device + port + "driver = 'roce'",
		`f.toml: device "vb0" port 1: driver: unknown key; move it under [[device]], above its ports`},
	{"version under a table", "[log]\nversion = 1", `f.toml: log: version: unknown key; move it to the top of the file`},
	{"port at the top", "[[port]]", `f.toml: port: unknown key; write [[device.port]]`},

	{"single device", "[device]\nname = 'vb0'",
		`f.toml: device: is a single table but must be a list of tables; start each device with [[device]], in double brackets`},
	{"single port", device + "[device.port]\naddress = '192.0.2.1'",
		`f.toml: device "vb0": port: is a single table but must be a list of tables; start each port with [[device.port]], in double brackets`},
	{"list of logs", "[[log]]", `f.toml: log: is a list of tables but must be a table; write it like [log]`},
	{"list of names", "device = ['vb0']", `f.toml: device: holds the text "vb0" but must be a list of tables; write it like [[device]]`},
	{"port number", device + "port = 4791", `f.toml: device "vb0": port: is a number but must be a list of tables; write it like [[device.port]]`},
	{"thousands with a comma", device + port + "mtu = '1,024'",
		`f.toml: device "vb0" port 1: mtu: is the text "1,024" but must be a whole number; write it like mtu = 1024`},
	{"decimal number", "version = 1.0", `f.toml: version: is a decimal number but must be a whole number; write it like version = 1`},
	{"boolean", "log.level = true", `f.toml: log: level: is true but must be text in quotes; write it like level = "info"`},
	{"date", named("2024-01-02"), `f.toml: device 1: name: is a date or a time but must be text in quotes; write it like name = "vb0"`},
	{"list of options", device + "options = ['udp']" + port,
		`f.toml: device "vb0": options: is a list but must be a table; write it like options = { wire = "udp" }`},
	{"date in options", device + "options = { runs = [{ on = 2024-01-02 }] }" + port,
		`f.toml: device "vb0": options: holds a date or a time; use only text, numbers, booleans, lists and tables`},
	{"empty text", device + "driver = ''" + port, `f.toml: device "vb0": driver: is empty; write it like driver = "roce"`},

	{"no name", "[[device]]" + port, `f.toml: device 1: name: is missing; add one, such as name = "vb0"`},
	{"name with a slash", named("'a/b'"),
		`f.toml: device 1: name: "a/b" is not a valid name; use 1 to 63 letters, digits, '_', '-' and '.', starting with a letter`},
	{"reserved name", named("'client'"),
		`f.toml: device "client": name: "client" is reserved for paths such as driver/roce and client/1; choose another name`},
	{"driver name", device + "driver = './mine'" + port,
		`f.toml: device "vb0": driver: "./mine" is not a valid name; use "roce", another built-in driver, or the NAME of a [driver.NAME] table`},
	{"GUID as a number", device + "guid = 0x0002c90300000001" + port,
		`f.toml: device "vb0": guid: is a number but must be text in quotes; write it like guid = "0002:c903:0000:0001"`},
	{"short GUID", device + "guid = '0002:c903'" + port,
		`f.toml: device "vb0": guid: "0002:c903" is not a GUID; write 16 hex digits, as in "0002:c903:0000:0001"`},
	{"zero GUID", device + "guid = '0x0'" + port,
		`f.toml: device "vb0": guid: is zero; choose another, or remove the key to have one derived`},

	{"no port", device, `f.toml: device "vb0": port: is missing; add a [[device.port]] with an address`},
	{"no address", device + "[[device.port]]",
		`f.toml: device "vb0" port 1: address: is missing; add one, such as address = "192.0.2.1"`},
	{"host name", at("'localhost'"),
		`f.toml: device "vb0" port 1: address: "localhost" is not an IP address; write one such as "192.0.2.1" or "2001:db8::1"`},
	{"prefix", at("'192.0.2.1/24'"),
		`f.toml: device "vb0" port 1: address: "192.0.2.1/24" is not an IP address; write "192.0.2.1", without the prefix length`},
	{"address and port", at("'192.0.2.1:4791'"),
		`f.toml: device "vb0" port 1: address: "192.0.2.1:4791" is not an IP address; write "192.0.2.1", without the port number`},
	{"unspecified", at("'::ffff:0.0.0.0'"),
		`f.toml: device "vb0" port 1: address: 0.0.0.0 is the unspecified address; use the unicast address that peers will reach this port at`},
	{"multicast", at("'ff02::1'"),
		`f.toml: device "vb0" port 1: address: ff02::1 is a multicast address; use the unicast address that peers will reach this port at`},
	{"broadcast", at("'255.255.255.255'"),
		`f.toml: device "vb0" port 1: address: 255.255.255.255 is the broadcast address; use the unicast address that peers will reach this port at`},
	{"zone", at("'fe80::1%eth0'"),
		`f.toml: device "vb0" port 1: address: "fe80::1%eth0" has a zone, which a GID cannot hold; write "fe80::1"`},
	{"address twice", at("'::ffff:192.0.2.1'") + port,
		`f.toml: device "vb0" port 2: address: 192.0.2.1 is also the address of device "vb0" port 1; give each port its own`},
	{"Ethernet MTU", device + port + "mtu = 1500",
		`f.toml: device "vb0" port 1: mtu: 1500 is not an RDMA MTU; use 256, 512, 1024, 2048 or 4096 (a 1500-byte link fits 1024)`},

	{"driver without a name", "[driver]\npath = 'mine'",
		`f.toml: driver: path: is the text "mine" but must be a table; start each driver with [driver.NAME], and put its keys under that`},
	{"driver with a bad name", "[driver.'a b']\npath = 'mine'",
		`f.toml: driver "a b": is not a valid name; use 1 to 63 letters, digits, '_', '-' and '.', starting with a letter`},
	{"no path", "[driver.mine]", `f.toml: driver "mine": path: is missing; add the driver's executable, such as path = "bin/mine"`},
	{"tilde", "[driver.mine]\npath = '~/mine'",
		`f.toml: driver "mine": path: "~/mine" starts with ~, which only a shell expands; write the whole path`},
	{"one string of arguments", driver + "args = '-v'",
		`f.toml: driver "mine": args: is the text "-v" but must be a list of text; write it like args = ["--verbose"]`},
	{"number as an argument", driver + "args = ['-n', 4]",
		`f.toml: driver "mine": args: holds a number but must be a list of text; write it like args = ["--verbose"]`},
	{"digest not in hex", driver + "sha256 = '...'",
		`f.toml: driver "mine": sha256: "..." is not a SHA-256 digest; give the 64 hex digits that sha256sum prints`},
	{"short digest", driver + "sha256 = 'abcd'",
		`f.toml: driver "mine": sha256: has 4 hex digits; give the 64 hex digits that sha256sum prints`},

	{"syntax", "\nversion: 1", `f.toml:2: expected '.' or '=', but got ':' instead; correct the TOML syntax`},
	{"unquoted address", at("192.0.2.1"),
		`f.toml:4: device.port.address: Invalid float value: "192.0.2.1"; write the value between straight double quotes`},
	{"curly quotes", named("“vb0”"),
		`f.toml:2: device.name: expected value but found '“' instead; write the value between straight double quotes`},
	{"key twice", device + "name = 'vb1'",
		`f.toml:3: device.name: Key 'device.name' has already been defined; ` +
			`set each key once, and start every device with [[device]] and every port with [[device.port]]`},
	{"no-break space", "version =\u00a01",
		`f.toml:1: version: expected value but found '\u00a0' instead; ` +
			`replace the no-break space, which comes with text copied from a web page, by a plain one`},
	{"lone CR", "# a\rversion = 1",
		`f.toml:1: TOML files cannot contain control characters: '0x0d'; end each line with LF or CR LF, not with CR alone`},
	{"UTF-16 with no mark", "#\x00\n\x00",
		`f.toml:1: files cannot contain NULL bytes; probably using UTF-16; TOML files must be UTF-8; save the file as UTF-8`},
}

func TestEachMistakeGivesOneMessage(t *testing.T) {
	for _, tt := range mistakes {
		t.Run(tt.name, func(t *testing.T) {
			c, err := conf.Parse("f.toml", []byte(tt.text))
			assertRefused(t, c, err, tt.want)
		})
	}
}

func TestMistakesAreReportedTogether(t *testing.T) {
	c, err := conf.Parse("f.toml", []byte(`
[[device]]
name = "a"
guid = "0x1"
port = [{ address = "192.0.2.1", mtu = "big" }]

[[device]]
name = "b"
guid = "0000:0000:0000:0001"
drvier = "roce"
port = [{ address = "192.0.2.1" }]

[[device]]
name = "a"
port = [{ address = "192.0.2.3", mtu = -1 }]
`))
	assertRefused(t, c, err,
		`f.toml: device "a" port 1: mtu: is the text "big" but must be a whole number; write it like mtu = 1024`,
		`f.toml: device "b": drvier: unknown key; did you mean "driver"?`,
		`f.toml: device "b" port 1: address: 192.0.2.1 is also the address of device "a" port 1; give each port its own`,
		`f.toml: device "b": guid: 0000:0000:0000:0001 is also the GUID of device "a"; give each device its own`,
		`f.toml: device 3: name: "a" is also the name of device 1; give each device its own`,
		`f.toml: device 3 port 1: mtu: -1 is not an RDMA MTU; use 256, 512, 1024, 2048 or 4096 (a 1500-byte link fits 1024)`,
	)
}

func TestPastedDeviceIsNotBlamedForItsDerivedGUID(t *testing.T) {
	c, err := conf.Parse("f.toml", []byte(device+port+device+port))
	assertRefused(t, c, err,
		`f.toml: device 2: name: "vb0" is also the name of device 1; give each device its own`,
		`f.toml: device 2 port 1: address: 192.0.2.1 is also the address of device "vb0" port 1; give each port its own`,
	)
}

func TestErrorHasItsParts(t *testing.T) {
	_, err := conf.Parse("f.toml", []byte(device+port+"MUT = 1024"))
	got, ok := errors.AsType[*conf.Error](err)
	if !ok {
		t.Fatalf("%v is not a *conf.Error", err)
	}
	assertEqual(t, *got, conf.Error{
		Source: "f.toml", Key: `device "vb0" port 1: MUT`, Problem: "unknown key", Remedy: `did you mean "mtu"?`,
	})
}
