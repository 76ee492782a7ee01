package umad

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

const (
	maxAgents = 32
	// userRMPP is the one flag of a Registration: the program segments by itself.
	userRMPP = 1
)

// Port holds the agents of one port's QP 1, where the connection manager is
// registered already. The zero value has no others.
type Port struct {
	// agents are by the number that they put in the high half of their TIDs.
	agents     map[uint32]*agent
	services   map[service][]*agent
	lastNumber uint32
}

type agent struct {
	Registration
	file   *File
	number uint32
}

func (a *agent) service() service {
	if !hasOUI(a.Class) {
		return service{class: a.Class, version: a.ClassVersion}
	}
	return service{a.Class, a.ClassVersion, a.OUI}
}

// File is one open umad file. Errors wrap the errno that Linux gives.
type File struct {
	port      *Port
	agents    [maxAgents]*agent
	headerLen int
	// settled is set by the first registration, which fixes the header.
	settled bool
	waiting []*request
}

// Open returns a file with no agents.
func (p *Port) Open() *File {
	if p.agents == nil {
		p.agents, p.services = map[uint32]*agent{}, map[service][]*agent{}
	}
	return &File{port: p, headerLen: ShortHeaderLen}
}

// Close unregisters the file's agents.
func (f *File) Close() {
	for _, a := range f.agents {
		if a != nil {
			f.unregister(a)
		}
	}
}

// Ioctl carries out a request, and returns what to store at its argument.
func (f *File) Ioctl(request Ioctl, argument []byte) ([]byte, error) {
	switch request {
	case RegisterAgent:
		var old OldRegistration
		if _, err := abi.Split(argument, &old); err != nil {
			return nil, err
		}
		return f.register(Registration{
			QPN: ib.QPN(old.QPN), Class: old.Class, ClassVersion: old.ClassVersion, Methods: old.Methods,
			OUI: ouiOf(old.OUI), RMPPVersion: old.RMPPVersion,
		}, f.headerLen)
	case RegisterAgent2:
		var r Registration
		if _, err := abi.Split(argument, &r); err != nil {
			return nil, err
		}
		return f.register(r, HeaderLen)
	case UnregisterAgent:
		var id AgentID
		if _, err := abi.Split(argument, &id); err != nil || id >= maxAgents || f.agents[id] == nil {
			return nil, invalid("there is no such agent")
		}
		f.unregister(f.agents[id])
		return nil, nil
	case EnablePKey:
		if f.settled {
			return nil, invalid("the header cannot change once an agent has been registered")
		}
		f.headerLen = HeaderLen
		return nil, nil
	}
	return nil, fmt.Errorf("ioctl %#x: %w", uint32(request), syscall.ENOTTY)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), syscall.EINVAL)
}

func (r *Registration) check() error {
	switch {
	case r.QPN > ib.GSIQPN || r.Flags&^userRMPP != 0:
		return invalid("QP %d with the flags %#x", r.QPN, r.Flags)
	case r.QPN != ib.GSIQPN:
		return fmt.Errorf("the port has no QP 0: %w", syscall.EPROTONOSUPPORT)
	case r.RMPPVersion > 1:
		return invalid("RMPP version %d", r.RMPPVersion)
	case r.Class == 0:
		return nil
	case r.Class > lastVendorClass || isSubnet(r.Class) || r.ClassVersion > maxClassVersion:
		return invalid("QP 1 has no class %#x of version %d", r.Class, r.ClassVersion)
	case r.OUI >= 1<<24 || hasOUI(r.Class) && r.OUI == 0:
		return invalid("class %#x with the OUI %#x", r.Class, r.OUI)
	case r.RMPPVersion != 0 && !hasRMPP(r.Class):
		return invalid("class %#x has no RMPP", r.Class)
	case r.Class == mad.ClassCM && r.ClassVersion == mad.ClassVersionCM && r.Methods.Has(mad.MethodSend):
		return invalid("the stack's connection manager has that method")
	}
	return nil
}

func (f *File) register(r Registration, headerLen int) ([]byte, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	p, a := f.port, &agent{Registration: r, file: f}
	id := slices.Index(f.agents[:], nil)
	if id < 0 {
		return nil, fmt.Errorf("a file can have %d agents: %w", maxAgents, syscall.ENOMEM)
	}
	if r.Class != 0 && r.Methods != (Methods{}) {
		others := p.services[a.service()]
		if slices.ContainsFunc(others, func(o *agent) bool { return o.Methods[0]&r.Methods[0]|o.Methods[1]&r.Methods[1] != 0 }) {
			return nil, invalid("another agent has one of those methods of class %#x", r.Class)
		}
		p.services[a.service()] = append(others, a)
	}
	// Numbers go round, so that a late response finds no stranger.
	for a.number == 0 || p.agents[a.number] != nil {
		p.lastNumber = (p.lastNumber + 1) % (1 << 24)
		a.number = p.lastNumber
	}
	a.ID, f.agents[id], p.agents[a.number] = AgentID(id), a, a
	if !f.settled {
		f.settled, f.headerLen = true, headerLen
	}
	return abi.Append(nil, a.ID), nil
}

func (f *File) unregister(a *agent) {
	p, s := f.port, a.service()
	f.agents[a.ID] = nil
	f.waiting = slices.DeleteFunc(f.waiting, func(r *request) bool { return r.agent == a })
	delete(p.agents, a.number)
	p.services[s] = slices.DeleteFunc(p.services[s], func(o *agent) bool { return o == a })
	if len(p.services[s]) == 0 {
		delete(p.services, s)
	}
}
