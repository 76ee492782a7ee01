package host

import (
	"errors"
	"os"
	"syscall"

	"go.uber.org/zap/zapcore"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// Request is a call of a driver that gets a [Reply]. Files in it stay the
// caller's; the driver gets copies.
type Request interface {
	encode() (*pb.Request, []*os.File)
}

// The requests, one for each method of a driver.
type (
	// Describe is answered in Reply.Device.
	Describe struct{ Spec plugins.DeviceSpec }
	// Start gives a process its surroundings.
	Start struct {
		// Capture may be nil.
		State, Capture *os.File
		LogLevel       zapcore.Level
		TimeScale      float64
	}
	// AddDevice brings a device up.
	AddDevice struct{ Spec plugins.DeviceSpec }
	// RemoveDevice takes a device down.
	RemoveDevice struct{ Device plugins.DeviceID }
	// Counters is answered in Reply.Counters.
	Counters struct{}
	// Execute is answered in Reply.Result.
	Execute struct{ Command plugins.Command }
)

// Reply is a driver's answer. Err wraps one or more *plugins.SpecError, or wraps an errno.
type Reply struct {
	Err      error
	Device   ib.DeviceAttr
	Counters []plugins.PortCounters
	Tables   []plugins.Table
	Result   plugins.Result
	identity Identity
}

// driverError carries a driver's own words along with its errno.
type driverError struct {
	message string
	errno   syscall.Errno
}

func (e driverError) Error() string { return e.message }
func (e driverError) Unwrap() error { return e.errno }

// maxMessage bounds what is shown of a driver's words.
const maxMessage = 1000

func fromMistakes(first *pb.Failure) error {
	var errs []error
	all := append([]*pb.Failure{first}, first.GetAlso()...)
	for _, f := range all[:min(len(all), wire.MaxMistakes)] {
		errs = append(errs, &plugins.SpecError{
			Key: printable(f.GetKey(), maxMessage), Problem: printable(f.GetMessage(), maxMessage), Remedy: printable(f.GetRemedy(), maxMessage),
		})
	}
	return errors.Join(errs...)
}

func fromReply(in *pb.Reply) Reply {
	const maxErrno = 4095
	message := printable(in.GetFailure().GetMessage(), maxMessage)
	switch f := in.GetFailure(); {
	case f.GetKey() != "" || f.GetRemedy() != "":
		return Reply{Err: fromMistakes(f)}
	case f != nil && (f.GetErrno() == 0 || f.GetErrno() > maxErrno):
		return Reply{Err: driverError{message, syscall.EIO}}
	case f != nil:
		return Reply{Err: driverError{message, syscall.Errno(f.GetErrno())}}
	}
	out := Reply{
		Device: wire.FromDeviceAttr(in.GetDevice()), identity: fromIdentity(in.GetIdentity()), Tables: fromTables(in.GetTables()),
		Result: plugins.Result{
			Attr: wire.FromQPAttr(in.GetQpAttr()), EventsSent: in.GetEventsSent(), Limit: in.GetSrqLimit(), Tallies: fromTallies(in.GetTallies()),
		},
	}
	for _, c := range in.GetCounters() {
		out.Counters = append(out.Counters, plugins.PortCounters{
			Device: plugins.DeviceID(c.GetDevice()), Port: ib.PortNum(c.GetPort()), Values: c.GetValues(),
		})
	}
	return out
}

func toDevice(spec plugins.DeviceSpec) *pb.Device {
	out := &pb.Device{Id: uint32(spec.ID), Name: spec.Name, Guid: uint64(spec.GUID), Options: string(spec.Options)}
	for _, p := range spec.Ports {
		out.Ports = append(out.Ports, &pb.Port{Address: p.Address.AsSlice(), Mtu: uint32(p.MTU), Lid: uint32(p.LID)})
	}
	out.Peers = wire.ToPeers(spec.Peers)
	return out
}

func (r Describe) encode() (*pb.Request, []*os.File) { //nolint:unparam // It implements Request.
	return &pb.Request{Body: &pb.Request_Describe{Describe: toDevice(r.Spec)}}, nil
}

func (r Start) encode() (*pb.Request, []*os.File) {
	return &pb.Request{Body: &pb.Request_Start{Start: &pb.Start{LogLevel: levelName(r.LogLevel), TimeScale: r.TimeScale}}}, present(r.State, r.Capture)
}

func (r AddDevice) encode() (*pb.Request, []*os.File) {
	return &pb.Request{Body: &pb.Request_AddDevice{AddDevice: toDevice(r.Spec)}}, nil
}

func (r RemoveDevice) encode() (*pb.Request, []*os.File) { //nolint:unparam // It implements Request.
	return &pb.Request{Body: &pb.Request_RemoveDevice{RemoveDevice: uint32(r.Device)}}, nil
}

func (Counters) encode() (*pb.Request, []*os.File) { //nolint:unparam // It implements Request.
	return &pb.Request{Body: &pb.Request_Counters{Counters: &pb.Nothing{}}}, nil
}

// present leaves out the last file if it is nil.
func present(files ...*os.File) []*os.File {
	if last := len(files) - 1; files[last] == nil {
		return files[:last]
	}
	return files
}

func object(context plugins.ContextID, handle plugins.Handle) *pb.Object {
	return &pb.Object{Context: uint64(context), Handle: uint32(handle)}
}

func (r Execute) encode() (out *pb.Request, files []*os.File) {
	out = new(pb.Request)
	switch c := r.Command.(type) {
	case plugins.Resume:
		out.Body = &pb.Request_Resume{Resume: &pb.Resume{EventsSeen: c.EventsSeen, Flush: c.Flush}}
	case plugins.OpenContext:
		out.Body = &pb.Request_OpenContext{OpenContext: &pb.OpenContext{
			Context: uint64(c.Context), Device: uint32(c.Device), Pid: uint32(c.PID), Guard: c.Guard,
		}}
		files = present(c.Queues, c.Doorbell, c.Memory)
	case plugins.CloseContext:
		out.Body = &pb.Request_CloseContext{CloseContext: uint64(c.Context)}
	case plugins.OpenChannel:
		out.Body, files = &pb.Request_OpenChannel{OpenChannel: object(c.Context, c.Channel)}, []*os.File{c.Events}
	case plugins.CloseChannel:
		out.Body = &pb.Request_CloseChannel{CloseChannel: object(c.Context, c.Channel)}
	case plugins.RegisterMR:
		out.Body = &pb.Request_RegisterMr{RegisterMr: &pb.RegisterMR{
			Mr: object(c.Context, plugins.Handle(c.Key)), Pd: uint32(c.PD), Access: uint32(c.Access),
			Addr: c.Addr, Length: c.Length, Iova: c.IOVA, Process: uint64(c.Process),
		}}
		files = present(c.Backing)
	case plugins.AddProcess:
		out.Body = &pb.Request_AddProcess{AddProcess: &pb.Process{Context: uint64(c.Context), Process: uint64(c.Process), Pid: uint32(c.PID), Guard: c.Guard}}
		files = present(c.Memory)
	case plugins.RemoveProcess:
		out.Body = &pb.Request_RemoveProcess{RemoveProcess: &pb.Process{Context: uint64(c.Context), Process: uint64(c.Process)}}
	case plugins.DeregisterMR:
		out.Body = &pb.Request_DeregisterMr{DeregisterMr: object(c.Context, plugins.Handle(c.Key))}
	case plugins.CreateAH:
		out.Body = &pb.Request_CreateAh{CreateAh: &pb.CreateAH{
			Ah: object(c.Context, c.AH), Pd: uint32(c.PD), Address: wire.ToAddress(c.Address),
		}}
	case plugins.DestroyAH:
		out.Body = &pb.Request_DestroyAh{DestroyAh: object(c.Context, c.AH)}
	case plugins.CreateCQ:
		out.Body = &pb.Request_CreateCq{CreateCq: &pb.CreateCQ{
			Cq: object(c.Context, c.CQ), Ring: wire.ToRing(c.Ring), Channel: uint32(c.Channel), Cookie: c.Cookie,
		}}
	case plugins.DestroyCQ:
		out.Body = &pb.Request_DestroyCq{DestroyCq: object(c.Context, c.CQ)}
	case plugins.CreateQP:
		out.Body = &pb.Request_CreateQp{CreateQp: &pb.CreateQP{
			Qp: object(c.Context, c.QP), Pd: uint32(c.PD), SendCq: uint32(c.SendCQ), RecvCq: uint32(c.RecvCQ),
			Qpn: uint32(c.QPN), Type: uint32(c.Type), SignalAll: c.SignalAll, Srq: uint32(c.SRQ),
			SendRing: wire.ToRing(c.SendRing), RecvRing: wire.ToRing(c.RecvRing),
			SendWrs: c.Cap.SendWRs, RecvWrs: c.Cap.RecvWRs, SendSges: c.Cap.SendSGEs, RecvSges: c.Cap.RecvSGEs,
			InlineBytes: c.Cap.InlineBytes,
		}}
	case plugins.ModifyQP:
		out.Body = &pb.Request_ModifyQp{ModifyQp: &pb.ModifyQP{
			Qp: object(c.Context, c.QP), Attr: wire.ToQPAttr(c.Attr), Mask: uint32(c.Mask), Serial: c.Serial,
		}}
	case plugins.QueryQP:
		out.Body = &pb.Request_QueryQp{QueryQp: object(c.Context, c.QP)}
	case plugins.DestroyQP:
		out.Body = &pb.Request_DestroyQp{DestroyQp: object(c.Context, c.QP)}
	default:
		encodeFaults(c, out)
	}
	return out, files
}
