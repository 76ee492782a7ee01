package layout

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// rule returns one line for each place where a tree breaks it.
type rule func(*tree) []string

func TestCheckout(t *testing.T) {
	checkout, err := readTree(os.DirFS("../../.."))
	if err != nil {
		t.Fatal(err)
	}
	if !slices.ContainsFunc(checkout.files, func(f *file) bool { return f.path == "cmd/internal/layout/doc.go" }) {
		t.Fatal("this package is not in the tree that was read")
	}
	for name, check := range map[string]rule{
		"imports":   importsGoDown,
		"core":      coreIsPure,
		"locks":     locksStayInClients,
		"atomics":   atomicsStayInSharedMemory,
		"top level": topLevelIsFixed,
		"methods":   typesHaveOneJob,
		"headers":   headersChangeNoField,
		"stability": unpromisedPackagesSaySo,
	} {
		t.Run(name, func(t *testing.T) {
			for _, violation := range check(checkout) {
				t.Error(violation)
			}
		})
	}
}

// sources is a made-up checkout: the text of each file, by path.
type sources map[string]string

func (s sources) read() (*tree, error) {
	root := fstest.MapFS{}
	for name, text := range s {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return readTree(root)
}

func assertViolations(t *testing.T, check rule, files sources, want ...string) {
	t.Helper()
	madeUp, err := files.read()
	if err != nil {
		t.Fatal(err)
	}
	if got := check(madeUp); !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestOnlyWhatGoIgnoresMayFailToParse(t *testing.T) {
	for name, ignored := range map[string]bool{
		"core/a/a.go":          false,
		"core/a/testdata/a.go": true,
		"core/a/_a.go":         true,
		"core/a/a.c":           true,
		".tools/a.go":          true,
	} {
		if _, err := (sources{name: "not Go"}).read(); (err == nil) != ignored {
			t.Errorf("%s: got %v, want ignored = %t", name, err, ignored)
		}
	}
}
