package human

import "strconv"

// Count returns a number and a noun whose plural takes an s, as in "1 fault" and "2 faults".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
