package e2etest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest/host"
)

// User runs a test's commands without privileges, with verbena in its PATH.
type User struct {
	*host.Account
	// Launcher, if set, is a command that starts each of the others.
	Launcher []string
	t        testing.TB
}

// NewUser returns a user whose Home and Tmp are new and empty.
func NewUser(t testing.TB) *User {
	t.Helper()
	return NewUserWithID(t, host.Nobody)
}

// NewUserWithID is NewUser with a choice of number, which only root has.
func NewUserWithID(t testing.TB, uid host.UID) *User {
	t.Helper()
	if workDir == "" {
		t.Fatal("TestMain must call e2etest.Main")
	}
	account, err := host.NewAccount(workDir, uid)
	if err != nil {
		t.Fatal(err)
	}
	account.Env = append(account.Env, "PATH="+binDir()+":"+os.Getenv("PATH"))
	return &User{Account: account, t: t}
}

// WriteFile puts a file in the user's home, where commands run, and returns its path.
func (u *User) WriteFile(name, content string, mode os.FileMode) string {
	u.t.Helper()
	path := filepath.Join(u.Home, name)
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		u.t.Fatal(err)
	}
	return path
}

// Command prepares a command for [Start]. "verbena" names the one that was built.
func (u *User) Command(argv ...string) *exec.Cmd {
	if argv[0] == "verbena" {
		argv = append([]string{Verbena()}, argv[1:]...)
	}
	return u.Account.Command(slices.Concat(u.Launcher, argv)...)
}

// Start starts a command.
func (u *User) Start(argv ...string) *Process {
	u.t.Helper()
	return Start(u.t, u.Command(argv...))
}

// Run runs a command to its end, whatever its status.
func (u *User) Run(argv ...string) Result {
	u.t.Helper()
	return u.Start(argv...).Wait()
}

// Pass runs a command that must exit with 0.
func (u *User) Pass(argv ...string) Result {
	u.t.Helper()
	return u.Start(argv...).Pass()
}

// FreePort returns a TCP port that is this test's alone.
func FreePort(t testing.TB) host.Port {
	t.Helper()
	port, claim, err := host.ReservePort()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { claim.Close() })
	return port
}
