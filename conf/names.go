package conf

import (
	"regexp"
	"strings"

	"github.com/verbena-rdma/verbena/core/fault"
)

const nameRemedy = "use 1 to 63 letters, digits, '_', '-' and '.', starting with a letter"

// A name becomes a sysfs directory, an element of an actor's path, part of a
// log line and a metric's label. None of those needs to escape these characters.
var validName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,62}$`).MatchString

// foldName makes equal the names that differ only in letter case. One that is
// not valid stays as it is, to be reported.
func foldName(name string) string {
	if !validName(name) {
		return name
	}
	return strings.ToLower(name)
}

// respell returns a rule that names nodes and devices as their own tables do.
func respell(rule fault.Rule, c *Config) fault.Rule {
	cutNode := func(path string) (node, rest string) {
		if first, rest, ok := strings.Cut(path, "/"); ok && nodeIndex(c.Nodes, first) >= 0 {
			return foldName(first), rest
		}
		return "", path
	}
	ownSpelling := func(node, name string) string {
		for _, d := range c.Devices {
			if strings.EqualFold(d.Name, name) && validName(name) && (node == "" || node == d.Node) {
				return d.Name
			}
		}
		if reserved(name) {
			return foldName(name)
		}
		return name
	}
	node, name := cutNode(rule.Name)
	rule.Name = joinSet("/", node, name)
	node, name = cutNode(rule.Device)
	rule.Device = joinSet("/", node, ownSpelling(node, name))
	node, target := cutNode(rule.Target)
	first, _, _ := strings.Cut(target, "/")
	rule.Target = joinSet("/", node, ownSpelling(node, first)+strings.ToLower(target[len(first):]))
	return rule
}

// reserved reports whether a name starts the paths of actors other than devices.
func reserved(name string) bool {
	name = foldName(name)
	return name == "driver" || name == "client" || name == "stack"
}
