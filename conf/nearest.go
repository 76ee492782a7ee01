package conf

import "strings"

// nearest returns the candidate that is fewest edits from word, whatever its
// letter case, and whether it is near enough to be what was meant.
func nearest(word string, candidates []string) (best string, near bool) {
	word = strings.ToLower(word)
	fewest := 0
	for i, candidate := range candidates {
		if edits := editDistance(word, candidate); i == 0 || edits < fewest {
			best, fewest = candidate, edits
		}
	}
	// Half of the longer word allows for a swap in "mut" and a cut in "addr".
	return best, fewest <= (max(len(word), len(best))+1)/2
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
