package layout

import "testing"

// The Go API runs on its callers' threads, so it alone has state to share.
const client = "actors/rdma"

func inClient(path string) bool { return within(path, client) || within(path, "actors/internal/link") }

func locksStayInClients(t *tree) (violations []string) {
	for _, f := range t.code("core", "actors") {
		for _, name := range f.uses("sync") {
			if (name.Name == "Mutex" || name.Name == "RWMutex") && !inClient(f.path) {
				violations = append(violations, f.violation(name, "sync.%s is only for %s; give the state one owner", name, client))
			}
		}
	}
	return violations
}

func atomicsStayInSharedMemory(t *tree) (violations []string) {
	for _, f := range t.code("core", "actors") {
		for spec, imported := range f.imports() {
			if imported == "sync/atomic" && f.dir() != "core/queue" && !inClient(f.path) {
				violations = append(violations, f.violation(spec, "sync/atomic is only for core/queue and %s; send a message", client))
			}
		}
	}
	return violations
}

func TestLocksStayInClients(t *testing.T) {
	const locking = "package p\nimport \"sync\"\ntype t struct{ sync.Mutex }"
	assertViolations(t, locksStayInClients, sources{
		"actors/rdma/a.go":            locking,
		"actors/rdma/internal/x/a.go": locking,
		"actors/stack/a.go":           "package p\nimport \"sync\"\nvar once sync.Once",
		"actors/stack/a_test.go":      locking,
		"plugins/host/a.go":           locking,
	})
	assertViolations(t, locksStayInClients, sources{
		"actors/rdmacm/a.go": locking,
		"core/queue/a.go":    "package p\nimport s \"sync\"\nvar mu = new(s.RWMutex)",
	},
		"actors/rdmacm/a.go:3: sync.Mutex is only for actors/rdma; give the state one owner",
		"core/queue/a.go:3: sync.RWMutex is only for actors/rdma; give the state one owner",
	)
}

func TestAtomicsStayInSharedMemory(t *testing.T) {
	const atomic = "package p\nimport \"sync/atomic\""
	assertViolations(t, atomicsStayInSharedMemory, sources{
		"actors/rdma/a.go":       atomic,
		"actors/stack/a_test.go": atomic,
		"core/queue/a.go":        atomic,
		"plugins/adapter/a.go":   atomic,
	})
	assertViolations(t, atomicsStayInSharedMemory, sources{"actors/stack/a.go": atomic, "core/qp/a.go": atomic},
		"actors/stack/a.go:2: sync/atomic is only for core/queue and actors/rdma; send a message",
		"core/qp/a.go:2: sync/atomic is only for core/queue and actors/rdma; send a message",
	)
}
