package plugins

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"

	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// dispatch turns a request into a call of the driver, and returns the reply.
func (s *server) dispatch(request *pb.Request, files []*os.File) (reply *pb.Reply, err error) {
	reply = new(pb.Reply)
	verbs, hasVerbs := s.driver.(Verbs)
	switch body := request.GetBody().(type) {
	case *pb.Request_Identify:
		reply.Identity = identify(s.driver)
	case *pb.Request_Describe:
		var attr ib.DeviceAttr
		if attr, err = s.driver.Describe(wire.Decode[DeviceSpec](body.Describe)); !hasVerbs {
			attr.Limits.QPs = 0
		}
		reply.Device = wire.Encode[pb.DeviceAttr](attr)
	case *pb.Request_SetLogLevel:
		err = s.level.UnmarshalText([]byte(body.SetLogLevel))
	case *pb.Request_Start:
		err = s.start(body.Start, files)
	case *pb.Request_AddDevice:
		err = s.driver.AddDevice(wire.Decode[DeviceSpec](body.AddDevice))
	case *pb.Request_RemoveDevice:
		err = s.driver.RemoveDevice(DeviceID(body.RemoveDevice))
	case *pb.Request_SendMad:
		s.driver.SendMAD(wire.Decode[Datagram](body.SendMad))
	case *pb.Request_List:
		if listing, ok := s.driver.(Listing); ok {
			reply.Tables = toTables(listing.List(DeviceID(body.List)))
		}
	case *pb.Request_Counters:
		if counting, ok := s.driver.(Counting); ok {
			for _, port := range counting.Counters() {
				reply.Counters = append(reply.Counters, wire.Encode[pb.PortCounters](port))
			}
		}
	default:
		if !hasVerbs || commandIn(request) == nil {
			fdpass.CloseAll(files...)
			return reply, fmt.Errorf("the driver has no such command: %w", syscall.EOPNOTSUPP)
		}
		var result Result
		result, err = verbs.Execute(wire.DecodeCommand[Command](commandIn(request), request, files))
		reply = wire.Encode[pb.Reply](result)
	}
	return reply, err
}

// handle serves a request, and answers it unless it is a datagram.
func (s *server) handle(request *pb.Request, files []*os.File) {
	reply, err := new(pb.Reply), s.check(request, files)
	if err == nil {
		reply, err = s.dispatch(request, files)
	} else {
		fdpass.CloseAll(files...)
	}
	if request.GetSendMad() == nil {
		reply.Id, reply.Failure = request.GetId(), toFailure(err)
		s.out.Put(&pb.Response{Body: &pb.Response_Reply{Reply: reply}})
	}
}

// check says why a request cannot be served.
func (s *server) check(request *pb.Request, files []*os.File) error {
	if len(files) != int(request.GetFiles()) {
		return fmt.Errorf("the driver could not take the request's descriptors: %w", syscall.EMFILE)
	}
	switch request.GetBody().(type) {
	case *pb.Request_Identify, *pb.Request_Describe, *pb.Request_SetLogLevel, *pb.Request_Start:
	default:
		if !s.started {
			return fmt.Errorf("the driver has not started: %w", syscall.ENODEV)
		}
	}
	return nil
}

func (s *server) start(m *pb.Start, files []*os.File) error {
	if err := s.level.UnmarshalText([]byte(m.GetLogLevel())); err != nil {
		return err
	}
	files = append(files, nil, nil)
	err := s.driver.Start(Env{Stack: s, State: files[0], Capture: files[1], Log: s.log, TimeScale: m.GetTimeScale(), Notify: s.notify})
	s.started = err == nil
	return err
}

// ReceiveMAD implements Stack.
func (s *server) ReceiveMAD(d Datagram) bool {
	return s.out.Offer(&pb.Response{Body: &pb.Response_Mad{Mad: wire.Encode[pb.Datagram](d)}})
}

// Raise implements Stack.
func (s *server) Raise(e Event) {
	s.out.Put(&pb.Response{Body: &pb.Response_Event{Event: wire.Encode[pb.Event](e)}})
}

func (s *server) notify(n Notice) {
	s.out.Offer(&pb.Response{Body: &pb.Response_Notice{Notice: wire.Encode[pb.Notice](n)}})
}

func toFailure(err error) *pb.Failure {
	if err == nil {
		return nil
	}
	var mistakes []*pb.Failure
	for _, spec := range human.Mistakes[*SpecError](err) {
		mistakes = append(mistakes, &pb.Failure{Errno: uint32(syscall.EINVAL), Key: wire.ValidText(spec.Key), Message: wire.ValidText(spec.Problem), Remedy: wire.ValidText(spec.Remedy)})
	}
	if len(mistakes) > 0 {
		mistakes[0].Also = mistakes[1:min(len(mistakes), wire.MaxMistakes)]
		return mistakes[0]
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		errno = syscall.EIO
	}
	return &pb.Failure{Errno: uint32(errno), Message: wire.ValidText(err.Error())}
}

// identify says what a driver is. Its version is the one that the go command
// stamped on its program, from the module or its repository's tag.
func identify(driver Driver) *pb.Identity {
	identity := new(pb.Identity)
	if info, ok := debug.ReadBuildInfo(); ok {
		identity.Version = info.Main.Version
	}
	if _, ok := driver.(Verbs); ok {
		identity.Capabilities = append(identity.Capabilities, wire.CapabilityVerbs)
	}
	_, identity.KeepsRegions = driver.(interface{ KeepsRegions() })
	if _, ok := driver.(Counting); ok {
		identity.Capabilities = append(identity.Capabilities, "counters")
	}
	if _, ok := driver.(Listing); ok {
		identity.Capabilities = append(identity.Capabilities, "tables")
	}
	return identity
}
