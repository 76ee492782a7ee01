// Package host is what the end-to-end tests and the benchmark need from the
// machine: an ordinary user, free TCP ports, and facts from /proc.
package host

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// UID is a user's number, and that of its group.
type UID uint32

// Nobody is the user that root becomes.
const Nobody UID = 65534

// IsRoot reports whether this process has privileges to drop.
func IsRoot() bool { return os.Geteuid() == 0 }

// PublicDir makes a temporary directory that any user can read.
func PublicDir(pattern string) (string, error) {
	base := os.TempDir()
	// Root's own TMPDIR may be closed to others. The Linux peer's /tmp is read-only.
	if IsRoot() && unix.Access("/tmp", unix.W_OK) == nil {
		base = "/tmp"
	}
	dir, err := os.MkdirTemp(base, pattern)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// Account is an ordinary user with an empty home and a plain environment.
type Account struct {
	Home, Tmp string
	// Env is the whole environment of commands. A later entry wins.
	Env []string

	credential *syscall.Credential
}

// NewAccount makes an account's directories under parent. It belongs to uid if
// this process is root, and otherwise to the present user.
func NewAccount(parent string, uid UID) (*Account, error) {
	dir, err := os.MkdirTemp(parent, "u")
	if err != nil {
		return nil, err
	}
	a := &Account{Home: filepath.Join(dir, "home"), Tmp: filepath.Join(dir, "tmp")}
	a.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + a.Home, "TMPDIR=" + a.Tmp, "LC_ALL=C"}
	for _, path := range []string{dir, a.Home, a.Tmp} {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return nil, err
		}
		if IsRoot() {
			if err := os.Chown(path, int(uid), int(uid)); err != nil {
				return nil, err
			}
		}
	}
	if IsRoot() {
		a.credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}
	}
	return a, nil
}

// Command prepares a command that runs as the account, in its home. It leads
// a session of its own, by which all that it starts can be found, and is told
// to end if this process dies.
func (a *Account) Command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = a.Home, a.Env
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: a.credential, Setsid: true, Pdeathsig: syscall.SIGTERM}
	return cmd
}
