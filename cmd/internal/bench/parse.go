package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// parser finds a figure in a program's output, and converts it to its row's unit.
type parser func(output string) (float64, error)

// scale says what one of each of a program's units is in a row's unit.
type scale map[string]float64

const mebibyteInGB = (1 << 20) / 1e9

var (
	// perftest's MB is 2^20 bytes, as its later releases spell out.
	perftestBandwidth = perftestColumn("BW average", scale{"MB/sec": mebibyteInGB, "MiB/sec": mebibyteInGB, "Gb/sec": 1.0 / 8})
	perftestLatency   = perftestColumn("t_avg", scale{"usec": 1})

	qperfBandwidth = qperfLine("bw", scale{"bytes/sec": 1e-9, "KB/sec": 1e-6, "MB/sec": 1e-3, "GB/sec": 1})
	qperfLatency   = qperfLine("latency", scale{"ns": 1e-3, "us": 1, "ms": 1e3, "sec": 1e6})
)

func (s scale) convert(number, unit string) (float64, error) {
	factor, known := s[unit]
	if !known {
		return 0, fmt.Errorf("unknown unit %q", unit)
	}
	// qperf groups digits.
	value, err := strconv.ParseFloat(strings.ReplaceAll(number, ",", ""), 64)
	return value * factor, err
}

var (
	perftestTable = regexp.MustCompile(`(?m)^\s*#bytes\s+#iterations(.*)\n(?:[^\d\s].*\n)*\s*\d+\s+\d+\s(.*)`)
	// A heading may have spaces in it, and ends with its unit.
	perftestHeading = regexp.MustCompile(`\s*([^\[]+)\[([^\]]+)\]`)
)

func perftestColumn(name string, units scale) parser {
	return func(output string) (float64, error) {
		if table := perftestTable.FindStringSubmatch(output); table != nil {
			cells := strings.Fields(table[2])
			for i, heading := range perftestHeading.FindAllStringSubmatch(table[1], len(cells)) {
				if heading[1] == name {
					return units.convert(cells[i], heading[2])
				}
			}
		}
		return 0, fmt.Errorf("no figure for %q in:\n%s", name, output)
	}
}

func qperfLine(name string, units scale) parser {
	line := regexp.MustCompile(`(?m)^\s*` + name + `\s*=\s*(\S+) (\S+)`)
	return func(output string) (float64, error) {
		match := line.FindStringSubmatch(output)
		if match == nil {
			return 0, fmt.Errorf("no figure for %q in:\n%s", name, output)
		}
		return units.convert(match[1], match[2])
	}
}
