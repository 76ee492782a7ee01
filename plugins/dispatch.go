package plugins

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// dispatch turns a request into a call of the driver, and fills in the reply.
func (s *server) dispatch(request *pb.Request, files []*os.File, reply *pb.Reply) error {
	verbs, hasVerbs := s.driver.(Verbs)
	switch body := request.GetBody().(type) {
	case *pb.Request_Identify:
		reply.Identity = identify(s.driver)
		return nil
	case *pb.Request_Describe:
		attr, err := s.driver.Describe(fromDevice(body.Describe))
		if !hasVerbs {
			attr.Limits.QPs = 0
		}
		reply.Device = wire.ToDeviceAttr(attr)
		return err
	case *pb.Request_SetLogLevel:
		return s.level.UnmarshalText([]byte(body.SetLogLevel))
	case *pb.Request_Start:
		if err := s.level.UnmarshalText([]byte(body.Start.GetLogLevel())); err != nil {
			return err
		}
		err := s.driver.Start(Env{
			Stack: s, State: file(files, 0), Capture: file(files, 1), Log: s.log, TimeScale: body.Start.GetTimeScale(), Notify: s.notify,
		})
		s.started = err == nil
		return err
	}
	if !s.started {
		fdpass.CloseAll(files...)
		return fmt.Errorf("the driver has not started: %w", syscall.ENODEV)
	}

	switch body := request.GetBody().(type) {
	case *pb.Request_AddDevice:
		return s.driver.AddDevice(fromDevice(body.AddDevice))
	case *pb.Request_RemoveDevice:
		return s.driver.RemoveDevice(DeviceID(body.RemoveDevice))
	case *pb.Request_SendMad:
		in := body.SendMad
		d := Datagram{
			Device: DeviceID(in.GetDevice()), Port: ib.PortNum(in.GetPort()), Route: wire.FromRoute(in.GetRoute()),
			RemoteQP: ib.QPN(in.GetRemoteQp()), PKey: ib.PKey(in.GetPkey()),
		}
		copy(d.MAD[:], in.GetMad())
		s.driver.SendMAD(d)
		return nil
	case *pb.Request_List:
		if listing, ok := s.driver.(Listing); ok {
			reply.Tables = toTables(listing.List(DeviceID(body.List)))
		}
		return nil
	case *pb.Request_Counters:
		if counting, ok := s.driver.(Counting); ok {
			for _, c := range counting.Counters() {
				reply.Counters = append(reply.Counters, &pb.PortCounters{Device: uint32(c.Device), Port: uint32(c.Port), Values: c.Values})
			}
		}
		return nil
	}

	command := fromCommand(request, files)
	if command == nil || !hasVerbs {
		fdpass.CloseAll(files...)
		return fmt.Errorf("the driver has no such command: %w", syscall.EOPNOTSUPP)
	}
	result, err := verbs.Execute(command)
	reply.EventsSent, reply.SrqLimit, reply.Tallies = result.EventsSent, result.Limit, toTallies(result.Tallies)
	if _, ok := command.(QueryQP); ok {
		reply.QpAttr = wire.ToQPAttr(result.Attr)
	}
	return err
}

func file(files []*os.File, i int) *os.File {
	if i < len(files) {
		return files[i]
	}
	return nil
}

func toFailure(err error) *pb.Failure {
	if err == nil {
		return nil
	}
	var mistakes []*pb.Failure
	for _, spec := range human.Mistakes[*SpecError](err) {
		mistakes = append(mistakes, &pb.Failure{Errno: uint32(syscall.EINVAL), Key: text(spec.Key), Message: text(spec.Problem), Remedy: text(spec.Remedy)})
	}
	if len(mistakes) > 0 {
		mistakes[0].Also = mistakes[1:min(len(mistakes), wire.MaxMistakes)]
		return mistakes[0]
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		errno = syscall.EIO
	}
	return &pb.Failure{Errno: uint32(errno), Message: text(err.Error())}
}

// text makes a driver's words fit to send. Invalid UTF-8 would end the stream.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func fromDevice(d *pb.Device) DeviceSpec {
	spec := DeviceSpec{ID: DeviceID(d.GetId()), Name: d.GetName(), GUID: ib.GUID(d.GetGuid()), Options: Options(d.GetOptions())}
	for _, p := range d.GetPorts() {
		address, _ := netip.AddrFromSlice(p.GetAddress())
		spec.Ports = append(spec.Ports, PortSpec{Address: address, MTU: ib.MTU(p.GetMtu()), LID: ib.LID(p.GetLid())})
	}
	spec.Peers = wire.FromPeers(d.GetPeers())
	return spec
}

func fromObject(o *pb.Object) (ContextID, Handle) {
	return ContextID(o.GetContext()), Handle(o.GetHandle())
}

// fromCommand returns nil for a command that this release does not know.
func fromCommand(request *pb.Request, files []*os.File) Command {
	switch body := request.GetBody().(type) {
	case *pb.Request_Resume:
		return Resume{EventsSeen: body.Resume.GetEventsSeen(), Flush: body.Resume.GetFlush()}
	case *pb.Request_OpenContext:
		in := body.OpenContext
		return OpenContext{
			Context: ContextID(in.GetContext()), Device: DeviceID(in.GetDevice()), PID: int(in.GetPid()), Guard: in.GetGuard(),
			Queues: file(files, 0), Doorbell: file(files, 1), Memory: file(files, 2),
		}
	case *pb.Request_CloseContext:
		return CloseContext{Context: ContextID(body.CloseContext)}
	case *pb.Request_OpenChannel:
		context, channel := fromObject(body.OpenChannel)
		return OpenChannel{Context: context, Channel: channel, Events: file(files, 0)}
	case *pb.Request_CloseChannel:
		context, channel := fromObject(body.CloseChannel)
		return CloseChannel{Context: context, Channel: channel}
	case *pb.Request_RegisterMr:
		in := body.RegisterMr
		context, key := fromObject(in.GetMr())
		return RegisterMR{
			Context: context, Key: ib.Key(key), PD: Handle(in.GetPd()), Access: ib.Access(in.GetAccess()),
			Addr: in.GetAddr(), Length: in.GetLength(), IOVA: in.GetIova(), Backing: file(files, 0), Process: ProcessID(in.GetProcess()),
		}
	case *pb.Request_AddProcess:
		in := body.AddProcess
		return AddProcess{
			Context: ContextID(in.GetContext()), Process: ProcessID(in.GetProcess()), PID: int(in.GetPid()), Guard: in.GetGuard(), Memory: file(files, 0),
		}
	case *pb.Request_RemoveProcess:
		return RemoveProcess{Context: ContextID(body.RemoveProcess.GetContext()), Process: ProcessID(body.RemoveProcess.GetProcess())}
	case *pb.Request_DeregisterMr:
		context, key := fromObject(body.DeregisterMr)
		return DeregisterMR{Context: context, Key: ib.Key(key)}
	case *pb.Request_CreateAh:
		in := body.CreateAh
		context, ah := fromObject(in.GetAh())
		return CreateAH{Context: context, AH: ah, PD: Handle(in.GetPd()), Address: wire.FromAddress(in.GetAddress())}
	case *pb.Request_DestroyAh:
		context, ah := fromObject(body.DestroyAh)
		return DestroyAH{Context: context, AH: ah}
	case *pb.Request_CreateCq:
		in := body.CreateCq
		context, cq := fromObject(in.GetCq())
		return CreateCQ{Context: context, CQ: cq, Ring: wire.FromRing(in.GetRing()), Channel: Handle(in.GetChannel()), Cookie: in.GetCookie()}
	case *pb.Request_DestroyCq:
		context, cq := fromObject(body.DestroyCq)
		return DestroyCQ{Context: context, CQ: cq}
	case *pb.Request_CreateQp:
		in := body.CreateQp
		context, qp := fromObject(in.GetQp())
		return CreateQP{
			Context: context, QP: qp, PD: Handle(in.GetPd()), SendCQ: Handle(in.GetSendCq()), RecvCQ: Handle(in.GetRecvCq()),
			QPN: ib.QPN(in.GetQpn()), Type: ib.QPType(in.GetType()), SignalAll: in.GetSignalAll(), SRQ: Handle(in.GetSrq()),
			SendRing: wire.FromRing(in.GetSendRing()), RecvRing: wire.FromRing(in.GetRecvRing()),
			Cap: ib.QPCap{
				SendWRs: in.GetSendWrs(), RecvWRs: in.GetRecvWrs(), SendSGEs: in.GetSendSges(), RecvSGEs: in.GetRecvSges(),
				InlineBytes: in.GetInlineBytes(),
			},
		}
	case *pb.Request_ModifyQp:
		in := body.ModifyQp
		context, qp := fromObject(in.GetQp())
		return ModifyQP{Context: context, QP: qp, Attr: wire.FromQPAttr(in.GetAttr()), Mask: ib.QPAttrMask(in.GetMask()), Serial: in.GetSerial()}
	case *pb.Request_QueryQp:
		context, qp := fromObject(body.QueryQp)
		return QueryQP{Context: context, QP: qp}
	case *pb.Request_DestroyQp:
		context, qp := fromObject(body.DestroyQp)
		return DestroyQP{Context: context, QP: qp}
	}
	return fromFaults(request)
}
