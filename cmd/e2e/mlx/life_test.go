package mlx

import (
	"reflect"
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/must"
)

// idMap returns one column of a function's id map.
func (f *function) idMap(column string) (cells []string) {
	for _, t := range must.Get(f.Tables(f.ctx)) {
		if t.Device == f.name && t.Name == "id_map" {
			for _, row := range t.Rows {
				cells = append(cells, row[slices.Index(t.Columns, column)])
			}
		}
	}
	return cells
}

func (r *rig) answeredDREQs() uint64 {
	return e2etest.Counters(must.Get(r.Status(r.ctx)).Counters).Sum("mux_answered_dreqs")
}

func TestKillingAFunctionLeavesTheOthersAlone(t *testing.T) {
	onEveryLink(t, plain(3), func(r *rig) {
		doomed, a, b := r.vf[0], r.vf[1], r.vf[2]
		// The first id of every function is the same.
		bystander, kept := a.connect(b), a.idMap("wire_id")
		for _, action := range []fault.Action{fault.Kill, fault.Unplug} {
			toDoomed := a.connect(doomed)
			toDoomed.works()
			must.Get(r.Inject(r.ctx, fault.Rule{Do: action, Target: doomed.name, Silent: true}))
			bystander.works()
			b.connect(a).ends()

			before := r.answeredDREQs()
			must.Do(toDoomed.client.Disconnect(r.ctx))
			if r.answeredDREQs() == before {
				r.t.Errorf("after %s, the adapter did not answer the DREQ", action)
			}
			if action == fault.Unplug {
				must.Get(r.Inject(r.ctx, fault.Rule{Do: fault.Replug, Target: doomed.name}))
			}
			if left := doomed.idMap("wire_id"); len(left) > 0 {
				r.t.Errorf("after %s the function has mappings %v", action, left)
			}
			doomed.connect(b).ends()
		}
		if !slices.Contains(a.idMap("wire_id"), kept[0]) {
			r.t.Errorf("the bystander's mapping %v is not among %v", kept, a.idMap("wire_id"))
		}
		bystander.ends()
	})
}

func TestALinkThatIsDownHearsNothing(t *testing.T) {
	r := newRig(t, local, plain(2)...)
	c := r.vf[0].connect(r.vf[1])
	must.Get(r.Inject(r.ctx, fault.Rule{Do: fault.Down, Target: "vf1/port/1"}))
	must.Do(c.client.Close())
	r.vf[1].await("drops/link_down", 1)
	if states := r.vf[1].idMap("state"); !slices.Equal(states, []string{"ESTABLISHED"}) {
		t.Errorf("a DREQ that never arrived left %v", states)
	}
}

func TestTheMapSurvivesTheDriver(t *testing.T) {
	onEveryLink(t, plain(3), func(r *rig) {
		connections := []*connection{r.vf[0].connect(r.vf[2]), r.vf[1].connect(r.vf[2])}
		if first, second := r.vf[0].idMap("local_id"), r.vf[1].idMap("local_id"); !slices.Equal(first, second) {
			r.t.Fatalf("the ids %v and %v do not collide", first, second)
		}
		r.vf[2].await("cm_rx_msgs/rtu", 2)
		before, rewrites := must.Get(r.Tables(r.ctx)), r.vf[2].counter("mux_rewrites")
		must.Get(r.Kill(r.ctx, "driver/mlx"))
		if after := must.Get(r.Tables(r.ctx)); !reflect.DeepEqual(after, before) {
			r.t.Errorf("the tables were\n%v\nand are\n%v", before, after)
		}
		if mappings := r.vf[2].counter("mux_mappings"); mappings != 2 || r.vf[2].counter("mux_rewrites") != rewrites {
			r.t.Errorf("the counters have changed: there are %d mappings", mappings)
		}
		for _, c := range connections {
			c.ends()
		}
	})
}

func TestTheDriverDiesAtEveryStepOfAConnection(t *testing.T) {
	r := newRig(t, local, plain(2)...)
	for _, message := range []fault.Trigger{"cm.req", "cm.rep", "cm.rtu", "cm.dreq", "cm.drep"} {
		for _, direction := range []fault.Direction{fault.TX, fault.RX} {
			must.Get(r.AddFault(r.ctx, fault.Rule{On: message, Direction: direction, Nth: 1, Do: fault.Kill, Target: "driver/mlx"}))
		}
	}
	r.vf[0].connect(r.vf[1]).ends()
	for _, f := range r.vf {
		if states, lost := f.idMap("state"), f.counter("drops/mux_no_mapping"); !slices.Equal(states, []string{"ENDED"}) || lost > 0 {
			t.Errorf("%s has mappings %v, and lost %d MADs for want of one", f.name, states, lost)
		}
	}
	actors := must.Get(r.Status(r.ctx)).Actors
	if driver := actors[slices.IndexFunc(actors, func(a rdma.Actor) bool { return a.Path == "driver/mlx" })]; driver.Restarts != 10 {
		t.Errorf("the driver is %+v", driver)
	}
}

func TestAMappingWithNoRTULastsAsLongAsItsQP(t *testing.T) {
	r := newRig(t, link{timeScale: 0.005}, plain(2)...)
	must.Get(r.AddFault(r.ctx, fault.Rule{On: "cm.rtu", Do: fault.Drop}))
	passive, l := r.vf[1], r.vf[1].listen()
	r.vf[0].request(l)
	server := must.Get(l.Next(r.ctx))
	qp := must.Get(server.NewQP(rdma.QPConfig{}))
	r.wantError("Accept", server.Accept(r.ctx, rdma.Params{}), rdma.ErrUnreachable)
	e2etest.Await(t, "the handshake's time to be up", func() bool { return slices.Equal(passive.idMap("state"), []string{"PRESUMED"}) })
	must.Do(qp.Close())
	e2etest.Await(t, "the mapping to go", func() bool { return passive.counter("mux_mappings") == 0 })
}
