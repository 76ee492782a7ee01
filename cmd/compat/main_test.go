//go:build compat

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// What .ci/compat has set up: a newer rdma-core, links to its libraries, and a
// network namespace in which two interfaces have these addresses.
const (
	newerEnv      = "COMPAT_RDMA_CORE"
	librariesEnv  = "COMPAT_LIBRARIES"
	clientAddress = "198.51.100.1"
	serverAddress = "198.51.100.2"
)

func TestMain(m *testing.M) {
	// The programs listen on every interface, and their addresses could be a real network's.
	if os.Getenv(newerEnv) == "" {
		fmt.Fprintln(os.Stderr, "these tests need a network namespace of their own; use `make compat`")
		os.Exit(1)
	}
	e2etest.Main(m)
}

// knownMisuse is real in UCX 1.13.
const knownMisuse = `
# When two connection requests cross, it reuses its own one's buffer with no answer to that.
send-buffer-changed:uct_ud_ep_create_connected_common
# ucx_perftest marks its last WRITE in the buffer from which the earlier ones are still being sent.
send-buffer-changed:uct_rc_verbs_ep_put_zcopy
`

// setting is where programs run. Clients use vb0, and servers vb1.
type setting struct {
	wire string
	// asRoot is for daemons that change user.
	asRoot bool
	// sanitized fails a test for any finding. COMPAT_SANITIZE sets it everywhere.
	sanitized bool
	// pinned is for --pin. COMPAT_PIN sets it everywhere.
	pinned bool
	// prepare may change the user before the stack starts.
	prepare func(*testing.T, *e2etest.User)
}

var (
	plain     = setting{wire: "local"}
	sanitized = setting{wire: "local", sanitized: true}
	pinned    = setting{wire: "local", pinned: true}
	overUDP   = setting{wire: "udp"}
	confined  = setting{wire: "local", prepare: func(t *testing.T, user *e2etest.User) {
		user.Launcher = []string{e2etest.CompileC(t, "testdata/confine.c")}
	}}
	// newer has its own tools, and Debian's other programs load its libraries.
	newer = setting{wire: "local", prepare: func(_ *testing.T, user *e2etest.User) {
		dir := os.Getenv(newerEnv)
		user.Env = append(user.Env, "PATH="+dir+"/bin:"+filepath.Dir(e2etest.Verbena())+":"+os.Getenv("PATH"), "LD_LIBRARY_PATH="+os.Getenv(librariesEnv))
	}}
)

func (s setting) start(t *testing.T) (*e2etest.User, *e2etest.Stack) {
	t.Helper()
	user := e2etest.NewUser(t)
	if s.asRoot {
		user = e2etest.NewUserWithID(t, 0)
	}
	if s.prepare != nil {
		s.prepare(t, user)
	}
	var config strings.Builder
	for i, address := range []string{clientAddress, serverAddress} {
		fmt.Fprintf(&config, "[[device]]\nname = 'vb%d'\noptions = { wire = %q }\nport = [{ address = %q }]\n", i, s.wire, address)
	}
	flags := []string{"-c", user.WriteFile("verbena.toml", config.String(), 0o644)}
	if s.sanitized || os.Getenv("COMPAT_SANITIZE") != "" {
		flags = append(flags, "--sanitize-suppress", user.WriteFile("suppressions", knownMisuse, 0o644))
	}
	if s.pinned || os.Getenv("COMPAT_PIN") != "" {
		flags = append(flags, "--pin")
	}
	stack := user.StartStack(flags...)
	return user, stack
}

// assertCarried checks that the payload went by RDMA. Most of these programs
// would quietly use TCP or shared memory in its place.
func assertCarried(t *testing.T, stack *e2etest.Stack, least uint64) {
	t.Helper()
	counters := stack.Counters()
	if sent, received := counters.Sum("tx_payload_bytes"), counters.Sum("rx_payload_bytes"); min(sent, received) < least {
		t.Errorf("%d bytes were sent and %d received, want at least %d", sent, received, least)
	}
	if lost := counters.Sum("drops/no_route") + counters.Sum("drops/icrc"); lost > 0 {
		t.Errorf("%d packets went astray", lost)
	}
}
