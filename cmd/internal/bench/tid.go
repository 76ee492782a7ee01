package main

import "fmt"

const (
	segmentBytes = 256 << 10
	// tidBytes is what each run moves.
	tidBytes = 4 << 30
	// tidShare is the least part of that which must have gone by TID RDMA. The
	// requests that were posted before negotiation go as plain RC.
	tidShare = 0.9
)

// tidRows measure the hfi1 driver with TID RDMA turned down, and then with it on.
func tidRows() (rows []*row) {
	withoutTID, withTID := hfi1Setup("hfi1 with plain RC", false), hfi1Setup("hfi1 with TID RDMA", true)
	for _, program := range []string{"ib_write_bw", "ib_read_bw"} {
		for _, size := range []struct {
			name  string
			bytes int
			goal  goal
		}{{"256 KiB", 256 << 10, goal{}}, {"1 MiB", 1 << 20, goal{atLeast: 0.9}}, {"4 MiB", 4 << 20, goal{}}, {"16 MiB", 16 << 20, goal{}}} {
			name := fmt.Sprintf("hfi1 %s, %s, ", program, size.name)
			measure := perftest(fmt.Sprintf("%s -N -t 16 -s %d -n %d", program, size.bytes, tidBytes/size.bytes), perftestBandwidth)
			plain := &row{name: name + "plain RC", unit: gigabytesPerSecond, setup: withoutTID, measure: measure}
			rows = append(rows, plain, plain.beside(name+"TID RDMA", withTID, measure, size.goal))
		}
	}
	return rows
}

func hfi1Setup(name string, tid bool) *setup {
	return &setup{
		name: name, device: fmt.Sprintf("driver = \"hfi1\"\noptions = { tid_rdma = %v }", tid),
		check: func(counters map[string]uint64) error {
			segments := counters["tid_read_segments"] + counters["tid_write_segments"]
			if share := float64(segments) * segmentBytes / tidBytes; tid && share < tidShare || !tid && share > 0 {
				return fmt.Errorf("%.0f%% of the data went by TID RDMA", 100*share)
			}
			return nil
		},
	}
}
