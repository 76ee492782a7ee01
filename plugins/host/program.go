package host

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/internal/wire"
)

// Program says how to run a driver.
type Program struct {
	Name string
	// Path is empty for a driver that is built into this program.
	Path   string
	Args   []string
	SHA256 []byte
}

func (p Program) command() (*exec.Cmd, error) {
	cmd := exec.Command(p.Path, p.Args...)
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		// A driver is the adapter; it must not be made a client of one. Nor must
		// it take go-plugin's settings from a host whose plugin has started us.
		return strings.HasPrefix(entry, "LD_PRELOAD=") || strings.HasPrefix(entry, "PLUGIN_") || strings.HasPrefix(entry, wire.BuiltinEnv+"=")
	})
	if p.Path == "" {
		if !slices.Contains(plugins.Registered(), p.Name) {
			return nil, errors.New("it is not built into this program, and has no path")
		}
		cmd = exec.Command("/proc/self/exe", p.Name)
		cmd.Args[0] = "verbena-driver"
		env = append(env, wire.BuiltinEnv+"="+p.Name)
	} else if err := p.checkFile(); err != nil {
		return nil, err
	}
	cmd.Env = env
	// In a group of its own it hears no signal meant for the user's program.
	// It still ends with the stack, through the side socket.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd, nil
}

func (p Program) checkFile() error {
	path, err := exec.LookPath(p.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound):
		return p.mistake(p.Path+" does not exist", "correct path")
	case errors.Is(err, fs.ErrPermission):
		return p.mistake(p.Path+" is not executable (permission denied)", "run chmod +x on it, or correct path")
	case err != nil:
		return p.cannotRun(err)
	case len(p.SHA256) == 0:
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return p.cannotRun(err)
	}
	defer f.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return p.cannotRun(err)
	}
	if sum := hash.Sum(nil); !bytes.Equal(sum, p.SHA256) {
		return p.mistake(fmt.Sprintf("%s has the checksum %x, not %x", p.Path, sum, p.SHA256), "correct path or sha256")
	}
	return nil
}

func (p Program) cannotRun(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return p.mistake(fmt.Sprintf("%s cannot be run: %v", p.Path, err), "correct path")
}

// mistake blames the driver's own table in the configuration.
func (p Program) mistake(problem, remedy string) error {
	return &plugins.SpecError{Key: "driver", Problem: problem, Remedy: fmt.Sprintf("%s in [driver.%s]", remedy, p.Name)}
}
