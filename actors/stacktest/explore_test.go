package stacktest_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/actors/stacktest"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

// plantedEnv makes TestExploreRegistering forget to look at an error.
const plantedEnv = "STACKTEST_PLANTED"

func TestExploreRegistering(t *testing.T) {
	t.Run("a region (4 KiB)", func(t *testing.T) {
		options := stacktest.ExploreOptions{Budget: time.Hour, Depth: 1, MustPass: true, Only: []string{"verb.reg_mr"}}
		stacktest.Explore(t, options, func(t *testing.T, s *stacktest.Stack) {
			device := must.Get(s.Session.Device(t.Context(), "vb0"))
			region, err := device.Alloc(4096, ib.AccessLocalWrite)
			if err != nil && os.Getenv(plantedEnv) == "" {
				region = must.Get(device.Alloc(4096, ib.AccessLocalWrite))
			}
			must.Equal(t, "size", len(region.Bytes()), 4096)
		})
	})
}

func TestExploreFindsAPanicAndItsReplayRepeatsIt(t *testing.T) {
	shell := func(line string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", strings.Replace(line, "go test -run ", `"$0" -test.run=`, 1), must.Get(os.Executable()))
		cmd.Env = append(os.Environ(), plantedEnv+"=1")
		output, err := cmd.CombinedOutput()
		if err == nil {
			t.Fatalf("%s has passed:\n%s", line, output)
		}
		return string(output)
	}
	output := shell("go test -run TestExploreRegistering")
	found := regexp.MustCompile(`(?s)crash: [^\n]*nil pointer[^\n]*\n\s*(VERBENA_SEED=[^\n]*on=verb.reg_mr,nth=1,do=fail[^\n]*)\n.*10 of 10.*explore_test.go:\d+`).FindStringSubmatch(output)
	if found == nil {
		t.Fatalf("no finding in:\n%s", output)
	}
	if replayed := shell(found[1]); !strings.Contains(replayed, "panic: runtime error: invalid memory address") {
		t.Errorf("the replay printed:\n%s", replayed)
	}
}
