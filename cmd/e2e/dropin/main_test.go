package dropin

import (
	"path/filepath"
	"testing"

	"github.com/verbena-rdma/verbena/actors/preload"
	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestMain(m *testing.M) { e2etest.Main(m) }

var rdmaCore = []string{"-libverbs", "-lrdmacm"}

func builtLibrary() string { return filepath.Join(filepath.Dir(e2etest.Verbena()), preload.Name) }

// assertQuiet checks that a command has passed without a word on standard error.
func assertQuiet(t *testing.T, result e2etest.Result) {
	t.Helper()
	if result.Status != 0 || result.Stderr != "" {
		t.Errorf("exit status %d, and %s", result.Status, result.Stderr)
	}
}
