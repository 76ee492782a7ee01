package ib

import "strconv"

// name looks v up in a table that may have gaps, so that a value from a
// hostile peer still prints.
func name[T ~uint8 | ~uint32](names []string, v T) string {
	if uint64(v) < uint64(len(names)) && names[v] != "" {
		return names[v]
	}
	return "UNKNOWN(" + strconv.FormatUint(uint64(v), 10) + ")"
}
