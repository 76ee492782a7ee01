package conf

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// listedKeys returns, by the table header that heads their part of the page, the
// keys in the first column of its first table. The top level has no header.
func listedKeys(page string) map[string][]string {
	listed := map[string][]string{}
	for i, part := range strings.Split(page, "\n## ") {
		header := regexp.MustCompile("^`(\\[.*\\])`\n").FindStringSubmatch(part)
		if i == 0 {
			header = []string{"", ""}
		} else if header == nil {
			continue
		}
		table := regexp.MustCompile(`(?m)(^\|.*\n)+`).FindString(part)
		for _, cell := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(table, -1) {
			for _, key := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(cell, -1) {
				listed[header[1]] = append(listed[header[1]], key[1])
			}
		}
	}
	return listed
}

func TestTheManualListsEveryKey(t *testing.T) {
	page, err := os.ReadFile("../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	listed := listedKeys(string(page))
	headers := regexp.MustCompile(`\[.*\]`)
	for _, s := range sections {
		var keys []string
		for _, f := range s.fields {
			if !strings.HasPrefix(f.example, "[") {
				keys = append(keys, f.name)
			} else if !slices.ContainsFunc(sections, func(other *section) bool { return headers.FindString(other.home) == f.example }) {
				t.Errorf("%s is not among the sections", f.example)
			}
		}
		header := headers.FindString(s.home)
		if !slices.Equal(slices.Sorted(slices.Values(keys)), slices.Sorted(slices.Values(listed[header]))) {
			t.Errorf("under the heading %q docs/configuration.md lists %v, but the keys are %v", header, listed[header], keys)
		}
		delete(listed, header)
	}
	for header := range listed {
		t.Errorf("docs/configuration.md describes %s, and there is no such table", header)
	}
}
