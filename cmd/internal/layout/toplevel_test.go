package layout

import (
	"slices"
	"strings"
	"testing"
)

var topLevel = []string{
	"actors/", "cmd/", "conf/", "core/", "docs/", "drivers/", "plugins/",
	"Makefile", "README.md", "go.mod", "go.sum",
	"bin/", // Built, and ignored by git.
}

func topLevelIsFixed(t *tree) (violations []string) {
	for _, entry := range t.topLevel {
		name := entry.Name()
		if entry.IsDir() {
			name += "/"
		}
		if !strings.HasPrefix(name, ".") && !slices.Contains(topLevel, name) {
			violations = append(violations, name+": not allowed at the top level; move it into one of the directories there")
		}
	}
	return violations
}

func TestTopLevelIsFixed(t *testing.T) {
	assertViolations(t, topLevelIsFixed, sources{
		".github/workflows/ci.yml": "", ".gitignore": "", "README.md": "", "bin/verbena": "", "docs/notes.md": "",
	})
	assertViolations(t, topLevelIsFixed, sources{"NOTES.md": "", "docs": "", "internal/a.go": "package p"},
		"NOTES.md: not allowed at the top level; move it into one of the directories there",
		"docs: not allowed at the top level; move it into one of the directories there",
		"internal/: not allowed at the top level; move it into one of the directories there",
	)
}
