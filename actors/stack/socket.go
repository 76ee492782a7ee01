package stack

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/verbena-rdma/verbena/actors/internal/rundir"
)

// DefaultSocket returns where `verbena up` listens unless it is told otherwise:
// in $XDG_RUNTIME_DIR or, without one that is this user's, in a directory
// verbena-uUID under $TMPDIR or /tmp. It fails if that exists and is not private.
func DefaultSocket() (string, error) {
	const name = "verbena.sock"
	if dir := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(dir) && rundir.CheckPrivate(dir) == nil {
		return filepath.Join(dir, name), nil
	}
	dir := filepath.Join(os.TempDir(), fmt.Sprint("verbena-u", os.Geteuid()))
	if err := rundir.CheckPrivate(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no default socket: %w; remove it, or name a socket", err)
	}
	return filepath.Join(dir, name), nil
}

func (o Options) makeDir() (*rundir.Dir, error) {
	if o.Socket == "" {
		return rundir.Private()
	}
	return rundir.Claim(o.Socket)
}
