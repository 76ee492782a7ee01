// Package preload supplies the library that lets stock rdma-core programs use
// a stack, and the environment that loads it. Its C source is in src.
//
// The package may change between releases.
package preload

import (
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
)

// Name is the library's file name.
const Name = "libverbena-preload.so"

// rootEnv names the directory that stands in for /sys and /dev.
const rootEnv = "VERBENA_ROOT"

//go:embed src
var embedded embed.FS

// flags are those that the library needs. Programs pass null paths, whatever
// libc's headers promise the compiler.
var flags = []string{"-std=gnu11", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-fno-delete-null-pointer-checks", "-pthread"}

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
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no %s is installed, and there is no place to build one; set XDG_CACHE_HOME: %w", Name, err)
	}
	path := filepath.Join(cache, "verbena", fingerprint(), Name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := Compile(path); err != nil {
		return "", fmt.Errorf("no %s is installed beside this program, and building one failed: %w", Name, err)
	}
	return path, nil
}

func fingerprint() string {
	hash := sha256.New()
	fmt.Fprintln(hash, runtime.GOARCH, flags)
	names, _ := fs.Glob(embedded, "src/*") // The pattern is valid.
	for _, name := range names {
		content, _ := embedded.ReadFile(name)
		fmt.Fprintln(hash, name, len(content))
		hash.Write(content)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:12])
}

// Compile builds the library at path, with $CC or cc. The file appears whole
// or not at all, so any number of processes may do this at once.
func Compile(path string, extraFlags ...string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), ".build-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if err := os.CopyFS(work, embedded); err != nil {
		return err
	}

	compiler := strings.Fields(os.Getenv("CC"))
	if len(compiler) == 0 {
		compiler = []string{"cc"}
	}
	sources, _ := fs.Glob(embedded, "src/*.c")
	cmd := exec.Command(compiler[0], slices.Concat(compiler[1:], flags, extraFlags, sources, []string{"-o", Name, "-ldl"})...)
	cmd.Dir = work
	if output, err := cmd.CombinedOutput(); errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w; install a C compiler, or name one in CC", err)
	} else if err != nil {
		return fmt.Errorf("%s: %w\n%s", compiler[0], err, output)
	}
	return os.Rename(filepath.Join(work, Name), path)
}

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
		return name == "LD_PRELOAD" || name == abi.SocketEnv || name == rootEnv || name == "SYSFS_PATH"
	})
	// Ours goes last, because a sanitizer's runtime insists on being first.
	preloads = append(slices.DeleteFunc(preloads, func(path string) bool { return filepath.Base(path) == Name }), library)
	return append(env, "LD_PRELOAD="+strings.Join(preloads, ":"), abi.SocketEnv+"="+socket, rootEnv+"="+root), nil
}
