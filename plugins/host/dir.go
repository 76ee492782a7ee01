package host

import (
	"fmt"
	"os"
	"path/filepath"
)

// MakeSocketDir makes a directory that only this user can enter, with a path
// short enough for sockets.
func MakeSocketDir() (dir string, err error) {
	const maxBase = 60
	for _, base := range []string{os.Getenv("XDG_RUNTIME_DIR"), os.Getenv("TMPDIR"), "/tmp"} {
		if filepath.IsAbs(base) && len(base) <= maxBase {
			if dir, err = os.MkdirTemp(base, "verbena-"); err == nil {
				return dir, nil
			}
		}
	}
	return "", fmt.Errorf("no place for the stack's socket; set TMPDIR to a writable directory with a short path: %w", err)
}
