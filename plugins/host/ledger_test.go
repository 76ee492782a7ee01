package host_test

import (
	"reflect"
	"testing"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

func TestTheLedgerReplaysWhatLastsInOrder(t *testing.T) {
	var ledger host.Ledger
	device := func(id plugins.DeviceID) host.Request { return host.AddDevice{Spec: plugins.DeviceSpec{ID: id}} }
	for _, id := range []plugins.DeviceID{3, 2, 1} {
		ledger.Record(device(id))
	}
	lasting := []plugins.Command{
		plugins.OpenContext{Context: 1, Device: 1},
		plugins.OpenChannel{Context: 1, Channel: 1}, plugins.RegisterMR{Context: 1, Key: 1}, plugins.CreateAH{Context: 1, AH: 1},
	}
	for _, c := range []plugins.Command{
		lasting[0], lasting[3], lasting[2], lasting[1],
		plugins.OpenChannel{Context: 1, Channel: 2}, plugins.RegisterMR{Context: 1, Key: 2}, plugins.CreateAH{Context: 1, AH: 2},
		plugins.CloseChannel{Context: 1, Channel: 2}, plugins.DeregisterMR{Context: 1, Key: 2}, plugins.DestroyAH{Context: 1, AH: 2},
		plugins.CreateCQ{Context: 1, CQ: 1}, plugins.CreateQP{Context: 1, QP: 1},
		plugins.OpenContext{Context: 2, Device: 1}, plugins.RegisterMR{Context: 2, Key: 3}, plugins.CloseContext{Context: 2},
		plugins.RegisterMR{Context: 2, Key: 4},
		plugins.OpenContext{Context: 3, Device: 3}, plugins.RegisterMR{Context: 3, Key: 5},
	} {
		ledger.Record(host.Execute{Command: c})
	}
	ledger.Record(host.RemoveDevice{Device: 3})

	want := []host.Request{device(1), device(2)}
	for _, c := range lasting {
		want = append(want, host.Execute{Command: c})
	}
	if got := ledger.Replay(); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
