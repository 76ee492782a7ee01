package conf

import (
	"fmt"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/human"
)

// field is a key that a section allows.
type field struct {
	name string
	// example shows the key in use, for a remedy.
	example string
}

// section is a kind of table.
type section struct {
	// home ends the sentence "move it ...", for a key of this section.
	home   string
	fields []field
}

var (
	topSection = &section{"to the top of the file", []field{
		{"version", "version = 1"},
		{"log", "[log]"},
		{"metrics", "[metrics]"},
		{"access", "[access]"},
		{"node", "[[node]]"},
		{"tls", "[tls]"},
		{"device", "[[device]]"},
		{"driver", "[driver.NAME]"},
		{"fault", "[[fault]]"},
		{"seed", "seed = 7"},
		{"time_scale", "time_scale = 0.01"},
		{"pin", "pin = true"},
	}}
	deviceSection = &section{"under [[device]], above its ports", []field{
		{"name", `name = "vb0"`},
		{"node", `node = "left"`},
		{"driver", `driver = "roce"`},
		{"guid", `guid = "0002:c903:0000:0001"`},
		{"options", `options = { wire = "udp" }`},
		{"port", "[[device.port]]"},
		{"peer", "[[device.peer]]"},
	}}
	portSection = &section{"under [[device.port]]", []field{
		{"address", `address = "192.0.2.1"`},
		{"mtu", "mtu = 1024"},
		{"lid", "lid = 1"},
	}}
	peerSection = &section{"under [[device.peer]]", []field{
		{"address", `address = "192.0.2.2"`},
		{"lid", "lid = 2"},
		{"gid", `gid = "fe80::2:c903:0:2"`},
	}}
	driverSection = &section{"under [driver.NAME]", []field{
		{"path", `path = "bin/mine"`},
		{"args", `args = ["--verbose"]`},
		{"sha256", `sha256 = "9f86d081..."`},
		{"on_crash", `on_crash = "fatal"`},
		{"watchdog", `watchdog = "4s"`},
	}}

	// A stray "driver" is more often a device's than the top level's, so the
	// top level comes after it.
	sections = []*section{deviceSection, portSection, peerSection, logSection, metricsSection, accessSection, driverSection, nodeSection, tlsSection, topSection, faultSection}
)

// example shows one of the section's keys in use.
func (s *section) example(name string) string {
	return s.fields[slices.Index(s.names(), name)].example
}

func (s *section) names() []string {
	names := make([]string, len(s.fields))
	for i, f := range s.fields {
		names[i] = f.name
	}
	return names
}

// advise returns the remedy for a key that s does not have, and the key of s
// that was probably meant, if there is one.
func (s *section) advise(unknown string) (remedy, meant string) {
	for _, other := range sections {
		if name, ok := human.Key(unknown, other.names()); ok {
			if example := other.example(name); strings.HasPrefix(example, "[") {
				return "write " + example, ""
			}
			return "move it " + other.home, ""
		}
	}
	names := s.names()
	if meant, ok := human.Nearest(unknown, names); ok {
		return fmt.Sprintf("did you mean %q?", meant), meant
	}
	remedy = "remove it, or use one of: " + strings.Join(names, ", ")
	if s == deviceSection {
		remedy += " (a driver's own keys go in options)"
	}
	return remedy, ""
}
