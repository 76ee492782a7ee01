package layout

import (
	"go/ast"
	"regexp"
	"slices"
	"testing"
)

var (
	clockFunctions = []string{"Now", "Since", "Until", "Sleep", "After", "AfterFunc", "Tick", "NewTimer", "NewTicker"}
	errnoName      = regexp.MustCompile(`^(Errno|E[A-Z0-9]+)$`)
)

// coreIsPure keeps the state machines replayable: they are told the time and
// return what must be done.
func coreIsPure(t *tree) (violations []string) {
	for _, f := range t.code("core") {
		for spec, imported := range f.imports() {
			if reachesOutside(imported) {
				violations = append(violations, f.violation(spec, "core may not import %s; leave that to the caller", imported))
			}
		}
		for _, name := range f.uses("time") {
			if slices.Contains(clockFunctions, name.Name) {
				violations = append(violations, f.violation(name, "core may not use time.%s; take the time as an argument", name))
			}
		}
		for _, name := range f.uses("syscall") {
			if !errnoName.MatchString(name.Name) {
				violations = append(violations, f.violation(name, "core may not use syscall.%s, only errno values", name))
			}
		}
		for node := range ast.Preorder(f.syntax) {
			if _, ok := node.(*ast.GoStmt); ok {
				violations = append(violations, f.violation(node, "core may not start a goroutine; return the work to the caller"))
			}
		}
	}
	return violations
}

func reachesOutside(imported string) bool {
	if imported == "net/netip" || imported == "sync/atomic" { // Atomics have a rule of their own.
		return false
	}
	return within(imported, "net", "os", "sync", "github.com/asynkron/protoactor-go", "golang.org/x/sys")
}

func TestCoreIsPure(t *testing.T) {
	const impure = `package p
import ("net"; "os/exec"; "sync")
import ("github.com/asynkron/protoactor-go/actor"; "golang.org/x/sys/unix")
import (clock "time"; "syscall")
var now = clock.Now
func f() { clock.Sleep(1); syscall.Exit(1) }
func g() { go f() }
`
	assertViolations(t, coreIsPure, sources{
		"actors/stack/a.go": impure,
		"core/qp/a_test.go": impure,
		"core/qp/a.go": `package p
import ("net/netip"; "sync/atomic"; "syscall"; "time")
func f(now time.Time) syscall.Errno { now.After(now.Add(time.Second)); return syscall.E2BIG }
`,
	})
	assertViolations(t, coreIsPure, sources{"core/qp/a.go": impure},
		"core/qp/a.go:2: core may not import net; leave that to the caller",
		"core/qp/a.go:2: core may not import os/exec; leave that to the caller",
		"core/qp/a.go:2: core may not import sync; leave that to the caller",
		"core/qp/a.go:3: core may not import github.com/asynkron/protoactor-go/actor; leave that to the caller",
		"core/qp/a.go:3: core may not import golang.org/x/sys/unix; leave that to the caller",
		"core/qp/a.go:5: core may not use time.Now; take the time as an argument",
		"core/qp/a.go:6: core may not use time.Sleep; take the time as an argument",
		"core/qp/a.go:6: core may not use syscall.Exit, only errno values",
		"core/qp/a.go:7: core may not start a goroutine; return the work to the caller",
	)
}
