// Package human reads keys, sizes and times in the ways that people write them,
// so that a file, a flag and a driver's option all accept the same.
//
// The package may change between releases.
package human

import (
	"slices"
	"strconv"
	"strings"
)

var separators = strings.NewReplacer("_", "", "-", "")

func fold(key string) string { return separators.Replace(strings.ToLower(key)) }

// Key returns the one of keys that written is, whatever its letter case and
// whether its words are joined by '_', '-' or nothing.
func Key(written string, keys []string) (key string, found bool) {
	if slices.Contains(keys, written) {
		return written, true
	}
	written = fold(written)
	for _, key := range keys {
		if fold(key) == written {
			return key, true
		}
	}
	return "", false
}

// Nearest returns the candidate that is fewest edits from word, whatever its
// letter case, and whether it is near enough to be what was meant.
func Nearest(word string, candidates []string) (best string, near bool) {
	word = strings.ToLower(word)
	fewest := len(word) + 1
	for i, candidate := range candidates {
		if edits := editDistance(word, strings.ToLower(candidate)); i == 0 || edits < fewest {
			best, fewest = candidate, edits
		}
	}
	// Half of the longer word allows for a swap in "mut" and a cut in "addr".
	return best, best != "" && fewest <= (max(len(word), len(best))+1)/2
}

// editDistance counts the insertions, deletions and replacements of one byte
// that turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// Advise returns the remedy for a key that is not one of keys: the nearest, if
// one is near, and then all of them after the words of intro.
func Advise(unknown, intro string, keys []string) string {
	all := intro + " " + strings.Join(keys, ", ")
	if meant, near := Nearest(unknown, keys); near {
		return "did you mean " + strconv.Quote(meant) + "? (" + all + ")"
	}
	return all
}
