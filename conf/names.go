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

// respell returns a rule that names devices as their own tables do.
func respell(rule fault.Rule, devices []Device) fault.Rule {
	ownSpelling := func(name string) string {
		for _, d := range devices {
			if strings.EqualFold(d.Name, name) && validName(name) {
				return d.Name
			}
		}
		if reserved(name) {
			return foldName(name)
		}
		return name
	}
	rule.Device = ownSpelling(rule.Device)
	first, _, _ := strings.Cut(rule.Target, "/")
	rule.Target = ownSpelling(first) + strings.ToLower(rule.Target[len(first):])
	return rule
}

// reserved reports whether a name starts the paths of actors other than devices.
func reserved(name string) bool {
	name = foldName(name)
	return name == "driver" || name == "client" || name == "stack"
}
