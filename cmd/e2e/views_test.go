package e2e

import (
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestOrdinaryToolsSeeTheDeviceFiles(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	for line, want := range map[string]string{
		"ls -l /dev/infiniband":                              `(?m)^crw-rw-rw- .* 231, +192 .* uverbs0$`,
		"cd /sys/class/infiniband && cat vb1/ports/1/state":  "4: ACTIVE",
		"cat /sys//class/infiniband/vb0/node_type":           "1: CA",
		"env test -w /dev/infiniband/rdma_cm && echo usable": "usable",
		"stat -f -c '%n exists' /sys/class/infiniband":       "exists",
		"ibstatus vb0": `state:\s+4: ACTIVE`,
		e2etest.CompileC(t, "testdata/glob.c") + " '/sys/class/infiniband/*/ports/?/'": "^/sys/class/infiniband/vb0/ports/1/\n/sys/class/infiniband/vb1/ports/1/\n$",
	} {
		result := stack.Pass("sh", "-c", "PATH=$PATH:/usr/sbin; "+line)
		if assertMatches(t, result.Stdout, want); result.Stderr != "" {
			t.Errorf("%s: %s", line, result.Stderr)
		}
	}
}
