package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
)

var (
	pinned        = &setup{name: "the local wire, pinned", flags: []string{"--pin"}, check: checkMapped}
	pinnedUDPWire = &setup{name: "the udp wire, pinned", device: udpDevice, twoStacks: true, flags: []string{"--pin"}, check: checkMapped}
)

func checkMapped(counters map[string]uint64) error {
	if mapped, all := counters["mapped_bytes"], counters["registered_bytes"]; mapped == 0 || mapped != all {
		return fmt.Errorf("%d of %d registered bytes were mapped", mapped, all)
	}
	return nil
}

func pinRows() []*row {
	large := &row{name: "pin: ucx_perftest tag_bw, 64 KiB, posix,cma", unit: gigabytesPerSecond, measure: ucx("posix,cma", "-s 65536 -n 60000", ucxBandwidth)}
	all := []*row{large}
	for _, program := range []string{"ib_write_bw", "ib_read_bw", "ib_send_bw"} {
		all = append(all, large.beside("pin: "+program+", 64 KiB", pinned, perftest(program+" -x 1 -N -s 65536 -n 200000", perftestBandwidth), goal{atLeast: 1.5}))
	}
	small := &row{name: "pin: ucx_perftest tag_bw, 8 B, posix,cma", unit: millionsPerSecond, measure: ucx("posix,cma", "-s 8 -n 5000000", ucxRate)}
	all = append(all, small, small.beside("pin: ib_write_bw, 8 B", pinned, perftest("ib_write_bw -x 1 -N -s 8 -n 2000000", perftestRate), goal{atLeast: 0.3}))
	for _, size := range []struct{ name, args string }{{"4 KiB", "4096 2000"}, {"1 MiB", "1048576 200"}, {"1 GiB", "1073741824 2"}} {
		name, measure := "pin: registering and deregistering "+size.name, crowd("registers "+size.args, "")
		plain := &row{name: name + ", not pinned", unit: microseconds, setup: localWire, measure: measure}
		all = append(all, plain, plain.beside(name, pinned, measure, goal{}))
	}
	return all
}

// floorRows compare the UDP wire with what its system calls alone would allow.
func floorRows() []*row {
	floor := &row{name: "floor of the udp wire", unit: gigabytesPerSecond, measure: func(ctx context.Context, m *machine, _ *setup) (float64, error) {
		program, err := m.compile(ctx, "cmd/internal/bench/testdata/floor.c")
		if err != nil {
			return 0, err
		}
		output, err := m.run(ctx, []string{program})
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(strings.TrimSpace(output), 64)
	}}
	writes := perftest("ib_write_bw -x 1 -N -s 65536 -m 4096 -n 20000", perftestBandwidth)
	return []*row{
		floor,
		floor.beside("floor: ib_write_bw, udp wire", udpWire, writes, goal{atLeast: 0.8}),
		floor.beside("floor: ib_write_bw, udp wire, --pin", pinnedUDPWire, writes, goal{atLeast: 0.8}),
	}
}
