package preload

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// ownModule has the Go API, with which a program needs no library.
	ownModule = "github.com/verbena-rdma/verbena"
	// As in Linux: the most of a #! line that counts, and how deep scripts nest.
	scriptLine, scriptDepth = 256, 5
)

// Obstacle says why the library cannot reach the program at path, or the
// interpreter of a script. It returns nil if it can, or if there is no telling.
func Obstacle(path string) error {
	for range scriptDepth {
		next := interpreterOf(path)
		if next == "" {
			break
		}
		path = next
	}
	if isGoClient(path) {
		return nil
	}
	if privilege := privilegeOf(path); privilege != "" {
		return fmt.Errorf("%s %s, so neither it nor the programs that it starts will see Verbena's devices; run a copy without that privilege, which they do not need", path, privilege)
	}
	if form := formOf(path); form != "" {
		return fmt.Errorf("%s is %s, so it will not see Verbena's devices, though programs that it starts can; use a 64-bit build that is linked dynamically", path, form)
	}
	return nil
}

// isRegular keeps this file from opening a pipe or a device, which may block.
func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// interpreterOf returns "" for anything but a script.
func interpreterOf(path string) string {
	if !isRegular(path) {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head := make([]byte, scriptLine)
	n, _ := file.Read(head) // What cannot be read is no script.
	line, _, _ := bytes.Cut(head[:n], []byte("\n"))
	rest, isScript := strings.CutPrefix(string(line), "#!")
	if words := strings.Fields(rest); isScript && len(words) > 0 {
		return words[0]
	}
	return ""
}

func isGoClient(path string) bool {
	if !isRegular(path) {
		return false
	}
	info, err := buildinfo.ReadFile(path)
	return err == nil && (info.Main.Path == ownModule || slices.ContainsFunc(info.Deps, func(m *debug.Module) bool { return m.Path == ownModule }))
}

// privilegeOf says what makes the loader ignore LD_PRELOAD, if anything does.
func privilegeOf(path string) string {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	const groupExecutes = 0o010
	owner := info.Sys().(*syscall.Stat_t)
	capabilities, _ := unix.Getxattr(path, "security.capability", nil) // Most files have none.
	switch mode := info.Mode(); {
	case mode&fs.ModeSetuid != 0 && int(owner.Uid) != os.Getuid():
		return "is setuid"
	case mode&fs.ModeSetgid != 0 && mode&groupExecutes != 0 && int(owner.Gid) != os.Getgid():
		return "is setgid"
	case capabilities > 0 && os.Getuid() != 0:
		return "has file capabilities"
	}
	return ""
}

// formOf says what about an executable keeps the library out, if anything does.
func formOf(path string) string {
	if !isRegular(path) {
		return ""
	}
	program, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer program.Close()
	// The loader itself has no interpreter either, but it is a named library.
	name, _ := program.DynString(elf.DT_SONAME)
	switch {
	case program.Class != elf.ELFCLASS64:
		return "a 32-bit program"
	case len(name) == 0 && loaderOf(program) == "":
		return "statically linked"
	}
	return ""
}
