package main

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func anchors(page string) (all []string) {
	for _, heading := range matches(`(?m)^#+ (.*)`, page) {
		all = append(all, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return all
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, name := range files(t, ".md") {
		prose := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`").ReplaceAllString(read(t, name), "")
		for _, link := range matches(`\]\(([^):]+)\)`, prose) {
			target, anchor, _ := strings.Cut(link, "#")
			if target == "" {
				target = path.Base(name)
			}
			target = path.Join(path.Dir(name), target)
			if _, err := fs.Stat(repository, target); err != nil || anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s links to %s, which does not exist", name, link)
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	pages := slices.DeleteFunc(files(t, ".md"), func(name string) bool { return !strings.HasPrefix(name, "docs/") })
	assertSameSet(t, "the README's table", matches(`\((docs/[^)#]*)`, part(read(t, "README.md"), "Manual")), pages)
}
