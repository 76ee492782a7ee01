package preload

import (
	"crypto/sha256"
	"debug/elf"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

//go:embed src
var embedded embed.FS

// flags are those that the library needs. They come last, so they win.
var flags = []string{
	// The loader's calls must end in tail calls.
	"-std=gnu11", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-fno-lto",
	// Programs pass null paths, whatever libc's headers promise the compiler.
	"-fno-delete-null-pointer-checks",
	// With no C library named, and none of glibc's own functions, it loads under any.
	"-nostdlib", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-U_FILE_OFFSET_BITS",
	"-Wl,-Bsymbolic,-z,now,--version-script=src/libc/versions.map",
}

// fingerprint names a build in the cache, which several systems may share.
func fingerprint(libc string) string {
	hash := sha256.New()
	fmt.Fprintln(hash, runtime.GOARCH, libc, flags)
	names, _ := fs.Glob(embedded, "src/*/*") // The pattern is valid.
	for _, name := range names {
		content, _ := embedded.ReadFile(name)
		fmt.Fprintln(hash, name, len(content))
		hash.Write(content)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:12])
}

// systemLibc names this system's C library by its loader, or is empty.
func systemLibc() string {
	shell, err := elf.Open("/bin/sh")
	if err != nil {
		return ""
	}
	defer shell.Close()
	return loaderOf(shell)
}

// loaderOf returns a program's interpreter, or "".
func loaderOf(program *elf.File) string {
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			path, _ := io.ReadAll(io.LimitReader(segment.Open(), 4096)) // A damaged one names nothing.
			return strings.TrimRight(string(path), "\x00")
		}
	}
	return ""
}

// Compile builds the library at path, with $CC or cc.
func Compile(path string, extraFlags ...string) error {
	return publish(path, func(work string) error {
		if err := os.CopyFS(work, embedded); err != nil {
			return err
		}
		compiler := strings.Fields(os.Getenv("CC"))
		if len(compiler) == 0 {
			compiler = []string{"cc"}
		}
		sources, _ := fs.Glob(embedded, "src/*/*.c")
		cmd := exec.Command(compiler[0], slices.Concat(compiler[1:], extraFlags, flags, sources, []string{"-o", Name, "-lgcc"})...)
		cmd.Dir = work
		if output, err := cmd.CombinedOutput(); errors.Is(err, exec.ErrNotFound) {
			return fmt.Errorf("%w; install a C compiler, or name one in CC", err)
		} else if err != nil {
			return fmt.Errorf("%s: %w\n%s", compiler[0], err, output)
		}
		return nil
	})
}

// publish has write make a library in a directory, and moves it to path. It
// appears whole or not at all, so any number of processes may do this at once.
func publish(path string, write func(work string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(path), ".build-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if err := write(work); err != nil {
		return err
	}
	return os.Rename(filepath.Join(work, Name), path)
}
