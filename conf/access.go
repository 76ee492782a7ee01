package conf

import (
	"fmt"
	"regexp"
	"unicode/utf8"
)

// Access says who besides its own user may use a stack.
type Access struct {
	// Group is the name or the number of a group whose members may use the
	// devices and watch the stack, but not break or reload it. Whether there is
	// such a group is known only when the stack starts.
	Group string
}

var accessSection = &section{"under [access]", []field{
	{"group", `group = "rdma"`},
}}

func decodeAccess(top table, c *Config) {
	values, ok := top.table("access")
	if !ok {
		return
	}
	t := openTable(top.report, accessSection, "access", values)
	if number, isNumber := lookUp(values, "group").(int64); isNumber {
		c.Access.Group = fmt.Sprint(number)
	} else {
		c.Access.Group, _ = t.text("group")
	}
}

var groupName = regexp.MustCompile(`^([^-:,\s\pC][^:,\pC]*)?$`)

// The length is not in the pattern, which would then take 10 ms of every start to compile.
const maxGroupName = 255

func (r resolver) access(a Access) Access {
	if !groupName.MatchString(a.Group) || utf8.RuneCountInString(a.Group) > maxGroupName {
		r.add(place("access").key("group"), fmt.Sprintf("%.80q is not a group", a.Group), `write one group's name or number, such as "rdma"`)
	}
	return a
}
