package layout

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
)

const module = "github.com/verbena-rdma/verbena"

// tree is a checkout with its Go files parsed, whatever their build tags.
type tree struct {
	topLevel []fs.DirEntry
	files    []*file
}

type file struct {
	// path is relative to the top of the checkout.
	path      string
	syntax    *ast.File
	positions *token.FileSet
}

func readTree(root fs.FS) (*tree, error) {
	topLevel, err := fs.ReadDir(root, ".")
	if err != nil {
		return nil, err
	}
	t := &tree{topLevel: topLevel}
	positions := token.NewFileSet()
	return t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case ignoredByGo(name) && entry.IsDir():
			return fs.SkipDir
		case ignoredByGo(name) || entry.IsDir() || path.Ext(name) != ".go":
			return nil
		}
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		syntax, err := parser.ParseFile(positions, name, source, parser.ParseComments|parser.SkipObjectResolution)
		t.files = append(t.files, &file{name, syntax, positions})
		return err
	})
}

func ignoredByGo(name string) bool {
	base := path.Base(name)
	return name != "." && (base == "testdata" || base[0] == '.' || base[0] == '_')
}

// within reports whether name is one of roots or lies under one.
func within(name string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return name == root || strings.HasPrefix(name, root+"/") })
}

// code returns the files under roots that are not tests.
func (t *tree) code(roots ...string) []*file {
	return slices.DeleteFunc(slices.Clone(t.files), func(f *file) bool { return f.isTest() || !within(f.path, roots...) })
}

func (f *file) isTest() bool { return strings.HasSuffix(f.path, "_test.go") }

func (f *file) dir() string { return path.Dir(f.path) }

// violation formats a finding so that an editor can jump to it.
func (f *file) violation(at ast.Node, format string, args ...any) string {
	return fmt.Sprintf("%s:%d: %s", f.path, f.positions.Position(at.Pos()).Line, fmt.Sprintf(format, args...))
}

// imports yields each import with its path.
func (f *file) imports() iter.Seq2[*ast.ImportSpec, string] {
	return func(yield func(*ast.ImportSpec, string) bool) {
		for _, spec := range f.syntax.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // The parser has checked it.
			if !yield(spec, imported) {
				return
			}
		}
	}
}

// uses returns the names that f takes from a package of the standard library,
// however it is imported. It does not see through a dot import, which the
// linter refuses.
func (f *file) uses(pkg string) []*ast.Ident {
	var qualifiers []string
	for spec, imported := range f.imports() {
		switch {
		case imported != pkg:
		case spec.Name != nil:
			qualifiers = append(qualifiers, spec.Name.Name)
		default:
			qualifiers = append(qualifiers, path.Base(pkg))
		}
	}
	var names []*ast.Ident
	for node := range ast.Preorder(f.syntax) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if qualifier, ok := selector.X.(*ast.Ident); ok && slices.Contains(qualifiers, qualifier.Name) {
				names = append(names, selector.Sel)
			}
		}
	}
	return names
}
