package root

import (
	"slices"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/hostnet"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/ib"
)

// interfaceFollower keeps the ports that are on the host's interfaces in step with those.
type interfaceFollower struct {
	root *root
	// watcher is nil until there is such a port.
	watcher *hostnet.Watcher
}

func (s *slot) isOnInterface() bool {
	return slices.ContainsFunc(s.own, func(p ib.PortAttr) bool { return p.Interface != "" })
}

// start is part of the job of bringing a device up.
func (f *interfaceFollower) start(s *slot, done func()) {
	if f.watcher == nil && s.isOnInterface() {
		var err error
		f.watcher, err = hostnet.Watch()
		if err != nil {
			f.root.Log.Warn("ports will not follow their interfaces", zap.Error(err))
		} else {
			f.awaitChange()
		}
	}
	f.follow(s, done)
}

func (f *interfaceFollower) stop() {
	if f.watcher != nil {
		f.watcher.Close()
	}
}

func (f *interfaceFollower) awaitChange() {
	watcher, changed := f.watcher, node.Then(f.root.self, func(struct{}) {
		for _, s := range f.root.devices.present() {
			if s.isOnInterface() && !s.interfaceChanged {
				s.interfaceChanged = true
				s.enqueue(func(done func()) { s.interfaceChanged = false; f.follow(s, done) })
			}
		}
		f.awaitChange()
	})
	f.root.Background(func() {
		if watcher.Next() {
			changed.Send(struct{}{})
		}
	})
}

func (f *interfaceFollower) follow(s *slot, done func()) {
	if !s.isOnInterface() {
		done()
		return
	}
	info := s.device
	read := node.Then(f.root.self, func(all *hostnet.Interfaces) { f.followPorts(s, 1, all, info, done) })
	f.root.Background(func() {
		// A reading that a change has spoiled is followed by another.
		if all, err := hostnet.ReadInterfaces(); err == nil {
			read.Send(&all)
		} else {
			read.Send(nil)
		}
	})
}

// followPorts changes the ports from num on, one after another.
func (f *interfaceFollower) followPorts(s *slot, num ib.PortNum, all *hostnet.Interfaces, info *msg.Device, done func()) {
	if all == nil || s.device != info || s.attr().Port(num) == nil {
		done()
		return
	}
	next := func(err error) {
		if err != nil {
			f.root.Log.Warn("a port cannot follow its interface", zap.String("device", s.config.Spec.Name), zap.Error(err))
		}
		f.followPorts(s, num+1, all, info, done)
	}
	name, addr, o := s.own[num-1].Interface, s.config.Spec.Ports[num-1].Address, s.overrides[num]
	present, up := all.Find(addr, name)
	host := hostState{interfaceDown: !up}
	if !present {
		host.lostGID = ib.GIDOf(addr)
	}
	if name == "" || host == o.hostState {
		next(nil)
		return
	}
	o.hostState = host
	f.root.links.setPort(s, num, o, next)
}
