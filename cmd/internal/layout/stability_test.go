package layout

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

// promised lists the packages whose API users may rely on.
var promised = []string{
	"core/fault", "core/ib", "core/packet", "conf", "plugins", "plugins/adapter", "plugins/conformance", "drivers/builtin",
	"actors/rdma", "actors/stack", "actors/stacktest",
}

func unpromisedPackagesSaySo(t *tree) (violations []string) {
	// A package of tests and a doc comment declares nothing to rely on.
	importable, warns := map[string]bool{}, map[string]bool{}
	for _, f := range t.files {
		if f.isTest() || f.syntax.Name.Name == "main" {
			continue
		}
		if len(f.syntax.Decls) > 0 {
			importable[f.dir()] = true
		}
		if doc := strings.Join(strings.Fields(f.syntax.Doc.Text()), " "); strings.Contains(doc, "may change") {
			warns[f.dir()] = true
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(importable)) {
		if !warns[dir] && !slices.Contains(promised, dir) && !slices.Contains(strings.Split(dir, "/"), "internal") {
			violations = append(violations, dir+`: not promised to users; say "may change" in its package doc, or move it under internal/`)
		}
	}
	return violations
}

func TestUnpromisedPackagesSaySo(t *testing.T) {
	const silent = "// Package p is useful.\npackage p\nconst C = 1"
	assertViolations(t, unpromisedPackagesSaySo, sources{
		"actors/internal/cm/a.go": silent,
		"cmd/e2e/a_test.go":       silent,
		"cmd/e2e/doc.go":          "// Package p holds tests.\npackage p",
		"cmd/verbena/main.go":     "package main\nfunc main() {}",
		"conf/a.go":               silent,
		"core/cm/a.go":            silent,
		"core/cm/doc.go":          "// Package p is useful. It may\n// change.\npackage p",
	})
	const remedy = `: not promised to users; say "may change" in its package doc, or move it under internal/`
	assertViolations(t, unpromisedPackagesSaySo, sources{
		"core/cm/a.go":        "package p\n// C may change.\nconst C = 1",
		"core/internals/a.go": silent,
		"core/qp/a.go":        silent,
		"core/qp/a_test.go":   "// Package p may change.\npackage p",
		"plugins/host/a.go":   silent,
	}, "core/cm"+remedy, "core/internals"+remedy, "core/qp"+remedy, "plugins/host"+remedy)
}
