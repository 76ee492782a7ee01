package main

import (
	"context"
	"slices"
)

// unit is what a row's figures count.
type unit string

const (
	gigabytesPerSecond unit = "GB/s" // Of 10^9 bytes.
	megabytesPerSecond unit = "MB/s"
	millionsPerSecond  unit = "M/s"
	runsPerSecond      unit = "runs/s"
	microseconds       unit = "us"
	milliseconds       unit = "ms"
	seconds            unit = "s"
	kibibytes          unit = "KiB"
	megabytes          unit = "MB" // Of 10^6 bytes.
	percentOfCPU       unit = "% CPU"
)

// measurement takes one figure, on the row's setup if it has one.
type measurement func(context.Context, *machine, *setup) (float64, error)

// row is one line of the report.
type row struct {
	name    string
	unit    unit
	setup   *setup
	measure measurement
	// baseline, if any, is a row in the same unit that this one is divided by.
	baseline *row
	goal     goal
	// slow rows take minutes, and are measured in one round of slowRounds.
	slow bool
}

const slowRounds = 4

// beside returns a row that is compared with this one.
func (r *row) beside(name string, s *setup, measure measurement, g goal) *row {
	return &row{name: name, unit: r.unit, setup: s, measure: measure, baseline: r, goal: g}
}

var rows = slices.Concat(bandwidthRows(), latencyRows(), ucxRows(), pinRows(), floorRows(), sanitizerRows(), controlRows(), scaleRows(), crowdRows(), stackRows(), exploreRows(), tidRows())

func bandwidthRows() []*row {
	bandwidth := func(command string) measurement { return perftest(command+" -x 1 -N -s 65536", perftestBandwidth) }
	tcp := &row{name: "qperf tcp_bw, 64 KiB", unit: gigabytesPerSecond, measure: qperf("tcp_bw", "64K", qperfBandwidth)}
	udp := tcp.beside("ib_write_bw, udp wire", udpWire, bandwidth("ib_write_bw -m 4096 -n 20000"), goal{atLeast: 0.8})
	return []*row{
		tcp,
		tcp.beside("ib_write_bw, 64 KiB", localWire, bandwidth("ib_write_bw -n 60000"), goal{atLeast: 2}),
		tcp.beside("ib_read_bw, 64 KiB", localWire, bandwidth("ib_read_bw -n 60000"), goal{atLeast: 2}),
		tcp.beside("ib_send_bw, 64 KiB", localWire, bandwidth("ib_send_bw -n 60000"), goal{atLeast: 2}),
		tcp.beside("ib_write_bw, three terminals", localWire, apart(bandwidth("ib_write_bw -n 60000")), goal{}),
		udp,
		udp.beside("ib_write_bw, udp wire, 1% loss", lossyWire, bandwidth("ib_write_bw -m 4096 -n 10000"), goal{atLeast: 0.5}),
	}
}

func latencyRows() []*row {
	const send, write = "ib_send_lat -x 1 -s 8 -n 100000", "ib_write_lat -x 1 -s 8 -n 50000"
	tcp := &row{name: "qperf tcp_lat, 8 B", unit: microseconds, measure: qperf("tcp_lat", "8", qperfLatency)}
	return []*row{
		tcp,
		tcp.beside("ib_send_lat, 8 B", localWire, perftest(send, perftestLatency), goal{atMost: 0.4}),
		tcp.beside("ib_send_lat, three terminals", localWire, apart(perftest(send, perftestLatency)), goal{}),
		tcp.beside("ib_write_lat, 8 B", localWire, perftest(write, perftestLatency), goal{atMost: 1.5}),
		{name: "ib_write_lat, 99th percentile", unit: microseconds, setup: localWire, measure: perftest(write, perftestTail), goal: goal{atMost: 1000}},
	}
}

func sanitizerRows() []*row {
	large, small := perftest("ib_write_bw -x 1 -N -s 65536 -n 40000", perftestBandwidth), perftest("ib_write_bw -x 1 -N -s 8 -n 800000", perftestRate)
	bandwidth := &row{name: "ib_write_bw, 64 KiB, not sanitized", unit: gigabytesPerSecond, setup: localWire, measure: large}
	rate := &row{name: "ib_write_bw, 8 B, not sanitized", unit: millionsPerSecond, setup: localWire, measure: small}
	third := goal{atLeast: 1.0 / 3}
	return []*row{
		bandwidth, bandwidth.beside("ib_write_bw, 64 KiB, --sanitize", sanitized, large, third),
		rate, rate.beside("ib_write_bw, 8 B, --sanitize", sanitized, small, third),
	}
}

func ucxRows() []*row {
	tcp := &row{name: "ucx_perftest tag_bw, 8 B, TCP", unit: millionsPerSecond, measure: ucx("tcp", "-s 8 -n 150000", ucxRate)}
	shared := &row{name: "ucx_perftest tag_bw, 64 KiB, posix,cma", unit: gigabytesPerSecond, measure: ucx("posix,cma", "-s 65536 -n 60000", ucxBandwidth)}
	return []*row{
		tcp,
		tcp.beside("ib_write_bw, 8 B", localWire, perftest("ib_write_bw -x 1 -N -s 8 -n 800000", perftestRate), goal{atLeast: 5}),
		shared,
		shared.beside("Go WRITE, mapped, 64 KiB", localWire, mappedWrites, goal{atLeast: 2}),
	}
}
