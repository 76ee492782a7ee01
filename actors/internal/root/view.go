package root

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// publisher has a goroutine write the files that describe the devices. One runs
// at a time, and the next serves all who asked meanwhile.
type publisher struct {
	root *root
	// scoped are the files of programs that see one device. They outlast its
	// slot, since a reload may bring it back.
	scoped  map[msg.Scope]*sysfs.View
	writing bool
	waiting []func(error)
	// devicesChanged and counts are what the next one is to write.
	devicesChanged bool
	counts         sysfs.Counts
	// recount runs only for readers that the preload library cannot reach.
	recount node.Timer
}

const recountInterval = time.Second

// publish calls then once the files show the devices as they are now, or later.
func (p *publisher) publish(then func(error)) {
	if p.root.View == nil {
		then(nil)
		return
	}
	p.devicesChanged, p.waiting = true, append(p.waiting, then)
	p.writeView()
}

// showCounters answers once the files have the drivers' present counts.
func (p *publisher) showCounters(m *msg.ShowCounters) {
	r, counts := p.root, sysfs.Counts{}
	counted := node.NewGroup(func() {
		p.counts, p.waiting = counts, append(p.waiting, func(err error) {
			if m.Reply.Send(msg.Done{Err: err}); m.FromNowOn {
				p.recount.Set(r.self, recountInterval, &msg.ShowCounters{FromNowOn: true})
			}
		})
		p.writeView()
	})
	for _, d := range r.devices.drivers {
		done := counted.Add()
		r.devices.ask(d, host.Counters{}, func(reply host.Reply) {
			slots := map[plugins.DeviceID]*slot{}
			for _, s := range r.devices.present() {
				slots[s.device.ID] = s
			}
			for _, port := range reply.Counters {
				if s := slots[port.Device]; s != nil {
					own := map[string]uint64{sysfs.LinkDowned: s.linkDowned[port.Port]}
					maps.Copy(own, port.Values)
					counts[sysfs.Port{Device: s.device.Name, Num: port.Port}] = own
				}
			}
			done()
		})
	}
	counted.Close()
}

// listDevices waits for the files, since libibverbs leaves out a device that has none yet.
func (p *publisher) listDevices(m *msg.ListDevices) {
	if devices := p.root.devices.described(); p.writing {
		p.publish(func(error) { m.Reply.Send(devices) })
	} else {
		m.Reply.Send(devices)
	}
}

func (p *publisher) writeView() {
	if p.writing || len(p.waiting) == 0 {
		return
	}
	views, devices, served := p.views(), p.root.devices.described(), p.waiting
	changed, counts := p.devicesChanged, p.counts
	p.writing, p.waiting, p.devicesChanged, p.counts = true, nil, false, nil
	written := node.Then(p.root.self, func(err error) {
		p.writing = false
		for _, then := range served {
			then(err)
		}
		p.writeView()
	})
	p.root.Background(func() {
		var errs []error
		for scope, view := range views {
			if changed {
				errs = append(errs, view.Show(scope.Filter(devices)))
			}
			errs = append(errs, view.Count(counts))
		}
		written.Send(errors.Join(errs...))
	})
}

func (p *publisher) views() map[msg.Scope]*sysfs.View {
	views := map[msg.Scope]*sysfs.View{msg.Everything: p.root.View}
	maps.Copy(views, p.scoped)
	return views
}

// openView starts to keep files that show one device, whenever it is present.
func (p *publisher) openView(m *msg.OpenView) {
	r := p.root
	scope := msg.Scope(paths.RespellPath(string(m.Scope), r.devices.configured()))
	if r.devices.slots[string(scope)] == nil {
		var names []string
		for _, config := range r.devices.configured() {
			names = append(names, config.Spec.Name)
		}
		m.Reply.Send(msg.View{Err: msg.Errorf(syscall.ENODEV, "%q is not one of %s", m.Scope, strings.Join(names, ", "))})
		return
	}
	if p.scoped[scope] == nil {
		p.scoped[scope] = &sysfs.View{Root: fmt.Sprint(r.View.Root, len(p.scoped)), Public: r.View.Public}
	}
	p.publish(func(err error) { m.Reply.Send(msg.View{Scope: scope, Root: p.scoped[scope].Root, Err: err}) })
}

func (p *publisher) logViewError(err error) {
	if err != nil {
		p.root.Log.Error("the files that describe the devices are out of date", zap.Error(err))
	}
}
