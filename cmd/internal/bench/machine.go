package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/verbena-rdma/verbena/actors/preload"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// limit is far more than one measurement takes, and is there to end a hang.
const limit = 10 * time.Minute

// machine runs commands as an ordinary user.
type machine struct {
	// dir holds verbena, its library and self, which is this program.
	dir, verbena, self string
	account            *host.Account
	// sessions gives each command one of its own.
	sessions bool
}

func (m *machine) inSessions() *machine {
	apart := *m
	apart.sessions = true
	return &apart
}

// newMachine copies the build, because that user may not be able to read the checkout.
func newMachine(bin string) (*machine, error) {
	syscall.Umask(0o022)
	dir, err := host.PublicDir("bench-")
	if err != nil {
		return nil, err
	}
	m := &machine{dir: dir, verbena: filepath.Join(dir, "verbena"), self: filepath.Join(dir, "bench")}
	m.account, err = host.NewAccount(dir, host.Nobody)
	if err := errors.Join(err, copyProgram(m.self, "/proc/self/exe"), copyProgram(m.verbena, filepath.Join(bin, "verbena")),
		copyProgram(filepath.Join(dir, preload.Name), filepath.Join(bin, preload.Name))); err != nil {
		m.close()
		return nil, err
	}
	return m, nil
}

func copyProgram(to, from string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return fmt.Errorf("%w; run `make build`", err)
	}
	return os.WriteFile(to, content, 0o755)
}

// compile builds a C program of the checkout, once, and returns its path.
func (m *machine) compile(ctx context.Context, source string) (string, error) {
	program := filepath.Join(m.dir, strings.TrimSuffix(filepath.Base(source), ".c"))
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	cc := exec.CommandContext(ctx, "cc", "-O2", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-o", program, source, "-lrdmacm", "-libverbs")
	if output, err := cc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return program, nil
}

func (m *machine) close() { _ = os.RemoveAll(m.dir) }

func describeMachine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		model = string(match[1])
	}
	return fmt.Sprintf("%s, %d CPUs", model, runtime.NumCPU())
}

type process struct {
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
	cancel         context.CancelFunc
	// ended closes once err is set.
	ended chan struct{}
	err   error
}

func (m *machine) prepare(argv []string) *process {
	p := &process{cmd: m.account.Command(argv...), ended: make(chan struct{})}
	p.cmd.Env = append(p.cmd.Env, "PATH="+m.dir+":"+os.Getenv("PATH"))
	p.cmd.SysProcAttr.Setsid = m.sessions
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.WaitDelay = time.Second // A grandchild may hold the output open.
	return p
}

// start starts the process, which is told to end when ctx does or time is up.
func (p *process) start(ctx context.Context) error {
	const grace = 5 * time.Second
	if err := p.cmd.Start(); err != nil {
		return err
	}
	ctx, p.cancel = context.WithTimeout(ctx, limit)
	go func() {
		defer p.cancel()
		if err := p.cmd.Wait(); err != nil {
			p.err = fmt.Errorf("%v: %w\n%s%s", p.cmd, errors.Join(err, ctx.Err()), &p.stdout, &p.stderr)
		}
		close(p.ended)
	}()
	// Signalling a process that has ended does nothing.
	context.AfterFunc(ctx, func() {
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		time.AfterFunc(grace, func() { _ = p.cmd.Process.Kill() })
	})
	return nil
}

func (p *process) pid() host.PID { return host.PID(p.cmd.Process.Pid) }

func (p *process) wait() error {
	<-p.ended
	return p.err
}

func (p *process) stop() {
	p.cancel()
	<-p.ended
}

// run returns the standard output of a command that must succeed.
func (m *machine) run(ctx context.Context, argv []string) (string, error) {
	p := m.prepare(argv)
	if err := p.start(ctx); err != nil {
		return "", err
	}
	err := p.wait()
	return p.stdout.String(), err
}

// startServer returns once a command listens.
func (m *machine) startServer(ctx context.Context, argv []string, listening func() bool) (*process, error) {
	p := m.prepare(argv)
	if err := p.start(ctx); err != nil {
		return nil, err
	}
	for !listening() {
		select {
		case <-p.ended:
			return nil, errors.Join(errors.New("the server did not listen"), p.err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return p, nil
}
