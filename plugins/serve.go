package plugins

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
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
	}
	socket, err := fdpass.NewSocket(wire.SideFD)
	if err != nil {
		s.exit(fmt.Errorf("descriptor %d is not the stack's side socket: %w", wire.SideFD, err))
	}
	s.side = wire.NewSide(socket)
	// The socket closes even if the stack is killed, and nothing can hold this up.
	go func() { s.side.AwaitHangUp(); s.exit(nil) }()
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
	side  *wire.Side
	out   *wire.Outbox[*pb.Response]

	// calls keeps Close from overlapping another call of the driver.
	calls   sync.Mutex
	driver  Driver
	started bool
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

// handleAlone is handle for a goroutine other than the driver's own.
func (s *server) handleAlone(request *pb.Request, files []*os.File) {
	s.calls.Lock()
	defer s.calls.Unlock()
	s.handle(request, files)
}

// Session implements the Driver service.
func (s *server) Session(stream grpc.BidiStreamingServer[pb.Request, pb.Response]) error {
	request, err := stream.Recv()
	if request.GetOffersSideSocket() {
		reply := &pb.Reply{Id: request.GetId(), Identity: identify(s.driver)}
		reply.Identity.AcceptsSideSocket = true
		go s.serveSideSocket()
		_ = stream.Send(&pb.Response{Body: &pb.Response_Reply{Reply: reply}}) // A failure ends the context too.
		<-stream.Context().Done()
		s.exit(nil)
	}

	s.out = wire.NewOutbox(func(*pb.Response) bool { return false })
	go s.out.Drain(stream.Context().Done(), stream.Send) //nolint:errcheck // A failure to send also ends Recv.
	for ; err == nil; request, err = stream.Recv() {
		var files []*os.File
		if request.GetFiles() > 0 {
			s.side.AwaitReadable()
			_, files, _ = s.side.TryReceive(make([]byte, 1)) // A failure shows in their number.
		}
		s.handleAlone(request, files)
	}
	s.exit(nil)
	return nil
}
