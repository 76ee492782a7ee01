package main

import "context"

// unit is what a row's figures count.
type unit string

const (
	gigabytesPerSecond unit = "GB/s" // Of 10^9 bytes.
	microseconds       unit = "us"
	milliseconds       unit = "ms"
	percentOfCPU       unit = "% CPU"
)

// measurement takes one figure.
type measurement func(context.Context, *machine) (float64, error)

// row is one line of the report.
type row struct {
	name    string
	unit    unit
	measure measurement
	// baseline, if any, is a row in the same unit that this one is divided by.
	baseline *row
}

var (
	tcpBandwidth = &row{"qperf tcp_bw, 64 KiB", gigabytesPerSecond, qperf("tcp_bw", "64K", qperfBandwidth), nil}
	tcpLatency   = &row{"qperf tcp_lat, 8 B", microseconds, qperf("tcp_lat", "8", qperfLatency), nil}
)

// Both programs give latency as the mean of half a round trip.
var rows = append([]*row{
	tcpBandwidth,
	{"ib_write_bw, 64 KiB", gigabytesPerSecond, perftest("ib_write_bw -N -s 65536 -n 40000", perftestBandwidth), tcpBandwidth},
	{"ib_read_bw, 64 KiB", gigabytesPerSecond, perftest("ib_read_bw -N -s 65536 -n 40000", perftestBandwidth), tcpBandwidth},
	{"ib_send_bw, 64 KiB", gigabytesPerSecond, perftest("ib_send_bw -N -s 65536 -n 40000", perftestBandwidth), tcpBandwidth},
	{"ib_write_bw, three terminals", gigabytesPerSecond, perftestApart("ib_write_bw -N -s 65536 -n 40000", perftestBandwidth), tcpBandwidth},
	tcpLatency,
	{"ib_send_lat, 8 B", microseconds, perftest("ib_send_lat -s 8 -n 50000", perftestLatency), tcpLatency},
	{"ib_send_lat, three terminals", microseconds, perftestApart("ib_send_lat -s 8 -n 50000", perftestLatency), tcpLatency},
	{"verbena run -- true", milliseconds, startAndStop, nil},
	{"idle stack and driver", percentOfCPU, idleCPU, nil},
}, append(deviceRows(), tidRows()...)...)
