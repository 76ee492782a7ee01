//go:build compat

package compat

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

const (
	// suiteDir has rdma-core's tests, most of them compressed.
	suiteDir = "/usr/share/doc/rdma-core/tests"
	// Debian's python3-pyverbs is for Debian's own interpreter.
	python = "/usr/bin/python3"

	leastPasses, rdmacmTests = 105, 10
)

// outcome is a line of testdata/report.py.
type outcome struct{ Test, Result, Detail string }

func (o outcome) isVendors() bool {
	return slices.ContainsFunc([]string{"mlx5", "efa", "cuda"}, func(vendor string) bool { return strings.HasPrefix(o.Test, "tests.test_"+vendor) })
}

// runSuite runs every test, as it is. Its vendors' tests skip themselves.
func runSuite(t *testing.T, where setting) {
	user, stack := where.start(t)
	unpack := exec.Command("sh", "-ec", `cp -r "$0" testdata/report.py "$1"; gunzip "$1"/tests/*.gz`, suiteDir, user.Home)
	if output, err := unpack.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	report := filepath.Join(user.Tmp, "report.json")
	stack.Pass(python, "-B", "report.py", report, "--dev", "vb0")

	var passes, rdmacm, skips int
	for _, o := range e2etest.DecodeJSON[[]outcome](t, user.Pass("cat", report).Stdout) {
		switch {
		case o.Result == "failed":
			t.Errorf("%s:\n%s", o.Test, o.Detail)
		case o.isVendors():
		case o.Result == "skipped":
			skips++
		case strings.HasPrefix(o.Test, "tests.test_rdmacm."):
			rdmacm++
			fallthrough
		default:
			passes++
		}
	}
	t.Logf("of the vendor-neutral tests %d pass, %d of them RDMA-CM's, and %d skip themselves", passes, rdmacm, skips)
	if passes < leastPasses || rdmacm != rdmacmTests {
		t.Errorf("want at least %d passes, and %d of RDMA-CM", leastPasses, rdmacmTests)
	}
	assertCarried(t, stack, 1<<20)
}

func TestRDMACoreSuite(t *testing.T) { runSuite(t, plain) }
