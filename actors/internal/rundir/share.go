package rundir

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// passable lets other users through a directory, without letting them list it.
const passable fs.FileMode = 0o011

// Share makes a second directory, for the files that other users must reach:
// beside the first if they can get there, and otherwise in a public place. Its
// name follows from the socket's, so that programs find a restarted service.
func (d *Dir) Share() (err error) {
	for _, base := range []string{filepath.Dir(d.Path), "/tmp", "/dev/shm"} {
		const longestBase = maxSocketLen - len("/verbena-4294967295")
		if !Passable(base) || len(base) > longestBase {
			continue
		}
		// Another user may have taken the first name.
		for _, number := range []uint32{crc32.ChecksumIEEE([]byte(d.Socket)), rand.Uint32()} {
			shared := &Dir{Path: filepath.Join(base, fmt.Sprint("verbena-", number)), others: passable}
			if err = shared.enter(); err == nil {
				d.shared = shared
				sweep(base)
				return errors.Join(shared.empty(), os.Chmod(shared.Path, 0o700|passable))
			}
		}
	}
	return errors.Join(errors.New("neither /tmp nor /dev/shm can hold files for other users"), err)
}

// Views returns the directory for the files that programs read. It has no
// symbolic link in it, since they compare it with what getcwd gives.
func (d *Dir) Views() string {
	if d.shared != nil {
		d = d.shared
	}
	if resolved, err := filepath.EvalSymlinks(d.Path); err == nil && len(resolved) <= maxSocketLen+len(suffix) {
		return resolved
	}
	return d.Path
}

// Passable reports whether every user can get into a directory.
func Passable(dir string) bool {
	dir, err := filepath.EvalSymlinks(dir)
	for ; err == nil; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err != nil || info.Mode()&passable != passable {
			return false
		}
		if dir == filepath.Dir(dir) {
			return true
		}
	}
	return false
}
