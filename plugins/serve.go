package plugins

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// Serve runs a driver for the stack that started this process, and exits when
// that stack ends, however it ends. It does not return.
func Serve(driver Driver) {
	if os.Getenv(wire.Handshake.MagicCookieKey) != wire.Handshake.MagicCookieValue {
		fmt.Fprintln(os.Stderr, "This is a Verbena driver. Name it in a [driver.NAME] table of the configuration, and the stack will run it.")
		os.Exit(2)
	}
	// The data path spins on two threads, and commands must still get through.
	runtime.GOMAXPROCS(max(3, runtime.GOMAXPROCS(0)))

	// go-plugin is about to replace os.Stderr.
	level := zap.NewAtomicLevelAt(zap.WarnLevel)
	encoder := zapcore.NewJSONEncoder(zapcore.EncoderConfig{
		LevelKey: "level", MessageKey: "msg",
		EncodeLevel: zapcore.LowercaseLevelEncoder, EncodeDuration: zapcore.StringDurationEncoder,
	})
	s := &server{
		driver: driver, level: level, log: zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level)),
		out: wire.NewOutbox[*pb.Response](),
	}
	var err error
	if s.side, err = fdpass.Conn(os.NewFile(wire.SideFD, "side socket")); err != nil {
		s.exit(fmt.Errorf("descriptor %d is not the stack's side socket: %w", wire.SideFD, err))
	}
	go s.watch()
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: wire.Handshake,
		Plugins:         plugin.PluginSet{wire.PluginName: &wire.Plugin{Driver: s}},
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.StaticStreamWindowSize(wire.Window), grpc.StaticConnWindowSize(wire.Window))...)
		},
		Logger: hclog.NewNullLogger(),
	})
	s.exit(nil)
}

// server is the driver's end of the protocol.
type server struct {
	pb.UnimplementedDriverServer
	level zap.AtomicLevel
	log   *zap.Logger
	side  *net.UnixConn
	out   *wire.Outbox[*pb.Response]

	// calls keeps Close from overlapping another call of the driver.
	calls   sync.Mutex
	driver  Driver
	started bool
}

// watch ends the process when the side socket closes, which it does even if
// the stack is killed. It reads nothing, so it cannot be held up.
func (s *server) watch() {
	s.exit(fdpass.With(s.side, func(fd int) error {
		for hangUp := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}; hangUp[0].Revents == 0; {
			_, _ = unix.Poll(hangUp, -1) // Only a signal can make it fail.
		}
		return nil
	}))
}

func (s *server) exit(err error) {
	// A driver that is stuck must not outlive its stack either.
	time.AfterFunc(wire.StopGrace, func() { os.Exit(1) })
	s.calls.Lock()
	if s.started && err == nil {
		err = s.driver.Close()
	}
	if err != nil {
		s.log.Error("driver failed", zap.Error(err))
		os.Exit(1)
	}
	os.Exit(0)
}

// Session implements the Driver service.
func (s *server) Session(stream grpc.BidiStreamingServer[pb.Request, pb.Response]) error {
	// A failure to send also ends Recv.
	go s.out.Drain(stream.Context().Done(), stream.Send) //nolint:errcheck // See above.
	for {
		request, err := stream.Recv()
		if err != nil {
			s.exit(nil)
		}
		var files []*os.File
		if request.GetFiles() > 0 {
			_, files, _ = fdpass.Receive(s.side, make([]byte, 1)) // A failure shows in their number.
		}
		reply := &pb.Reply{Id: request.GetId()}
		if len(files) != int(request.GetFiles()) {
			fdpass.CloseAll(files...)
			err = fmt.Errorf("the driver could not take the request's descriptors: %w", syscall.EMFILE)
		} else {
			s.calls.Lock()
			err = s.dispatch(request, files, reply)
			s.calls.Unlock()
		}
		if request.GetSendMad() == nil {
			reply.Failure = toFailure(err)
			s.out.Put(&pb.Response{Body: &pb.Response_Reply{Reply: reply}})
		}
	}
}

// ReceiveMAD implements Stack.
func (s *server) ReceiveMAD(d Datagram) bool {
	return s.out.Offer(&pb.Response{Body: &pb.Response_Mad{Mad: &pb.Datagram{
		Device: uint32(d.Device), Port: uint32(d.Port), Route: wire.ToRoute(d.Route),
		RemoteQp: uint32(d.RemoteQP), Pkey: uint32(d.PKey), Mad: d.MAD[:],
	}}})
}

// Raise implements Stack.
func (s *server) Raise(e Event) {
	s.out.Put(&pb.Response{Body: &pb.Response_Event{Event: &pb.Event{
		Type: uint32(e.Type), Device: uint32(e.Device), Port: uint32(e.Port), Serial: e.Serial,
		Object: &pb.Object{Context: uint64(e.Context), Handle: uint32(e.Handle)},
	}}})
}
