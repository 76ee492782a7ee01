package main

import (
	"bytes"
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

	"github.com/verbena-rdma/verbena/actors/preload"
)

// findProgram searches PATH as a shell does. If no file of that name can be
// executed it returns one that cannot, so that the error says why.
func findProgram(name string) (string, error) {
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

// startProgram starts what a shell would. Its error has been reported.
func startProgram(args, env []string) (*exec.Cmd, error) {
	start := func(path string, args []string) (*exec.Cmd, error) {
		cmd := &exec.Cmd{Path: path, Args: args, Env: env, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
		err := cmd.Start()
		return cmd, err
	}
	var program *exec.Cmd
	path, err := findProgram(args[0])
	if err == nil {
		if obstacle := preload.Obstacle(path); obstacle != nil {
			report(fmt.Errorf("warning: %w", obstacle))
		}
		program, err = start(path, args)
	}
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		program, err = start("/bin/sh", slices.Concat([]string{"sh", "--", path}, args[1:]))
	}
	if err == nil {
		return program, nil
	}
	if _, missing := os.Stat(path); missing == nil && errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w, though the file exists; check the interpreter that it names, and that its lines do not end in CR LF", err)
	}
	if report(err); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return nil, notFound
	}
	return nil, notExecutable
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
