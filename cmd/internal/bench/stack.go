package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// stackRows show what a stack costs by itself, and how that grows with its devices.
func stackRows() []*row {
	fewTime := &row{name: "start, 25 devices", unit: milliseconds, measure: startTime(25)}
	fewMemory := &row{name: "memory, 25 devices", unit: megabytes, measure: apart(startMemory(25))}
	return []*row{
		{name: "verbena run -- true", unit: milliseconds, measure: startAndStop},
		{name: "idle stack and driver", unit: percentOfCPU, setup: localWire, measure: apart(idleCPU)},
		fewTime, fewTime.beside("start, 256 devices", nil, startTime(256), goal{}),
		fewMemory, fewMemory.beside("memory, 256 devices", nil, apart(startMemory(256)), goal{}),
	}
}

func startAndStop(ctx context.Context, m *machine, _ *setup) (float64, error) {
	began := time.Now()
	_, err := m.run(ctx, []string{m.verbena, "run", "--", "true"})
	return time.Since(began).Seconds() * 1e3, err
}

// idleCPU watches a stack that has carried traffic. The window makes one tick
// of the kernel's accounting a quarter of a percent.
func idleCPU(ctx context.Context, m *machine, s *setup) (float64, error) {
	const window = 4 * time.Second
	b, err := m.startBed(ctx, s)
	if err != nil {
		return 0, err
	}
	defer b.stop()
	if _, err := m.run(ctx, []string{m.verbena, "ping", "--size", "1M", "--socket", b.client.socket}); err != nil {
		return 0, err
	}
	processes := b.client.pid().Session()
	before, err := host.UsageOf(processes...)
	if err != nil {
		return 0, err
	}
	select {
	case <-time.After(window):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	after, err := host.UsageOf(processes...)
	return 100 * after.Since(before).CPU.Seconds() / window.Seconds(), err
}

// startTime measures until programs can use the devices.
func startTime(devices int) measurement {
	return func(ctx context.Context, m *machine, _ *setup) (float64, error) {
		config, began := manyDevices(devices), time.Now()
		s, err := m.startStack(ctx, config)
		if err != nil {
			return 0, err
		}
		defer s.stop()
		return time.Since(began).Seconds() * 1e3, nil
	}
}

func startMemory(devices int) measurement {
	return func(ctx context.Context, m *machine, _ *setup) (float64, error) {
		s, err := m.startStack(ctx, manyDevices(devices))
		if err != nil {
			return 0, err
		}
		defer s.stop()
		bytes, err := host.PeakMemory(s.pid().Session()...)
		return float64(bytes) / 1e6, err
	}
}

func manyDevices(count int) string {
	var config strings.Builder
	for n := range count {
		fmt.Fprintf(&config, "[[device]]\nname = \"vb%d\"\n[[device.port]]\naddress = \"10.0.%[1]d.1\"\n", n)
	}
	return config.String()
}
