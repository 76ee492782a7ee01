package main

import (
	"math"
	"strings"
	"testing"
)

const (
	bandwidthHeader = " #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]\n"
	bandwidthOutput = " Mtu             : 4096[B]\n-----\n" + bandwidthHeader +
		" 65536      40000            0.00               2048.00\t\t   0.032768\n-----\n"
	latencyOutput = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] \n" +
		" 8       50000          3.10           912.40       5.52     \t       6.25        \t7.11   \t\t14.90  \t\t88.01  \n"
	ucxOutput = "|     Test     | # iterations | 50.0%ile | average | overall |  average |  overall |  average  |  overall  |\n+---+\n" +
		"                      200000      5.932     5.923     5.957        1.29     1024.00      168823      167860\n"
	cmtimeOutput = "connecting\nstep              total ms     max ms     min us  us / conn\n" +
		"create id    :       22.50       1.26      47.00     112.41\nresolve route:       55.25      14.16     291.00     276.92\n"
)

func TestParsersConvertToTheRowsUnit(t *testing.T) {
	for name, test := range map[string]struct {
		parse  parser
		output string
		want   float64
	}{
		"perftest's MB is binary": {perftestBandwidth, bandwidthOutput, 2.147483648},
		"perftest's MiB":          {perftestBandwidth, strings.ReplaceAll(bandwidthOutput, "MB", "MiB"), 2.147483648},
		"perftest's bits":         {perftestBandwidth, strings.ReplaceAll(bandwidthOutput, "MB", "Gb"), 256},
		"a warning in the table": {
			perftestBandwidth, strings.Replace(bandwidthOutput, "[Mpps]\n", "[Mpps]\nConflicting CPU frequency values detected: 1 != 2\n", 1), 2.147483648,
		},
		"perftest's mean":       {perftestLatency, latencyOutput, 6.25},
		"perftest's tail":       {perftestTail, latencyOutput, 14.9},
		"perftest's rate":       {perftestRate, bandwidthOutput, 0.032768},
		"UCX's MB is binary":    {ucxBandwidth, ucxOutput, 1.073741824},
		"UCX's rate":            {ucxRate, ucxOutput, 0.16786},
		"cmtime's steps":        {cmtimeTotal, cmtimeOutput, 77.75},
		"qperf's GB is decimal": {qperfBandwidth, "tcp_bw:\n    bw  =  1.41234 GB/sec\n", 1.41234},
		"qperf's MB":            {qperfBandwidth, "tcp_bw:\n    bw  =  987.654 MB/sec\n", 0.987654},
		"qperf's grouping":      {qperfBandwidth, "tcp_bw:\n    bw  =  1,412,340 KB/sec\n", 1.41234},
		"qperf's microseconds":  {qperfLatency, "tcp_lat:\n    latency  =  17.0312 us\n", 17.0312},
		"qperf's nanoseconds":   {qperfLatency, "tcp_lat:\n    latency  =  17,031 ns\n", 17.031},
	} {
		if got, err := test.parse(test.output); err != nil || math.Abs(got-test.want) > 1e-9 {
			t.Errorf("%s: %v (error %v), want %v", name, got, err, test.want)
		}
	}
}

func TestParsersRefuseWhatTheyCannotRead(t *testing.T) {
	for name, test := range map[string]struct {
		parse  parser
		output string
	}{
		"nothing":             {perftestBandwidth, ""},
		"no figures":          {perftestBandwidth, bandwidthHeader + "-----\n"},
		"a short row":         {perftestBandwidth, bandwidthHeader + " 65536 40000 0.00\n"},
		"another table":       {perftestBandwidth, latencyOutput},
		"no UCX figures":      {ucxRate, bandwidthOutput},
		"refused connections": {cmtimeTotal, "event: RDMA_CM_EVENT_REJECTED, error: 8\n" + cmtimeOutput},
		"another test":        {qperfLatency, "tcp_bw:\n    bw  =  1.4 GB/sec\n"},
		"unknown unit":        {qperfBandwidth, "    bw  =  1.4 GiB/sec\n"},
		"not a number":        {qperfBandwidth, "    bw  =  fast GB/sec\n"},
	} {
		if got, err := test.parse(test.output); err == nil {
			t.Errorf("%s: read %v", name, got)
		}
	}
}
