package host

import (
	"errors"
	"os"
	"slices"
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
	encode(to *outgoing)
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
	// List is answered in Reply.Tables.
	List struct{ Device plugins.DeviceID }
	// SetLogLevel replaces the level that Start gave.
	SetLogLevel struct{ Level zapcore.Level }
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
	identity *pb.Identity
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
		Result: wire.Decode[plugins.Result](in), Device: wire.Decode[ib.DeviceAttr](in.GetDevice()),
		identity: in.GetIdentity(), Tables: fromTables(in.GetTables()),
	}
	for _, port := range in.GetCounters() {
		out.Counters = append(out.Counters, wire.Decode[plugins.PortCounters](port))
	}
	return out
}

func levelName(level zapcore.Level) string {
	return min(max(level, zapcore.DebugLevel), zapcore.ErrorLevel).String()
}

func (r Describe) encode(to *outgoing) {
	to.request.Body = &pb.Request_Describe{Describe: wire.Encode[pb.Device](r.Spec)}
}

func (r Start) encode(to *outgoing) {
	to.request.Body = &pb.Request_Start{Start: &pb.Start{LogLevel: levelName(r.LogLevel), TimeScale: r.TimeScale}}
	to.files = []*os.File{r.State}
	if r.Capture != nil {
		to.files = append(to.files, r.Capture)
	}
}

func (r SetLogLevel) encode(to *outgoing) {
	to.request.Body = &pb.Request_SetLogLevel{SetLogLevel: levelName(r.Level)}
}

func (r AddDevice) encode(to *outgoing) {
	to.request.Body = &pb.Request_AddDevice{AddDevice: wire.Encode[pb.Device](r.Spec)}
}

func (r RemoveDevice) encode(to *outgoing) {
	to.request.Body = &pb.Request_RemoveDevice{RemoveDevice: uint32(r.Device)}
}

func (Counters) encode(to *outgoing)  { to.request.Body = &pb.Request_Counters{Counters: &pb.Nothing{}} }
func (r List) encode(to *outgoing)    { to.request.Body = &pb.Request_List{List: uint32(r.Device)} }
func (r Execute) encode(to *outgoing) { to.request, to.files = wire.EncodeCommand(r.Command) }

// fromTables leaves out a table whose cells do not make whole rows.
func fromTables(in []*pb.Table) (tables []plugins.Table) {
	shown := func(cells []string) (out []string) {
		for _, cell := range cells {
			out = append(out, printable(cell, maxMessage))
		}
		return out
	}
	for _, t := range in {
		if width := len(t.GetColumns()); width > 0 && len(t.GetCells())%width == 0 {
			tables = append(tables, plugins.Table{
				Name: printable(t.GetName(), maxMessage), Columns: shown(t.GetColumns()),
				Rows: slices.Collect(slices.Chunk(shown(t.GetCells()), width)), Omitted: int(t.GetOmitted()),
			})
		}
	}
	return tables
}
