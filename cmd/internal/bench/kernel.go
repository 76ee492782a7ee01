package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

const (
	linuxPeer        = "cmd/interop/linux-peer/run"
	linuxPeerAddress = "198.51.100.2"
)

// kernelRows compare with Soft-RoCE and ib_cm, looping back on the device rxe0,
// which has that address. They are sized for the Linux peer's emulated CPUs.
func kernelRows(address string) []*row {
	const bandwidth, latency = "ib_write_bw -x 1 -N -s 65536 -n 1000", "ib_send_lat -x 1 -s 8 -n 5000"
	onKernel := func(command string, parse parser) measurement {
		return peer("-p", command+" -F -d rxe0", command+" -F -d rxe0 127.0.0.1", parse)
	}
	write := &row{name: "Linux peer: Soft-RoCE ib_write_bw, 64 KiB", unit: megabytesPerSecond, measure: onKernel(bandwidth, perftestMegabytes)}
	send := &row{name: "Linux peer: Soft-RoCE ib_send_lat, 8 B", unit: microseconds, measure: onKernel(latency, perftestLatency)}
	connect := &row{name: "Linux peer: ib_cm cmtime, 200 connections", unit: milliseconds, measure: func(ctx context.Context, m *machine, _ *setup) (float64, error) {
		return m.cmtime(ctx, nil, address, []string{"rdma", "resource", "show", "cm_id"}, "LISTEN")
	}}
	return []*row{
		write, write.beside("Linux peer: ib_write_bw, 64 KiB", localWire, perftest(bandwidth, perftestMegabytes), goal{atLeast: 2}),
		send, send.beside("Linux peer: ib_send_lat, 8 B", localWire, perftest(latency, perftestLatency), goal{atMost: 2}),
		connect, connect.beside("Linux peer: cmtime, 200 connections", localWire, cmtime, goal{atMost: 1.5}),
	}
}

func cmtime(ctx context.Context, m *machine, s *setup) (float64, error) {
	b, err := m.startBed(ctx, s)
	if err != nil {
		return 0, err
	}
	defer b.stop()
	return m.cmtime(ctx, m.on(b.server, ""), b.serverAddress.String(), []string{m.verbena, "ps", "--socket", b.server.socket}, "/listen/")
}

// cmtime runs both ends behind the words of prefix. Its server is ready once
// the output of list has the text of listening.
func (m *machine) cmtime(ctx context.Context, prefix []string, address string, list []string, listening string) (float64, error) {
	command := func(flags ...string) []string {
		return append(append(prefix[:len(prefix):len(prefix)], "cmtime"), flags...)
	}
	server, err := m.startServer(ctx, command("-b", address), func() bool {
		output, _ := m.run(ctx, list) // It is asked again until the server's time is up.
		return strings.Contains(output, listening)
	})
	if err != nil {
		return 0, err
	}
	defer server.stop()
	output, err := m.run(ctx, command("-s", address, "-c", "200"))
	if err != nil {
		return 0, err
	}
	return cmtimeTotal(output)
}

// runInLinuxPeer has this program measure the kernel's rows inside the guest.
func (m *machine) runInLinuxPeer(ctx context.Context, o options) error {
	if !host.IsRoot() {
		fmt.Println("\nThe rows inside the Linux peer were left out, because booting it needs root.")
		return nil
	}
	quoted := "'" + strings.ReplaceAll(o.only, "'", `'\''`) + "'"
	line := fmt.Sprintf("%s -kernel %s -bin %s -rounds %d -only %s", m.self, linuxPeerAddress, m.dir, o.rounds, quoted)
	guest := exec.CommandContext(ctx, linuxPeer, "guest", line)
	guest.Env, guest.Stdout, guest.Stderr = append(os.Environ(), "LINUX_PEER_CPUS=2"), os.Stdout, os.Stderr
	guest.Cancel = func() error { return guest.Process.Signal(os.Interrupt) }
	if err := guest.Run(); err != nil {
		return fmt.Errorf("inside the Linux peer: %w", err)
	}
	return nil
}
