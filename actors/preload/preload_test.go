package preload

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestEnviron(t *testing.T) {
	const library = "/lib/" + Name
	ours := func(preloads string, rest ...string) []string {
		return append(rest, "LD_PRELOAD="+preloads, "VERBENA_SOCKET=/run/socket", "VERBENA_ROOT=/run/root")
	}
	for name, test := range map[string]struct{ env, want []string }{
		"empty":                {nil, ours(library)},
		"the rest is kept":     {[]string{"B=x=y", "A=", "LD_PRELOADED=1"}, ours(library, "B=x=y", "A=", "LD_PRELOADED=1")},
		"other preloads first": {[]string{"LD_PRELOAD=asan.so  b.so:c.so"}, ours("asan.so:b.so:c.so:" + library)},
		"another stack": {
			[]string{"LD_PRELOAD=/old/" + Name + ":a.so", "VERBENA_SOCKET=/old", "VERBENA_ROOT=/old"}, ours("a.so:" + library),
		},
		"another sysfs": {[]string{"SYSFS_PATH=/elsewhere"}, ours(library)},
	} {
		given := slices.Clone(test.env)
		got, err := Environ(given, library, "/run/socket", "/run/root")
		if err != nil || !slices.Equal(got, test.want) {
			t.Errorf("%s: %q (error %v), want %q", name, got, err, test.want)
		}
		if !slices.Equal(given, test.env) {
			t.Errorf("%s: the argument became %q", name, given)
		}
	}
}

func TestEnvironRefusesAPathThatTheLoaderWouldSplit(t *testing.T) {
	for _, library := range []string{"/my files/" + Name, "/a:b/" + Name} {
		if _, err := Environ(nil, library, "socket", "root"); err == nil || !strings.Contains(err.Error(), library) {
			t.Errorf("%s: error %v", library, err)
		}
	}
}

func assertHolds(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if err != nil || !slices.Equal(names, want) {
		t.Errorf("%s holds %q (error %v), want %q", dir, names, err, want)
	}
}

func TestCompileMakesALibraryThatNeedsOnlyLibc(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	// Distributions and packagers turn these on, and both rename libc's functions.
	if err := Compile(filepath.Join(dir, Name), "-Wall", "-Wextra", "-Werror", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"); err != nil {
		t.Fatal(err)
	}
	assertHolds(t, dir, Name)

	library, err := elf.Open(filepath.Join(dir, Name))
	if err != nil {
		t.Fatal(err)
	}
	defer library.Close()
	needs, _ := library.ImportedLibraries()
	for _, need := range needs {
		if stem, _, _ := strings.Cut(need, "."); !slices.Contains([]string{"libc", "libdl", "libpthread"}, stem) && !strings.HasPrefix(need, "ld-") {
			t.Errorf("the library needs %s", need)
		}
	}
	symbols, _ := library.DynamicSymbols()
	for name, want := range map[string]bool{"open": true, "open64": true, "write": true, "close": true, "fstat": true, "file_get": false} {
		if got := slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == name && s.Section != elf.SHN_UNDEF }); got != want {
			t.Errorf("%s is exported: %v, want %v", name, got, want)
		}
	}
}

func TestFailedCompileExplainsAndLeavesNothing(t *testing.T) {
	for compiler, words := range map[string]string{
		"no-such-compiler":         "install a C compiler",
		"cc -include no-such-file": "no-such-file",
	} {
		t.Setenv("CC", compiler)
		dir := t.TempDir()
		if err := Compile(filepath.Join(dir, Name)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("CC=%s: error %v, want %q in it", compiler, err, words)
		}
		assertHolds(t, dir)
	}
}
