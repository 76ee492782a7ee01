package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-plugin"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// outputGrace is how long the output of a process that has ended is still read.
// Its pipes stay open if it has left a daemon behind.
const outputGrace = 250 * time.Millisecond

// handshakeLine is go-plugin's. It may follow output that lacked a newline.
var handshakeLine = regexp.MustCompile(`1\|(\d+)\|(unix|tcp)\|([^|]+)\|(.*)`)

// child is a driver's process, as go-plugin's runner. It keeps the process's
// output to itself and shows go-plugin only the handshake, so that no output
// can spoil a start, fill a pipe or keep a dead process from being noticed.
type child struct {
	cmd    *exec.Cmd
	output *output

	// handshake gets the line, if it is acceptable, and then closes.
	handshake *io.PipeWriter
	stdout    *io.PipeReader
	// Only the goroutine that reads standard output writes these.
	sawHandshake bool
	address      string
	refusal      error

	// mu keeps kill to the time for which the process has its number.
	mu     sync.Mutex
	reaped bool
	// gone closes when the process has been reaped and its output read.
	gone chan struct{}
}

func newChild(cmd *exec.Cmd, output *output) *child {
	c := &child{cmd: cmd, output: output, gone: make(chan struct{})}
	c.stdout, c.handshake = io.Pipe()
	return c
}

func (c *child) Start(context.Context) error {
	stdout, stderr := &lineWriter{emit: c.stdoutLine}, &lineWriter{emit: c.output.emit}
	c.cmd.Stdout, c.cmd.Stderr, c.cmd.WaitDelay = stdout, stderr, outputGrace
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.cmd.Start(); err != nil {
		close(c.gone)
		return err
	}
	go func() {
		// Until it is reaped, the process keeps its number for its group.
		for errors.Is(unix.Waitid(unix.P_PID, c.cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
		c.kill()
		c.mu.Lock()
		c.reaped = true
		c.mu.Unlock()
		_ = c.cmd.Wait() // ProcessState says how it ended.
		stdout.flush()
		stderr.flush()
		c.output.finish()
		c.handshake.Close()
		close(c.gone)
	}()
	return nil
}

func (c *child) stdoutLine(line []byte) bool {
	if c.sawHandshake {
		return c.output.emit(line)
	}
	if match := handshakeLine.FindSubmatch(line); match != nil {
		c.sawHandshake, c.address = true, string(match[3])
		c.refusal = checkHandshake(string(match[1]), string(match[2]), c.address, string(match[4]))
		if c.refusal == nil {
			// go-plugin reads until it closes, and gets only the fields that have been checked.
			_, _ = fmt.Fprintf(c.handshake, "1|%s|%s|%s|%s\n", match[1], match[2], c.address, plugin.ProtocolGRPC)
		}
		c.handshake.Close()
		line = line[:len(line)-len(match[0])]
	}
	return c.sawHandshake && len(line) == 0 || c.output.emit(line)
}

func checkHandshake(version, network, address, rest string) error {
	const maxQuoted = 60
	if ours := strconv.Itoa(int(wire.Handshake.ProtocolVersion)); version != ours {
		return fmt.Errorf("it speaks version %s of the driver protocol, and this Verbena speaks version %s; use releases that match",
			printable(version, maxQuoted), ours)
	}
	if end, _ := netip.ParseAddrPort(address); network == "tcp" && !end.Addr().IsLoopback() {
		return fmt.Errorf("it asks to be reached at %q; a driver must listen on a Unix socket or a loopback address", printable(address, maxQuoted))
	}
	protocol, rest, _ := strings.Cut(strings.TrimSpace(rest), "|")
	if protocol != string(plugin.ProtocolGRPC) {
		return fmt.Errorf("it asks for the unsupported plugin protocol %q; a driver must serve gRPC", printable(protocol, maxQuoted))
	}
	// go-plugin takes a shorter field for none, and a longer one makes it use a TLS configuration that it lacks.
	const leastCertificate = 51
	if certificate, _, _ := strings.Cut(rest, "|"); len(certificate) >= leastCertificate {
		return errors.New("its handshake has a certificate; a driver must serve gRPC without TLS")
	}
	return nil
}

// kill ends the process, and whatever it has started: a wrapper script's
// driver could otherwise go on using memory that is its successor's.
func (c *child) kill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cmd.Process != nil && !c.reaped {
		_ = unix.Kill(-c.cmd.Process.Pid, unix.SIGKILL) // The group may be empty.
		_ = c.cmd.Process.Signal(os.Kill)               // The process may have left it.
	}
}

// The rest is what go-plugin asks of a runner.

func (c *child) Kill(context.Context) error    { c.kill(); return nil }
func (c *child) Wait(context.Context) error    { <-c.gone; return nil }
func (c *child) Stdout() io.ReadCloser         { return c.stdout }
func (*child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (c *child) Name() string                  { return c.cmd.Path }
func (c *child) ID() string                    { return c.cmd.Path }
func (*child) Diagnose(context.Context) string { return "" }

func (*child) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (*child) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
