package layout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// layers lists what each top-level directory may import besides itself.
var layers = map[string][]string{
	"core":    {},
	"conf":    {"core"},
	"plugins": {"core"},
	"drivers": {"core", "plugins"},
	"actors":  {"core", "conf", "plugins"},
	"cmd":     {"core", "conf", "plugins", "drivers", "actors"},
}

func importsGoDown(t *tree) (violations []string) {
	for _, f := range t.files {
		for spec, imported := range f.imports() {
			if target, ours := strings.CutPrefix(imported, module+"/"); ours && !mayImport(f, target) {
				violations = append(violations, f.violation(spec, "%s may not import %s", f.dir(), target))
			}
		}
	}
	return violations
}

func mayImport(f *file, target string) bool {
	layer, _, _ := strings.Cut(f.path, "/")
	switch {
	case layer == "drivers" && within(target, "plugins/host", "plugins/internal"):
		return false // A built-in driver gets no more than a third party's.
	case layer == "docs":
		return slices.Contains(promised, target) // An example is a user like any other.
	case within(f.path, "actors/stacktest") && target == "drivers/builtin":
		return true
	case f.isTest() && within(f.path, "actors", "plugins", "conf") && within(target, "drivers"):
		return true
	}
	return within(target, layer) || within(target, layers[layer]...)
}

func importing(target string) string { return fmt.Sprintf("package p\nimport _ %q", module+"/"+target) }

func TestImportsGoDown(t *testing.T) {
	assertViolations(t, importsGoDown, sources{
		"actors/stack/a.go":      importing("plugins/host"),
		"actors/stack/a_test.go": importing("drivers/roce"),
		"actors/stack/b.go":      importing("conf"),
		"actors/stacktest/a.go":  importing("drivers/builtin"),
		"cmd/verbena/a.go":       importing("actors/stack"),
		"conf/a.go":              importing("core/ib"),
		"conf/a_test.go":         importing("drivers/builtin"),
		"core/qp/a.go":           importing("core/packet"),
		"docs/example/a.go":      importing("plugins/adapter"),
		"drivers/roce/a.go":      importing("plugins/adapter"),
		"drivers/roce/b.go":      importing("plugins/hostname"),
		"plugins/host/a_test.go": importing("drivers/builtin"),
	})
	assertViolations(t, importsGoDown, sources{
		"actors/rdma/a.go":      importing("cmd/internal/cli"),
		"actors/stack/a.go":     importing("drivers/builtin"),
		"actors/stacktest/a.go": importing("drivers/roce"),
		"conf/a.go":             importing("plugins"),
		"core/qp/a.go":          importing("conf"),
		"core/qp/a_test.go":     importing("drivers/roce"),
		"docs/example/a.go":     importing("core/qp"),
		"drivers/roce/a.go":     importing("plugins/host"),
		"drivers/roce/b.go":     importing("plugins/internal/pb"),
		"drivers/roce/c.go":     importing("conf"),
		"plugins/a.go":          importing("drivers/roce"),
		"plugins/a_test.go":     importing("actors/stack"),
	},
		"actors/rdma/a.go:2: actors/rdma may not import cmd/internal/cli",
		"actors/stack/a.go:2: actors/stack may not import drivers/builtin",
		"actors/stacktest/a.go:2: actors/stacktest may not import drivers/roce",
		"conf/a.go:2: conf may not import plugins",
		"core/qp/a.go:2: core/qp may not import conf",
		"core/qp/a_test.go:2: core/qp may not import drivers/roce",
		"docs/example/a.go:2: docs/example may not import core/qp",
		"drivers/roce/a.go:2: drivers/roce may not import plugins/host",
		"drivers/roce/b.go:2: drivers/roce may not import plugins/internal/pb",
		"drivers/roce/c.go:2: drivers/roce may not import conf",
		"plugins/a.go:2: plugins may not import drivers/roce",
		"plugins/a_test.go:2: plugins may not import actors/stack",
	)
}
