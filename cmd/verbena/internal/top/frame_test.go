package top_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/cmd/verbena/internal/top"
	"github.com/verbena-rdma/verbena/core/abi"
)

func samples() (before, now *top.Sample) {
	began := time.Date(2000, 1, 1, 12, 0, 0, 0, time.UTC)
	before = &top.Sample{Time: began, Status: rdma.Status{Counters: map[string]map[string]uint64{
		"vb0/port/1": {"tx_packets": 900, "retries": 7},
		"vb1/port/1": {"tx_packets": 1000, "tx_payload_bytes": 1e6, "drops/icrc": 1},
	}}}
	now = &top.Sample{
		Time: began.Add(2 * time.Second),
		Status: rdma.Status{
			Actors: []rdma.Actor{
				{Path: "driver/roce", Kind: abi.KindDriver, State: "RUNNING", Restarts: 2},
				{Path: "vb0", Kind: abi.KindDevice, State: "ACTIVE", Restarts: 3},
				{Path: "vb0/port/1", Kind: abi.KindPort, State: "DOWN", Restarts: 1},
				{Path: "vb1", Kind: abi.KindDevice, State: "ACTIVE"},
				{Path: "vb1/cm/1a", Kind: abi.KindCMID, State: "ESTABLISHED", Detail: "QP 17 to QP 18"},
				{Path: "vb1/port/1", Kind: abi.KindPort, State: "ACTIVE"},
				{Path: "vb2", Kind: abi.KindDevice, State: "FAILED"},
			},
			Counters: map[string]map[string]uint64{
				// This one's count of packets has started again.
				"vb0/port/1": {"tx_packets": 5, "retries": 7, "drops/pkey": 0},
				"vb1/port/1": {"tx_packets": 25000, "tx_payload_bytes": 2e9, "rx_mads": 2, "tx_mads": 4, "drops/icrc": 9},
			},
		},
		Errors: []abi.WorkError{{Device: "vb0", QP: 18, Status: "RETRY_EXC_ERR", Cause: "no answer"}},
	}
	return before, now
}

func TestFrame(t *testing.T) {
	const want = `12:00:02  devices 3  connections 1  listeners 0  clients 0  driver/roce RUNNING (restarts 2)

PORT        STATE   TX B/s  RX B/s  TX PKT/s  RX PKT/s  MAD/s  RESTARTS
vb1/port/1  ACTIVE  1G      0       12k       0         3      0
vb0/port/1  DOWN    0       0       2.5       0         0      4
vb2         FAILED  0       0       0         0         0      0

TROUBLE     AT          PER SECOND  TOTAL
drops/icrc  vb1/port/1  4           9
retries     vb0/port/1  0           7

FAILED QP  STATUS         CAUSE
vb0 18     RETRY_EXC_ERR  no answer

CONNECTION  STATE        DETAIL
vb1/cm/1a   ESTABLISHED  QP 17 to QP 18`
	before, now := samples()
	if got := strings.Join(top.Frame(before, now, 0), "\n"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestFrameFitsTheScreen(t *testing.T) {
	before, now := samples()
	for i := range 99 {
		now.Actors = append(now.Actors, rdma.Actor{Path: fmt.Sprint("vb0/cm/", i), Kind: abi.KindCMID})
	}
	for height := 1; height < 30; height++ {
		if lines := top.Frame(before, now, height); len(lines) != height {
			t.Errorf("%d lines on a screen of %d", len(lines), height)
		}
	}
	// The short tables stay whole, which leaves room for 8 of 100 connections.
	if lines := top.Frame(before, now, 24); lines[23] != "... and 92 more" || !strings.HasPrefix(lines[5], "vb2") {
		t.Errorf("got:\n%s", strings.Join(lines, "\n"))
	}
}
