package preload

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestEnviron(t *testing.T) {
	const library = "/lib/" + Name
	ours := func(preloads string, rest ...string) []string {
		return append(rest, "LD_PRELOAD="+preloads, "VERBENA_SOCKET=/run/socket", "VERBENA_ROOT=/run/root", "HWLOC_VIRTUAL_LINUX_OSDEV=1")
	}
	for name, test := range map[string]struct{ env, want []string }{
		"empty":                {nil, ours(library)},
		"the rest is kept":     {[]string{"B=x=y", "A=", "LD_PRELOADED=1"}, ours(library, "B=x=y", "A=", "LD_PRELOADED=1")},
		"other preloads first": {[]string{"LD_PRELOAD=asan.so  b.so:c.so"}, ours("asan.so:b.so:c.so:" + library)},
		"another stack": {
			[]string{"LD_PRELOAD=/old/" + Name + ":a.so", "VERBENA_SOCKET=/old", "VERBENA_ROOT=/old", "VERBENA_KEY=old"}, ours("a.so:" + library),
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

func TestCompileMakesALibraryThatNamesNoCLibrary(t *testing.T) {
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
	// A version, or a library by name, would tie it to the C library that it was built with.
	needs, _ := library.ImportedLibraries()
	if versions, _ := library.DynamicVersionNeeds(); len(needs)+len(versions) > 0 {
		t.Errorf("the library needs %v, and the versions %v", needs, versions)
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

func TestTheCacheTellsCLibrariesApart(t *testing.T) {
	if own := systemLibc(); !strings.Contains(own, "/ld") || fingerprint(own) == fingerprint("/lib/ld-other.so.1") {
		t.Errorf("this system's C library is %q, with the key %s", own, fingerprint(own))
	}
}

// layers are the source's directories, from the bottom.
var layers = []string{"base", "table", "link", "pin", "sanitize", "provider", "device", "libc"}

func TestEachFileUsesOnlyThoseBelowIt(t *testing.T) {
	sources, _ := filepath.Glob("src/*/*.c")
	definedIn, uses := map[string]string{}, map[string][]string{}
	for _, source := range sources {
		path := filepath.Join(t.TempDir(), "object.o")
		if output, err := exec.Command("cc", "-D_GNU_SOURCE", "-c", "-o", path, source).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		object, err := elf.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		symbols, _ := object.Symbols()
		object.Close()
		for _, s := range symbols {
			if s.Section == elf.SHN_UNDEF {
				uses[source] = append(uses[source], s.Name)
			} else if elf.ST_BIND(s.Info) == elf.STB_GLOBAL {
				definedIn[s.Name] = source
			}
		}
	}
	layerOf := func(source string) int { return slices.Index(layers, filepath.Base(filepath.Dir(source))) }
	var follow func(path []string)
	follow = func(path []string) {
		from, seen := path[len(path)-1], map[string]bool{"": true}
		for _, name := range uses[from] {
			to := definedIn[name]
			if seen[to] {
				continue
			}
			if seen[to] = true; layerOf(to) > layerOf(from) || layerOf(to) < 0 || slices.Contains(path, to) {
				t.Fatalf("%s uses %s of %s", strings.Join(path, ", which uses "), name, to)
			}
			follow(append(slices.Clip(path), to))
		}
	}
	for _, source := range sources {
		follow([]string{source})
	}
}
