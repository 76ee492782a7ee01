package abi

import (
	"encoding/binary"
	"fmt"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/core/must"
)

const preamble = `#include <stddef.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>
#include <rdma/rdma_user_rxe.h>
#define CORE(name) sizeof(struct ib_uverbs_##name##_resp)
#define WITH_RXE(name) (CORE(name) + sizeof(struct rxe_##name##_resp))
`

func under(path, fields string) string { return strings.ReplaceAll(fields, "@", path) }

// claims is a C program that compiles only if the headers agree with Go.
type claims struct {
	strings.Builder
	t          *testing.T
	structures int
}

func (c *claims) hold(what, expression string, value int) {
	fmt.Fprintf(c, "_Static_assert((%s) == %d, \"%s is %[2]d in Go\");\n", expression, value, what)
}

// holdLayout claims the size of a structure and the place of every named
// field. A command's response pointer, if it has one inside, is at pointerAt.
func (c *claims) holdLayout(l layout, pointerAt int, hasPointer bool) (wrapper string) {
	c.structures++
	wrapper = fmt.Sprint("struct s", c.structures)
	fmt.Fprintf(c, "%s { %s };\n", wrapper, l.c)
	members := map[string]string{}
	for pair := range strings.FieldsSeq(l.fields) {
		path, member, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(member, ".") {
			member = ".k." + member
		}
		members[path] = member[1:]
	}

	root := reflect.TypeOf(l.value).Elem()
	var walk func(kind reflect.Type, prefix string, offset int)
	walk = func(kind reflect.Type, prefix string, offset int) {
		for field := range kind.Fields() {
			path, size := prefix+field.Name, binary.Size(reflect.New(field.Type).Interface())
			switch member, listed := members[path]; {
			case listed:
				delete(members, path)
				place := offset
				if hasPointer && offset >= pointerAt {
					place += pointerLen
				}
				c.hold("offset of "+root.Name()+"."+path, fmt.Sprintf("offsetof(%s, %s)", wrapper, member), place)
				c.hold("size of "+root.Name()+"."+path, fmt.Sprintf("sizeof(((%s *)0)->%s)", wrapper, member), size)
			case field.Name == "_":
			case field.Type.Kind() == reflect.Struct:
				walk(field.Type, path+".", offset)
			default:
				c.t.Errorf("%s.%s is not tied to a member in C", root.Name(), path)
			}
			offset += size
		}
	}
	walk(root, "", 0)
	if len(members) > 0 {
		c.t.Errorf("%s has no fields for %v", root.Name(), members)
	}

	size, end := binary.Size(l.value), "sizeof("+wrapper+")"
	if hasPointer {
		size += pointerLen
		member := "k.response"
		if l.value.(Command).form().providersPointer {
			member = "rxe.mmap_info_addr"
		}
		c.hold("response pointer of "+root.Name(), "offsetof("+wrapper+", "+member+")", pointerAt)
	}
	if _, partial := l.value.(*DeviceExResponse); partial {
		end = "offsetof(" + wrapper + ", k.rss_caps)" // The first extension that is left out.
	}
	c.hold("size of "+root.Name(), end, size)
	return wrapper
}

func TestStructuresMatchTheKernelHeaders(t *testing.T) {
	// These headers have neither AdviseMR nor WriteEvent. The compatibility tests try both with rdma-core 65.
	must.Equal(t, "commands listed", []int{len(verbLayouts) + 1, len(cmLayouts) + 1}, []int{len(verbs), len(cmCommands)})
	c := &claims{t: t}
	c.WriteString(preamble)
	for _, l := range slices.Concat(verbLayouts, cmLayouts) {
		command := l.value.(Command)
		f := command.form()
		wrapper := c.holdLayout(l.layout, f.pointerAt, f.responseLen > 0 && f.code&extended == 0)
		c.hold("number of "+Name(command), l.code, int(f.code))
		c.hold("least response of "+Name(command), l.response, f.responseLen)
		if f.optionalLen > 0 {
			c.hold("optional part of "+Name(command), fmt.Sprintf("sizeof(%s) - offsetof(%[1]s, k.ece)", wrapper), f.optionalLen)
		}
	}
	for _, l := range otherLayouts {
		c.holdLayout(l, 0, false)
	}
	for name, value := range map[string]int{
		"IB_USER_VERBS_ABI_VERSION": VerbsVersion, "RDMA_USER_CM_ABI_VERSION": CMVersion,
		"RDMA_OPTION_ID_TOS": int(OptionTOS), "RDMA_OPTION_ID_REUSEADDR": int(OptionReuseAddr),
		"RDMA_OPTION_ID_AFONLY": int(OptionV6Only), "RDMA_OPTION_ID_ACK_TIMEOUT": int(OptionAckTimeout),
	} {
		c.hold(name, name, value)
	}

	cc := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-w", "-xc", "-")
	cc.Stdin = strings.NewReader(c.String())
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("cc, which needs linux-libc-dev: %v\n%s", err, out)
	}
}
