package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
)

const (
	segmentBytes = 256 << 10
	// tidBytes is what each run moves.
	tidBytes = 4 << 30
	// tidShare is the least part of that which must have gone by TID RDMA. The
	// requests that were posted before negotiation go as plain RC.
	tidShare = 0.9
)

const hfi1Config = `
[[device]]
name = "vb0"
driver = "hfi1"
options = { tid_rdma = %[1]v }
port = [{ address = "127.0.0.1" }]

[[device]]
name = "vb1"
driver = "hfi1"
options = { tid_rdma = %[1]v }
port = [{ address = "127.0.0.2" }]
`

var segmentCounter = regexp.MustCompile(`vb0/port/1 +tid_(?:read|write)_segments +([1-9]\d*)`)

// tidRows measure the hfi1 driver with TID RDMA turned down, and then with it on.
func tidRows() (rows []*row) {
	for _, program := range []string{"ib_write_bw", "ib_read_bw"} {
		for _, size := range []struct {
			name  string
			bytes int
		}{{"256 KiB", 256 << 10}, {"1 MiB", 1 << 20}, {"4 MiB", 4 << 20}, {"16 MiB", 16 << 20}} {
			name := fmt.Sprintf("hfi1 %s, %s, ", program, size.name)
			command := fmt.Sprintf("%s -N -t 16 -s %d -n %d", program, size.bytes, tidBytes/size.bytes)
			plain := &row{name + "plain RC", gigabytesPerSecond, onHFI1(command, false), nil}
			rows = append(rows, plain, &row{name + "TID RDMA", gigabytesPerSecond, onHFI1(command, true), plain})
		}
	}
	return rows
}

func onHFI1(command string, tid bool) measurement {
	return func(ctx context.Context, m *machine) (float64, error) {
		config := filepath.Join(m.dir, "hfi1.toml")
		if err := os.WriteFile(config, fmt.Appendf(nil, hfi1Config, tid), 0o644); err != nil {
			return 0, err
		}
		return perftestUnder([]string{"-c", config}, command, func(output string) (float64, error) {
			bandwidth, err := perftestBandwidth(output)
			return bandwidth, errors.Join(err, checkPath(output, tid))
		})(ctx, m)
	}
}

// checkPath makes sure, from the counters, that a row has measured what it says.
func checkPath(output string, tid bool) error {
	var segments int
	if match := segmentCounter.FindStringSubmatch(output); match != nil {
		segments, _ = strconv.Atoi(match[1]) // The pattern has only digits.
	}
	if share := float64(segments) * segmentBytes / tidBytes; tid && share < tidShare || !tid && share > 0 {
		return fmt.Errorf("%.0f%% of the data went by TID RDMA", 100*share)
	}
	return nil
}
