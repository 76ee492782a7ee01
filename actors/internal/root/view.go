package root

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"syscall"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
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

// listDevices waits for the files, since libibverbs leaves out a device that has none yet.
func (r *root) listDevices(m *msg.ListDevices) {
	if devices := r.described(); r.publisher.writing {
		r.publish(func(error) { m.Reply.Send(devices) })
	} else {
		m.Reply.Send(devices)
	}
}

func (r *root) writeView() {
	p := &r.publisher
	if p.writing || len(p.waiting) == 0 {
		return
	}
	views, devices, served := r.views(), r.described(), p.waiting
	p.writing, p.waiting = true, nil
	written := node.Then(r.self, func(err error) {
		p.writing = false
		for _, then := range served {
			then(err)
		}
		r.writeView()
	})
	r.Background(func() {
		var errs []error
		for scope, view := range views {
			errs = append(errs, view.Show(scope.Filter(devices)))
		}
		written.Send(errors.Join(errs...))
	})
}

func (r *root) views() map[msg.Scope]*sysfs.View {
	views := map[msg.Scope]*sysfs.View{msg.Everything: r.View}
	maps.Copy(views, r.scoped)
	return views
}

// openView starts to keep files that show one device, whenever it is present.
func (r *root) openView(m *msg.OpenView) {
	if r.slots[string(m.Scope)] == nil {
		var names []string
		for _, config := range r.configured() {
			names = append(names, config.Spec.Name)
		}
		m.Reply.Send(msg.View{Err: msg.Errorf(syscall.ENODEV, "%q is not one of %s", m.Scope, strings.Join(names, ", "))})
		return
	}
	if r.scoped[m.Scope] == nil {
		r.scoped[m.Scope] = &sysfs.View{Root: fmt.Sprint(r.View.Root, len(r.scoped)), Public: r.View.Public}
	}
	r.publish(func(err error) { m.Reply.Send(msg.View{Root: r.scoped[m.Scope].Root, Err: err}) })
}

func (r *root) logViewError(err error) {
	if err != nil {
		r.Log.Error("the files that describe the devices are out of date", zap.Error(err))
	}
}
