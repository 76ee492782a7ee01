package rdma_test

import (
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestDefaultQueuePairFitsASmallDevice(t *testing.T) {
	config := conf.Default()
	config.Devices[0].Options = conf.Options{"limits": map[string]any{"max_qp_wr": 10, "max_sge": 1, "max_cqe": 12}}
	r := newRigWith(t, stack.Options{Config: config, Logger: zap.NewNop()})
	device := must.Get(r.Device(r.ctx, "vb0"))
	want := ib.QPCap{SendWRs: 10, RecvWRs: 10, SendSGEs: 1, RecvSGEs: 1, InlineBytes: 48}
	if got := must.Get(device.NewQP(rdma.QPConfig{})).Cap(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	wantError(t, "a queue beyond the limit", must.ErrorOf(device.NewQP(rdma.QPConfig{Cap: ib.QPCap{SendWRs: 11}})), syscall.EINVAL)
}
