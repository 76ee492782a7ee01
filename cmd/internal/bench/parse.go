package main

import (
	"errors"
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
	perftestMegabytes = perftestColumn("BW average", scale{"MB/sec": 1e3 * mebibyteInGB, "MiB/sec": 1e3 * mebibyteInGB})
	perftestRate      = perftestColumn("MsgRate", scale{"Mpps": 1})
	perftestLatency   = perftestColumn("t_avg", scale{"usec": 1})
	perftestTail      = perftestColumn("99% percentile", scale{"usec": 1})

	// These are the overall figures. UCX's MB is 2^20 bytes too.
	ucxBandwidth = ucxColumn(5, mebibyteInGB)
	ucxRate      = ucxColumn(7, 1e-6)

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

var ucxFinal = regexp.MustCompile(`(?m)^(?: +[\d.]+){8}\s*$`)

func ucxColumn(index int, factor float64) parser {
	return func(output string) (float64, error) {
		cells := strings.Fields(ucxFinal.FindString(output))
		if len(cells) == 0 {
			return 0, fmt.Errorf("no figures in:\n%s", output)
		}
		value, err := strconv.ParseFloat(cells[index], 64)
		return value * factor, err
	}
}

var cmtimeStep = regexp.MustCompile(`(?m)^[a-z ]+: +([\d.]+) `)

// cmtimeTotal adds up the steps. cmtime succeeds even if every connection is
// refused, and only says so.
func cmtimeTotal(output string) (total float64, err error) {
	steps := cmtimeStep.FindAllStringSubmatch(output, -1)
	if len(steps) == 0 || strings.Contains(output, "event:") {
		return 0, fmt.Errorf("the connections were not made:\n%s", output)
	}
	for _, step := range steps {
		took, stepErr := strconv.ParseFloat(step[1], 64)
		total, err = total+took, errors.Join(err, stepErr)
	}
	return total, err
}
