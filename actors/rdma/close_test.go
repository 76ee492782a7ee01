package rdma_test

import (
	"io"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestACloseThatIsRefusedCanBeRepeated(t *testing.T) {
	t.Parallel()
	newQP := func(r *rig) io.Closer { return must.Get(r.device("vb0").NewQP(rc)) }
	newEndpoint := func(r *rig) io.Closer { client, _ := r.connect(); return client }
	for _, c := range []struct {
		what, verb string
		open       func(*rig) io.Closer
	}{
		{"a mapped region", "dereg_mr", func(r *rig) io.Closer { return shared(r.device("vb0"), 8) }},
		{"a registered region", "dereg_mr", func(r *rig) io.Closer { return private(r.device("vb0"), 8) }},
		{"an address", "destroy_ah", func(r *rig) io.Closer { return must.Get(r.device("vb0").NewAddress(addressOf(r.device("vb1")))) }},
		{"a queue pair", "destroy_qp", newQP},
		{"a queue pair", "destroy_cq", newQP},
		{"an endpoint", "destroy_qp", newEndpoint},
		{"an endpoint", "destroy_cq", newEndpoint},
		{"an endpoint", "destroy_id", newEndpoint},
	} {
		t.Run(c.what+" at "+c.verb, func(t *testing.T) {
			r := newRig(t)
			object := c.open(r)
			r.fault("on=verb." + c.verb + ",nth=1,do=fail,errno=EBUSY")
			wantError(t, "the first Close", object.Close(), syscall.EBUSY)
			counter := r.fault("on=verb." + c.verb + ",nth=100,do=fail,errno=EIO")
			wantError(t, "the second", object.Close(), nil)
			wantError(t, "the third", object.Close(), rdma.ErrClosed)
			if again := r.rule(counter).Matched; again != 1 {
				t.Errorf("the device was asked %d more times, want once", again)
			}
		})
	}
}

func TestARegionThatCannotBeClosedKeepsItsMemory(t *testing.T) {
	t.Parallel()
	for name, allocate := range allocators {
		r := newRig(t)
		client, server := r.connect()
		region := allocate(server.Device(), 4)
		write := rdma.Work{Op: ib.WRWrite, Inline: []byte("late"), Remote: region.Remote(0)}
		r.fault("on=verb.dereg_mr,nth=1,do=fail,errno=EBUSY")
		wantError(t, name, region.Close(), syscall.EBUSY)
		must.Get(r.run(client.QP(), write))
		wantBytes(t, name, region.Bytes(), write.Inline)
		must.Do(region.Close())
		wantError(t, name, must.ErrorOf(r.run(client.QP(), write)), ib.WCRemoteAccessError)
	}
}
