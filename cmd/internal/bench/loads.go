package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/verbena-rdma/verbena/cmd/internal/bench/internal/load"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// This file runs the Go programs. Only a stack's own user may join it, so each
// is this program, started again.

const loadCommand = "load"

// runLoad takes the JSON of a load.Job, and prints that of its figures.
func runLoad(ctx context.Context, args []string) error {
	var job load.Job
	if len(args) != 1 || json.Unmarshal([]byte(args[0]), &job) != nil {
		return fmt.Errorf("%s is for the benchmark's own use", loadCommand)
	}
	figures, err := job.Run(ctx)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(figures)
}

func (m *machine) load(ctx context.Context, s *setup, kind load.Kind, count int) ([]float64, error) {
	b, err := m.startBed(ctx, s)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	return m.loadOn(ctx, b, load.Job{Kind: kind, Count: count})
}

func (m *machine) loadOn(ctx context.Context, b *bed, job load.Job) (figures []float64, err error) {
	job.Client, job.Server, job.Address = b.client.socket, b.server.socket, b.serverAddress
	encoded, _ := json.Marshal(job) // It holds nothing that can fail.
	output, err := m.run(ctx, []string{m.self, loadCommand, string(encoded)})
	if err == nil {
		err = json.Unmarshal([]byte(output), &figures)
	}
	return figures, err
}

func mappedWrites(ctx context.Context, m *machine, s *setup) (float64, error) {
	figures, err := m.load(ctx, s, load.MappedWrites, 0)
	if err != nil {
		return 0, err
	}
	return figures[0] / 1e9, nil
}

// scaleRows show what many queue pairs, and many connections, cost.
func scaleRows() []*row {
	// One run takes both figures, in alternate slices of time.
	var crowded float64
	alone := &row{name: "Go WRITE, 8 B, one QP", unit: millionsPerSecond, setup: localWire, measure: func(ctx context.Context, m *machine, s *setup) (float64, error) {
		rates, err := m.ratesBesideIdle(ctx, s, 10_000)
		if err != nil {
			return 0, err
		}
		crowded = rates[1] / 1e6
		return rates[0] / 1e6, nil
	}}
	few := &row{name: "10,000 connections", unit: seconds, setup: localWire, measure: connectionTime(10_000)}
	many := few.beside("100,000 connections", localWire, connectionTime(100_000), goal{atMost: 12})
	many.slow = true
	return []*row{
		alone,
		alone.beside("Go WRITE, 8 B, beside 10,000 idle QPs", localWire,
			func(context.Context, *machine, *setup) (float64, error) { return crowded, nil }, goal{atLeast: 0.9}),
		few,
		many,
		{name: "stack's memory for each of 200,000 cm_ids", unit: kibibytes, setup: localWire, measure: connectionMemory(100_000), goal: goal{atMost: 4}, slow: true},
	}
}

func (m *machine) ratesBesideIdle(ctx context.Context, s *setup, idle int) ([]float64, error) {
	alone, err := m.startBed(ctx, s)
	if err != nil {
		return nil, err
	}
	defer alone.stop()
	crowded, err := m.startBed(ctx, s)
	if err != nil {
		return nil, err
	}
	defer crowded.stop()
	return m.loadOn(ctx, alone, load.Job{Kind: load.BesideIdle, Count: idle, Crowded: crowded.client.socket, CrowdedAddress: crowded.serverAddress})
}

func connectionTime(count int) measurement {
	return func(ctx context.Context, m *machine, s *setup) (float64, error) {
		figures, err := m.load(ctx, s, load.Connections, count)
		if err != nil {
			return 0, err
		}
		return figures[0], nil
	}
}

// connectionMemory is how much more the stack's process has had resident once
// the connections are made. That includes what Go's collector keeps in hand.
func connectionMemory(count int) measurement {
	return func(ctx context.Context, m *machine, s *setup) (float64, error) {
		b, err := m.startBed(ctx, s)
		if err != nil {
			return 0, err
		}
		defer b.stop()
		before, err := host.PeakMemory(b.client.pid())
		if err != nil {
			return 0, err
		}
		figures, err := m.loadOn(ctx, b, load.Job{Kind: load.Connections, Count: count, Stack: b.client.pid()})
		if err != nil {
			return 0, err
		}
		return (figures[1] - float64(before)) / float64(2*count) / (1 << 10), nil
	}
}
