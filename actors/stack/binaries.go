package stack

import (
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// binaries holds, by name, the executables of the drivers that have a path, as
// they were when a configuration was read. One that is missing has no entry.
type binaries map[string]binary

// binary is kept open, so that it can still be run once it has been replaced.
type binary struct {
	file *os.File
	info os.FileInfo
}

func openBinaries(devices []msg.AddDevice) binaries {
	opened := binaries{}
	for _, d := range devices {
		if _, done := opened[d.Driver.Name]; done || d.Driver.Path == "" {
			continue
		}
		path, _ := exec.LookPath(d.Driver.Path) // Launching it says what is wrong.
		if file, err := os.OpenFile(path, unix.O_PATH, 0); err == nil {
			info, _ := file.Stat()
			opened[d.Driver.Name] = binary{file, info}
		}
	}
	return opened
}

func (b binaries) close() {
	for _, each := range b {
		each.file.Close()
	}
}

func (b binary) is(other os.FileInfo) bool {
	if b.info == nil || other == nil {
		return b.info == other
	}
	return os.SameFile(b.info, other) && b.info.Size() == other.Size() && b.info.ModTime().Equal(other.ModTime())
}

// pin returns a program that runs the executable that was opened, whatever is
// at its path by now.
func (b binaries) pin(p host.Program) host.Program {
	if held, ok := b[p.Name]; ok {
		if now, _ := os.Stat(p.Path); !held.is(now) {
			p.Path = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), held.file.Fd())
		}
	}
	return p
}
