package main

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The tests of this package hold the manual to the code.

var repository = os.DirFS("../..")

func read(t *testing.T, name string) string {
	t.Helper()
	content, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// files returns the project's files whose names end so.
func files(t *testing.T, suffix string) (names []string) {
	t.Helper()
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (name == "bin" || entry.Name() == "testdata" || name != "." && name[0] == '.'):
			return fs.SkipDir
		case strings.HasSuffix(name, suffix):
			names = append(names, name)
		}
		return nil
	})
	if err != nil || len(names) == 0 {
		t.Fatalf("no %s files: %v", suffix, err)
	}
	return names
}

// matches returns the first group of each match of pattern.
func matches(pattern, text string) (groups []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

// firstColumn returns the words in backquotes that head the rows of tables.
func firstColumn(text string) []string {
	return matches("`(.*?)`", strings.Join(matches(`(?m)^\|([^|]*)`, text), ""))
}

// part returns what is under a heading, up to the next of the second level.
func part(page, heading string) string {
	_, rest, _ := strings.Cut(page, "# "+heading+"\n")
	rest, _, _ = strings.Cut(rest, "\n## ")
	return rest
}

func assertSameSet(t *testing.T, what string, listed, actual []string) {
	t.Helper()
	for _, name := range actual {
		if !slices.Contains(listed, name) {
			t.Errorf("%s lacks %s", what, name)
		}
	}
	for _, name := range listed {
		if !slices.Contains(actual, name) {
			t.Errorf("%s has %s, which does not exist", what, name)
		}
	}
}

func TestTheManualListsEveryCheckOfTheDoctor(t *testing.T) {
	var names []string
	for _, c := range new(examination).checks() {
		names = append(names, c.name)
	}
	assertSameSet(t, "docs/watching.md", firstColumn(part(read(t, "docs/watching.md"), "doctor")), names)
}
