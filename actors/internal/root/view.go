package root

import (
	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/node"
)

// publisher has a goroutine write the files that describe the devices. One runs
// at a time, and the next serves all who asked meanwhile.
type publisher struct {
	writing bool
	waiting []func(error)
}

// publish calls then once the files show the devices as they are now, or later.
func (r *root) publish(then func(error)) {
	if r.View == nil {
		then(nil)
		return
	}
	r.publisher.waiting = append(r.publisher.waiting, then)
	r.writeView()
}

func (r *root) writeView() {
	p := &r.publisher
	if p.writing || len(p.waiting) == 0 {
		return
	}
	view, devices, served := r.View, r.described(), p.waiting
	p.writing, p.waiting = true, nil
	written := node.Then(r.self, func(err error) {
		p.writing = false
		for _, then := range served {
			then(err)
		}
		r.writeView()
	})
	r.Background(func() { written.Send(view.Show(devices)) })
}

func (r *root) logViewError(err error) {
	if err != nil {
		r.Log.Error("the files that describe the devices are out of date", zap.Error(err))
	}
}
