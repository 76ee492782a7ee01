package layout

import (
	"fmt"
	"go/ast"
	"go/types"
	"maps"
	"slices"
	"strings"
	"testing"
)

const maxMethods = 60

// The connection manager's state machine reads best as one type, with a method for each message.
const largeByChoice = "core/cm.Conn"

func (t *tree) handWritten() []*file {
	return slices.DeleteFunc(t.code(slices.Collect(maps.Keys(layers))...), func(f *file) bool { return ast.IsGenerated(f.syntax) })
}

func typesHaveOneJob(t *tree) (violations []string) {
	methods := map[string]int{}
	for _, f := range t.handWritten() {
		for _, decl := range f.syntax.Decls {
			if method, ok := decl.(*ast.FuncDecl); ok && method.Recv != nil {
				methods[f.dir()+"."+strings.TrimPrefix(types.ExprString(method.Recv.List[0].Type), "*")]++
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(methods)) {
		if methods[name] > maxMethods && name != largeByChoice {
			violations = append(violations, fmt.Sprintf("%s has %d methods; split it by job", name, methods[name]))
		}
	}
	return violations
}

func headersChangeNoField(t *tree) (violations []string) {
	for _, f := range t.handWritten() {
		for node := range ast.Preorder(f.syntax) {
			var header ast.Stmt
			switch node := node.(type) {
			case *ast.IfStmt:
				header = node.Init
			case *ast.SwitchStmt:
				header = node.Init
			}
			if slices.ContainsFunc(targetsOf(header), func(e ast.Expr) bool { return strings.Contains(types.ExprString(e), ".") }) {
				violations = append(violations, f.violation(header, "give the assignment to a field a line of its own"))
			}
		}
	}
	return violations
}

func targetsOf(s ast.Stmt) []ast.Expr {
	switch s := s.(type) {
	case *ast.AssignStmt:
		return s.Lhs
	case *ast.IncDecStmt:
		return []ast.Expr{s.X}
	}
	return nil
}

func TestTypesHaveOneJob(t *testing.T) {
	methods := func(count int) string { return "package p\n" + strings.Repeat("func (*T) m() {}\n", count) }
	assertViolations(t, typesHaveOneJob, sources{"core/a/a.go": methods(60), "core/a/a_test.go": methods(1), "core/b/a.go": methods(1)})
	assertViolations(t, typesHaveOneJob, sources{"core/a/a.go": methods(60), "core/a/b.go": methods(1)}, "core/a.T has 61 methods; split it by job")
}

func TestHeadersChangeNoField(t *testing.T) {
	body := func(text string) string { return "package p\nfunc f() {\n" + text + "\n}" }
	assertViolations(t, headersChangeNoField, sources{"core/a/a.go": body("if err = a.b(); err != nil {}")})
	const remedy = ":3: give the assignment to a field a line of its own"
	assertViolations(t, headersChangeNoField, sources{"core/a/a.go": body("if a.b, err = f(); true {}"), "core/a/b.go": body("switch a.b++; {}")},
		"core/a/a.go"+remedy, "core/a/b.go"+remedy)
}
