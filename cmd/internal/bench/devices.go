package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

const megabytes unit = "MB" // Of 10^6 bytes.

// deviceRows show how a stack's start grows with its devices.
func deviceRows() []*row {
	fewTime, fewMemory := &row{"start, 25 devices", milliseconds, startTime(25), nil}, &row{"memory, 25 devices", megabytes, startMemory(25), nil}
	return []*row{
		fewTime, {"start, 256 devices", milliseconds, startTime(256), fewTime},
		fewMemory, {"memory, 256 devices", megabytes, startMemory(256), fewMemory},
	}
}

// startTime measures until programs can use the devices.
func startTime(devices int) measurement {
	return func(ctx context.Context, m *machine) (float64, error) {
		s, took, err := m.startDevices(ctx, devices)
		if err != nil {
			return 0, err
		}
		s.stop()
		return took.Seconds() * 1e3, nil
	}
}

func startMemory(devices int) measurement {
	return func(ctx context.Context, m *machine) (float64, error) {
		s, _, err := m.startDevices(ctx, devices)
		if err != nil {
			return 0, err
		}
		defer s.stop()
		bytes, err := host.PeakMemory(host.PID(s.cmd.Process.Pid).Session()...)
		return float64(bytes) / 1e6, err
	}
}

func (m *machine) startDevices(ctx context.Context, count int) (*stack, time.Duration, error) {
	var config strings.Builder
	for n := range count {
		fmt.Fprintf(&config, "[[device]]\nname = \"vb%d\"\n[[device.port]]\naddress = \"10.0.%[1]d.1\"\n", n)
	}
	path := filepath.Join(m.dir, "devices.toml")
	if err := os.WriteFile(path, []byte(config.String()), 0o644); err != nil {
		return nil, 0, err
	}
	began := time.Now()
	s, err := m.startStack(ctx, "--config", path)
	return s, time.Since(began), err
}
