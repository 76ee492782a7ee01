// Package preload supplies the library that lets stock rdma-core programs use
// a stack, and the environment that loads it. Its C source is in src.
//
// The package may change between releases.
package preload

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/internal/rundir"
	"github.com/verbena-rdma/verbena/core/abi"
)

// Name is the library's file name.
const Name = "libverbena-preload.so"

// cacheDir works under `env -i` too.
func cacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err == nil {
		return dir, nil
	}
	account, lookupErr := user.LookupId(strconv.Itoa(os.Geteuid()))
	if lookupErr != nil {
		return "", err
	}
	return filepath.Join(account.HomeDir, ".cache"), nil
}

// Library returns the path of the library: the one installed with this
// program or, if there is none, one compiled into the user's cache.
func Library() (string, error) {
	if self, err := os.Executable(); err == nil {
		for _, dir := range []string{".", "../lib/verbena"} {
			path := filepath.Join(filepath.Dir(self), dir, Name)
			if _, err := os.Stat(path); err == nil {
				return path, nil
			}
		}
	}
	cache, err := cacheDir()
	if err != nil {
		return "", fmt.Errorf("no %s is installed, and there is no place to build one; set XDG_CACHE_HOME: %w", Name, err)
	}
	path := filepath.Join(cache, "verbena", fingerprint(systemLibc()), Name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := Compile(path); err != nil {
		return "", fmt.Errorf("no %s is installed beside this program, and building one failed: %w", Name, err)
	}
	return path, nil
}

// ForAnyUser returns a path from which the library also loads after a change of
// user. If need be that is a copy beside root, the stack's files; if none can
// be made there, it is the library's own path.
func ForAnyUser(library, root string) string {
	const readable = 0o044
	if info, err := os.Stat(library); err != nil || info.Mode()&readable == readable && rundir.Passable(filepath.Dir(library)) {
		return library
	}
	var place unix.Statfs_t
	content, err := os.ReadFile(library)
	if err != nil || unix.Statfs(root, &place) != nil || place.Flags&unix.ST_NOEXEC != 0 || strings.ContainsAny(root, " :") {
		return library
	}
	path := filepath.Join(filepath.Dir(root), fmt.Sprintf("lib-%.8x", sha256.Sum256(content)), Name)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	if publish(path, func(work string) error {
		copied := filepath.Join(work, Name)
		return errors.Join(os.WriteFile(copied, content, 0o644), os.Chmod(copied, 0o644), os.Chmod(filepath.Dir(path), 0o755))
	}) != nil {
		return library
	}
	return path
}

// hwlocEnv makes lstopo show a device that is on no bus.
const hwlocEnv = "HWLOC_VIRTUAL_LINUX_OSDEV"

// Environ returns env, changed so that a program uses the stack at socket,
// whose device files are under root.
func Environ(env []string, library, socket, root string) ([]string, error) {
	if strings.ContainsAny(library, " :") {
		return nil, fmt.Errorf("LD_PRELOAD cannot name %q; move it to a path with no space or colon", library)
	}
	var preloads []string
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		if name == "LD_PRELOAD" {
			preloads = strings.FieldsFunc(value, func(r rune) bool { return r == ' ' || r == ':' })
		}
		// SYSFS_PATH would send libibverbs to look somewhere else.
		return name == "LD_PRELOAD" || name == abi.SocketEnv || name == abi.RootEnv || name == abi.KeyEnv || name == "SYSFS_PATH" || name == hwlocEnv
	})
	// Ours goes last, nearest to the C library, as the kernel would be.
	preloads = append(slices.DeleteFunc(preloads, func(path string) bool { return filepath.Base(path) == Name }), library)
	return append(env, "LD_PRELOAD="+strings.Join(preloads, ":"), abi.SocketEnv+"="+socket, abi.RootEnv+"="+root, hwlocEnv+"=1"), nil
}
