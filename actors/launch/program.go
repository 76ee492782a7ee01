// Package launch starts the programs that use a stack, and the servers that they need.
//
// The package may change between releases.
package launch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/rdma"
)

// Status is an exit status as a shell gives it.
type Status int

// The statuses of env and timeout, for the same cases.
const (
	OwnFailure    Status = 125
	NotExecutable Status = 126
	NotFound      Status = 127
	killedBase    Status = 128
)

// KilledBy returns the status of a process that a signal has ended.
func KilledBy(s syscall.Signal) Status { return killedBase + Status(s) }

// IsCrash reports whether dying of a signal is a crash, and not what was asked of a process.
func IsCrash(s syscall.Signal) bool {
	return s > 0 && unix.SignalName(s) != "" && !slices.Contains([]syscall.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGKILL}, s)
}

// StatusOf returns the status of a process that has ended.
func StatusOf(status syscall.WaitStatus) Status {
	if status.Signaled() {
		return KilledBy(status.Signal())
	}
	return Status(status.ExitStatus())
}

// Streams are a program's standard files. If In is nil, it reads nothing.
type Streams struct{ In, Out, Err *os.File }

func (s Streams) command(path string, args, env []string) *exec.Cmd {
	cmd := &exec.Cmd{Path: path, Args: args, Env: env, Stdout: s.Out, Stderr: s.Err}
	if s.In != nil {
		cmd.Stdin = s.In
	}
	return cmd
}

// Environ returns env for a program that sees one device, or with no name, whatever the session does.
func Environ(ctx context.Context, session *rdma.Session, device string, env []string) ([]string, error) {
	if device != "" {
		confined, err := session.Confine(ctx, device)
		if err != nil {
			return nil, fmt.Errorf("--device: %w", err)
		}
		defer confined.Close()
		session = confined
	}
	return session.Environ(ctx, env)
}

// Find searches PATH as a shell does. If no file of that name can be
// executed it returns one that cannot, so that the error says why.
func Find(name string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	search, isSet := os.LookupEnv("PATH")
	if !isSet {
		search = "/usr/local/bin:/usr/bin:/bin"
	}
	var files []string
	for dir := range strings.SplitSeq(search, ":") {
		path := filepath.Clean(dir) + "/" + name
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			if unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS) == nil {
				return path, nil
			}
			files = append(files, path)
		}
	}
	if len(files) == 0 {
		return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
	}
	return files[0], nil
}

// Start starts what a shell would.
func Start(args, env []string, streams Streams) (*exec.Cmd, error) {
	path, err := Find(args[0])
	if err != nil {
		return nil, err
	}
	program := streams.command(path, args, env)
	if err = program.Start(); errors.Is(err, syscall.ENOEXEC) && isText(path) {
		program = streams.command("/bin/sh", slices.Concat([]string{"sh", "--", path}, args[1:]), env)
		err = program.Start()
	}
	if err == nil {
		return program, nil
	}
	if _, missing := os.Stat(path); missing == nil && errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w, though the file exists; check the interpreter that it names, and that its lines do not end in CR LF", err)
	}
	return nil, err
}

// StatusOfStart returns the status for an error of Start.
func StatusOfStart(err error) Status {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return NotFound
	}
	return NotExecutable
}

// isText applies a shell's test for a script: its first line has no zero byte.
func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 128)
	n, _ := file.Read(head) // An empty file is a script too.
	line, _, _ := bytes.Cut(head[:n], []byte("\n"))
	return !bytes.Contains(line, []byte{0})
}
