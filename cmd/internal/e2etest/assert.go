package e2etest

import (
	"regexp"
	"strings"
	"testing"
)

// AssertMatches checks that each pattern is found in a command's output.
func AssertMatches(t testing.TB, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			t.Errorf("no match for %q in:\n%s", pattern, output)
		}
	}
}

// AssertContains is AssertMatches for plain text.
func AssertContains(t testing.TB, output string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(output, part) {
			t.Errorf("no %q in:\n%s", part, output)
		}
	}
}
