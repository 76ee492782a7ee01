package layout

import (
	"errors"
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/core/must"
)

var update = flag.Bool("update", false, "write the listing of the promised API again")

const listingPath = "testdata/api.txt"

// unpromised are the parts of package adapter that say that they may change.
var unpromised = []string{"Extender", "Extended", "Extension", "Resident", "Engine", "Port.Engine", "Port.HasQP", "Port.OfferMAD"}

// listing has a line for each thing that a program can use: in the promised
// packages, and in the types of other packages that those expose.
type listing struct {
	lines []string
	seen  map[*types.TypeName]bool
}

func listAPI(t *testing.T, checkout string) []string {
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}")
	for _, dir := range promised {
		list.Args = append(list.Args, "./"+dir)
	}
	list.Dir, list.Stderr = checkout, os.Stderr
	exports := map[string]string{}
	for line := range strings.Lines(string(must.Get(list.Output()))) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[path] = file
	}
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	l := &listing{seen: map[*types.TypeName]bool{}}
	for _, dir := range promised {
		l.lines = append(l.lines, "package "+dir)
		scope := must.Get(loader.Import(module + "/" + dir)).Scope()
		for _, name := range scope.Names() {
			l.add(dir+"."+name, scope.Lookup(name))
		}
	}
	slices.Sort(l.lines)
	return slices.Compact(l.lines)
}

func (l *listing) add(name string, object types.Object) {
	if rest, _ := strings.CutPrefix(name, "plugins/adapter."); !object.Exported() || slices.Contains(unpromised, rest) {
		return
	}
	switch object := object.(type) {
	case *types.Const:
		l.lines = append(l.lines, fmt.Sprint(name, " ", l.describe(object.Type()), " = ", object.Val()))
	case *types.TypeName:
		if object.IsAlias() {
			l.lines = append(l.lines, name+" = "+l.describe(object.Type()))
		} else {
			l.describe(object.Type())
		}
	default:
		l.lines = append(l.lines, name+" "+l.describe(object.Type()))
	}
}

// describe leaves out the names of parameters, and lists the module's types that it meets.
func (l *listing) describe(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return l.addNamed(t)
	case *types.Pointer:
		return "*" + l.describe(t.Elem())
	case *types.Slice:
		return "[]" + l.describe(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.describe(t.Elem()))
	case *types.Map:
		return "map[" + l.describe(t.Key()) + "]" + l.describe(t.Elem())
	case *types.Signature:
		return "func" + l.describe(t.Params()) + map[bool]string{true: "..."}[t.Variadic()] + " " + l.describe(t.Results())
	case *types.Tuple:
		var parts []string
		for v := range t.Variables() {
			parts = append(parts, l.describe(v.Type()))
		}
		return "(" + strings.Join(parts, ", ") + ")"
	default:
		return strings.ReplaceAll(t.String(), module+"/", "")
	}
}

func (l *listing) addNamed(t *types.Named) string {
	name := strings.ReplaceAll(t.String(), module+"/", "")
	if !strings.HasPrefix(t.String(), module+"/") || l.seen[t.Obj()] {
		for argument := range t.TypeArgs().Types() {
			l.describe(argument)
		}
		return name
	}
	l.seen[t.Obj()] = true
	switch shape := t.Underlying().(type) {
	case *types.Struct:
		l.lines = append(l.lines, name+" struct")
		for field := range shape.Fields() {
			l.add(name+"."+field.Name(), field)
		}
	case *types.Interface:
		l.lines = append(l.lines, fmt.Sprint(name, " interface of ", shape.NumMethods()))
		for method := range shape.Methods() {
			l.add(name+"."+method.Name(), method)
		}
	default:
		l.lines = append(l.lines, name+" "+l.describe(shape))
	}
	for method := range t.Methods() {
		l.add(name+"."+method.Name(), method)
	}
	// An enumeration is of no use without its values.
	for scope, i := t.Obj().Pkg().Scope(), 0; i < scope.Len(); i++ {
		if value, ok := scope.Lookup(scope.Names()[i]).(*types.Const); ok && value.Type() == t {
			l.add(strings.TrimSuffix(name, t.Obj().Name())+value.Name(), value)
		}
	}
	return name
}

func TestThePromisedAPI(t *testing.T) {
	current := listAPI(t, "../../..")
	if *update {
		must.Succeed(t, os.WriteFile(listingPath, []byte(strings.Join(current, "\n")+"\n"), 0o644))
	}
	missing := func(all, from []string) string {
		return strings.Join(slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(from, line) }), "\n")
	}
	listed := strings.Split(strings.TrimSpace(string(must.Get(os.ReadFile(listingPath)))), "\n")
	if !slices.Equal(current, listed) {
		t.Errorf("The promised API has changed. If that is meant, run `make generate`.\nGone:\n%s\nNew:\n%s", missing(listed, current), missing(current, listed))
	}

	t.Run("keeps all that was released", func(t *testing.T) {
		release := t.TempDir()
		output, err := exec.CommandContext(t.Context(), "sh", "../../../.ci/unpack-release", release).CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 3 {
			t.Skipf("%s", output)
		}
		must.Succeed(t, err)
		if gone := missing(listAPI(t, release), current); gone != "" {
			t.Errorf("The release had these:\n%s", gone)
		}
	})
}
