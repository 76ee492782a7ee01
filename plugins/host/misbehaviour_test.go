package host_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-plugin"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/plugins/host"
	"github.com/verbena-rdma/verbena/plugins/internal/pb"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

type stream = grpc.BidiStreamingServer[pb.Request, pb.Response]

func forever(response *pb.Response) func(stream) error {
	return func(s stream) (err error) {
		for err == nil {
			err = s.Send(response)
		}
		return err
	}
}

// rogues say what a driver that does without package plugins sends in place of
// its second answer, and what the stack must say of that.
var rogues = map[string]struct {
	act  func(stream) error
	says string
}{
	"stray reply": {forever(&pb.Response{Body: &pb.Response_Reply{Reply: &pb.Reply{Id: 77}}}), "answered request 77, which is not waiting"},
	"short MAD":   {forever(&pb.Response{Body: &pb.Response_Mad{Mad: &pb.Datagram{Mad: []byte{1}}}}), "a MAD of 1 bytes"},
	"huge":        {func(s stream) error { return s.SendMsg(wrapperspb.Bytes(make([]byte, 33<<20))) }, "larger than max"},
	"garbage":     {func(s stream) error { return s.SendMsg(wrapperspb.Bytes([]byte{0xFF})) }, "failed to unmarshal"},
}

const rogueEnv = "ROGUE"

type rogue struct {
	pb.UnimplementedDriverServer
	act func(stream) error
}

func (r rogue) Session(s stream) error {
	if r.act != nil {
		first := must.Get(s.Recv())
		must.Do(s.Send(&pb.Response{Body: &pb.Response_Reply{Reply: &pb.Reply{Id: first.GetId()}}}))
		must.Get(s.Recv())
		_ = r.act(s)
	}
	time.Sleep(time.Minute)
	return nil
}

func init() {
	switch name, isRogue := os.LookupEnv(rogueEnv); {
	case name == "no gRPC":
		listener := must.Get(net.Listen("unix", filepath.Join(os.Getenv(plugin.EnvUnixSocketDir), "socket")))
		fmt.Printf("1|1|unix|%s|grpc\n", listener.Addr())
		time.Sleep(time.Minute)
	case isRogue:
		driver := pb.DriverServer(rogue{act: rogues[name].act})
		if name == "no session" {
			driver = pb.UnimplementedDriverServer{}
		}
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig: wire.Handshake, GRPCServer: plugin.DefaultGRPCServer, Plugins: plugin.PluginSet{wire.PluginName: &wire.Plugin{Driver: driver}},
		})
		os.Exit(0)
	}
}

// script is a driver whose shell line can start this program as $0.
func script(line string) host.Program {
	return host.Program{Name: "mine", Path: "/bin/sh", Args: []string{"-c", line, must.Get(os.Executable())}}
}

func asRogue(name string) host.Program { return script(fmt.Sprintf(`%s=%q exec "$0"`, rogueEnv, name)) }

const asEcho = `VERBENA_BUILTIN_DRIVER=echo exec "$0"`

func TestProgramsThatCannotStart(t *testing.T) {
	file := func(mode os.FileMode) string {
		path := filepath.Join(t.TempDir(), "driver")
		must.Do(os.WriteFile(path, []byte("text"), mode))
		return path
	}
	for want, program := range map[string]host.Program{
		"not built into": {},
		"does not exist; correct path in [driver.mine]": {Path: t.TempDir() + "/absent"},
		"is a directory":                   {Path: t.TempDir()},
		"is not executable":                {Path: file(0o644)},
		"cannot be run: exec format error": {Path: file(0o755)},
		fmt.Sprintf("has the checksum %x", sha256.Sum256([]byte("text"))): {Path: file(0o755), SHA256: make([]byte, sha256.Size)},

		"(exit status 3) before the handshake was complete; a driver's main":  script("exit 3"),
		`(exit status 1) before the handshake was complete, saying "no luck"`: script("printf 'no luck' >&2; exit 1"),
		"(exit status 4)":                         script("sleep 100 & exit 4"),
		"speaks version 2 of the driver protocol": script("echo '1|2|unix|socket|grpc'; sleep 100"),
		"must listen on a Unix socket":            script("echo '1|1|tcp|nowhere|grpc'; sleep 100"),
		"unsupported plugin protocol":             script("echo '1|1|unix|socket|netrpc'; sleep 100"),
		"its handshake has a certificate":         script("echo '1|1|unix|socket|grpc|" + strings.Repeat("MIIB", 40) + "'; sleep 100"),
		`protocol ""`:                             script("echo '1|1|unix|socket|'; sleep 100"),
		"absent too: connect: no such file":       script(`echo "1|1|unix|$PLUGIN_UNIX_SOCKET_DIR/absent too|grpc||false|||"; sleep 100`),
		"no such file":                            script(`echo "1|1|unix|$PLUGIN_UNIX_SOCKET_DIR/absent|grpc"; sleep 100`),
		"it broke the driver protocol":            asRogue("no session"),
	} {
		program.Name = "mine"
		dir := t.TempDir()
		_, err := host.Launch(host.Options{Program: program, SocketDir: dir, Log: zap.NewNop()})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), `starting driver "mine": `) {
			t.Errorf("got %v, want %q", err, want)
		}
		if left := must.Get(os.ReadDir(dir)); len(left) != 0 {
			t.Errorf("%s: left %v", want, left)
		}
	}
}

func TestAStartThatNeverEnds(t *testing.T) {
	for name, program := range map[string]host.Program{
		"silent":       script("sleep 100; true"),
		"noisy":        script("yes; true"),
		"one line":     script("cat /dev/zero >&2"),
		"no gRPC":      asRogue("no gRPC"),
		"never answer": asRogue("mute"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := host.Launch(host.Options{Program: program, SocketDir: t.TempDir(), Log: zap.NewNop(), StartTimeout: 500 * time.Millisecond})
			if err == nil || !strings.Contains(err.Error(), "has not completed the handshake in 500ms") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestNoiseDoesNotSpoilAStart(t *testing.T) {
	r := launch(t, script(`echo first; head -c 100000 /dev/zero | tr '\0' x; echo; printf unfinished; `+asEcho))
	must.Get(r.Call(t.Context(), host.Describe{}))
	r.Stop()
	for _, line := range []string{"first", strings.Repeat("x", 8<<10), "unfinished"} {
		if r.logged.FilterField(zap.ByteString("line", []byte(line))).Len() != 1 {
			t.Errorf("%.20q was not logged once", line)
		}
	}
}

func TestAFloodOfOutputIsCutShort(t *testing.T) {
	const lines = 50_000
	for _, to := range []string{"", ">&2"} {
		core, logged := observer.New(zap.WarnLevel)
		began := time.Now()
		p := must.Get(host.Launch(host.Options{
			Program: script(fmt.Sprintf("yes | head -n %d %s; %s", lines, to, asEcho)), SocketDir: t.TempDir(), Log: zap.New(core),
		}))
		must.Get(p.Call(t.Context(), host.Describe{}))
		p.Stop()
		shown, dropped := logged.FilterMessage("driver output").Len(), 0
		for _, entry := range logged.FilterFieldKey("lines").All() {
			dropped += int(entry.Context[0].Integer)
		}
		if allowed := 200 + 10*time.Since(began).Seconds(); float64(shown) > allowed || shown+dropped != lines {
			t.Errorf("%d lines were shown, of %.0f allowed, and %d are said to be dropped", shown, allowed, dropped)
		}
		if logged.FilterMessageSnippet("floods its standard output or error").FilterLevelExact(zap.ErrorLevel).Len() == 0 {
			t.Error("the flood was not reported")
		}
	}
}

func TestADriverThatSendsNonsenseIsKilled(t *testing.T) {
	for name, r := range rogues {
		p := must.Get(host.Launch(host.Options{Program: asRogue(name), SocketDir: t.TempDir(), Log: zap.NewNop()}))
		if _, err := p.Call(t.Context(), host.Counters{}); !errors.Is(err, host.ErrProtocol) || !strings.Contains(err.Error(), r.says) {
			t.Errorf("%s: got %v, want %q", name, err, r.says)
		}
		p.Stop()
	}
}

func TestWhatADriverStartedEndsWithIt(t *testing.T) {
	r := launch(t, script(`sleep 100 & echo $! >"$PLUGIN_UNIX_SOCKET_DIR/pid"; `+asEcho))
	stat := "/proc/" + strings.TrimSpace(string(must.Get(os.ReadFile(filepath.Join(r.dir, "pid"))))) + "/stat"
	r.Kill()
	<-r.Exited()
	for began := time.Now(); time.Since(began) < 20*time.Second; time.Sleep(time.Millisecond) {
		if content, err := os.ReadFile(stat); err != nil || strings.Contains(string(content), ") Z ") {
			return
		}
	}
	t.Error("the driver's child lives on")
}

func TestADriverCannotHaveAFileRemoved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "precious")
	must.Do(os.WriteFile(path, nil, 0o600))
	_, err := host.Launch(host.Options{Program: script("echo '1|1|unix|" + path + "|grpc'; sleep 100"), SocketDir: t.TempDir(), Log: zap.NewNop()})
	if _, statErr := os.Stat(path); err == nil || statErr != nil {
		t.Errorf("Launch gave %v, and the file %v", err, statErr)
	}
}

// A stack has these if a plugin of some other program has started it.
func TestInheritedPluginVariablesAreIgnored(t *testing.T) {
	for name, value := range map[string]string{
		"CLIENT_CERT": "x", "MULTIPLEX_GRPC": "true", "UNIX_SOCKET_GROUP": "no-such-group", "UNIX_SOCKET_DIR": "/absent",
		"PROTOCOL_VERSIONS": "7", "MIN_PORT": "x", "MAX_PORT": "x",
	} {
		t.Setenv("PLUGIN_"+name, value)
	}
	process, err := host.Launch(host.Options{Program: script(asEcho), SocketDir: t.TempDir(), Log: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	process.Stop()
}
