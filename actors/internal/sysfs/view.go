package sysfs

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
)

// View keeps the files under Root in step with a stack's devices. Only one
// goroutine may use it at a time.
type View struct {
	Root string
	// Kernel, unless it is empty, stands in for / in the kernel's own paths.
	Kernel string
	// Public makes the files readable by every user, whatever the umask.
	Public  bool
	written tree
}

// ordered has directories before their files. rdma-core finds a device by its
// entry in infiniband_verbs, which is last, and so comes last and goes first.
func (t tree) ordered() []string {
	var devices, classes []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if strings.HasPrefix(name, "sys/class/") {
			classes = append(classes, name)
		} else {
			devices = append(devices, name)
		}
	}
	return append(devices, classes...)
}

// Show changes only the files that differ.
func (v *View) Show(devices []abi.Device) error {
	wanted := treeOf(devices, kernel(v.Kernel))
	for name := range maps.Clone(wanted) {
		if old, exists := v.written[name]; exists && old != unwritten && strings.HasSuffix(filepath.Dir(name), "counters") {
			wanted[name] = old // It is Count's.
		}
		for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
			wanted[dir+"/"] = ""
		}
	}
	var errs []error
	for _, name := range slices.Backward(v.written.ordered()) {
		if _, stays := wanted[name]; !stays {
			errs = append(errs, os.Remove(filepath.Join(v.Root, name)))
		}
	}
	if v.written == nil {
		errs = append(errs, os.MkdirAll(v.Root, 0o755), v.open(v.Root, 0o755))
	}
	made := twins{}
	for _, name := range wanted.ordered() {
		old, exists := v.written[name]
		if exists && old == wanted[name] || !exists && made.link(v.Root, name, wanted[name]) {
			continue
		}
		if err := v.write(name, wanted[name], exists); err != nil {
			errs, wanted[name] = append(errs, err), unwritten
		}
	}
	v.written = wanted
	return errors.Join(errs...)
}

// unwritten is the content of a file that could not be written, so that it is tried again.
const unwritten = "\x00"

// twins holds, by content, files that have just been made. Most of a device's
// files are like every other's, and a hard link costs far less than a new file.
// No file is ever written in place, so a change to one leaves its twins alone.
type twins map[string]string

// link reports whether it has made the file. If not, the caller is to.
func (t twins) link(root, name, content string) bool {
	if !strings.HasPrefix(name, "sys/") || strings.HasSuffix(name, "/") || strings.HasPrefix(content, linkTo) {
		return false
	}
	path := filepath.Join(root, name)
	if twin, ok := t[content]; ok && os.Link(twin, path) == nil {
		return true
	}
	t[content] = path
	return false
}

func (v *View) write(name, content string, exists bool) error {
	path := filepath.Join(v.Root, name)
	switch target, isLink := strings.CutPrefix(content, linkTo); {
	case strings.HasSuffix(name, "/"):
		return errors.Join(os.Mkdir(path, 0o755), v.open(path, 0o755))
	case isLink && !exists:
		return os.Symlink(target, path)
	case isLink:
		return errors.Join(os.Remove(path), os.Symlink(target, path))
	case !exists:
		return v.create(path, content)
	}
	// A program may be reading it, and must see the old or the new.
	fresh := filepath.Join(v.Root, "fresh")
	if err := v.create(fresh, content); err != nil {
		_ = os.Remove(fresh) // It may not have been made.
		return err
	}
	return os.Rename(fresh, path)
}

func (v *View) create(path, content string) error {
	return errors.Join(os.WriteFile(path, []byte(content+"\n"), 0o444), v.open(path, 0o444))
}

func (v *View) open(path string, mode os.FileMode) error {
	if !v.Public {
		return nil
	}
	return os.Chmod(path, mode)
}
