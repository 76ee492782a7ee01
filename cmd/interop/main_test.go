//go:build interop

package interop

import (
	"fmt"
	"os"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestMain(m *testing.M) {
	// Anywhere else, the tests' addresses could be those of a real network.
	if os.Getenv("LINUX_PEER_DIR") == "" {
		fmt.Fprintln(os.Stderr, "these tests run only under linux-peer/run; use `make interop`")
		os.Exit(1)
	}
	e2etest.Main(m)
}
