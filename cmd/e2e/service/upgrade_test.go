package service

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/packet"
)

// install replaces the executable of the driver "mine", as a package manager
// would, by one that has the insides of a built-in driver. It notes its version
// in the file "runs".
func install(t *testing.T, user *e2etest.User, builtIn string, version int) {
	t.Helper()
	script := fmt.Sprintf("#!/bin/sh\necho %d >>%s/runs\nVERBENA_BUILTIN_DRIVER=%s exec verbena\n", version, user.Home, builtIn)
	must.Succeed(t, os.Rename(user.WriteFile("mine.new", script, 0o755), user.Home+"/mine"))
}

const (
	mineTable = "[driver.mine]\npath = \"mine\"\n"
	onMine    = `driver = "mine"`
)

func lastRun(user *e2etest.User) string {
	return strings.TrimSpace(user.Pass("tail", "-n", "1", "runs").Stdout)
}

func TestAStepThatFailsIsUndone(t *testing.T) {
	t.Parallel()
	user, free, taken := e2etest.NewUser(t), e2etest.Loopback(), e2etest.Loopback()
	holder, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(taken, packet.UDPPort)))
	must.Succeed(t, err)
	defer holder.Close()
	install(t, user, "roce", 1)
	base := mineTable + pair(onMine)
	s := startService(t, user, base+device("vb2", onUDP, free))
	traffic := s.traffic()
	install(t, user, "roce", 2)
	s.refuse(base+device("vb2", onUDP, taken)+device("vb3", "", local(3)), "in use", "the old configuration is back")
	if version := lastRun(user); version != "1" {
		t.Errorf("the driver is at version %s", version)
	}
	traffic.unharmed()
	s.assertDevices("vb0", "vb1", "vb2")
	e2etest.AssertContains(t, s.MustControl("ps", "vb2/port/1"), free.String())
}

func TestADriverThatCannotTakeOverGivesWayToTheOld(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	install(t, user, "roce", 1)
	config := mineTable + pair(onMine)
	s := startService(t, user, config)
	traffic := s.traffic()

	install(t, user, "mlx", 2)
	s.refuse(config, "another layout", "nothing has changed")
	traffic.unharmed()
	s.MustControl("kill", "driver/mine")
	if traffic.unharmed(); lastRun(user) != "1" {
		t.Error("the old version is not the one that runs")
	}
	user.WriteFile("mine", "#!/bin/sh\nexit 3\n", 0o755)
	s.refuse(config, "exit status 3", "nothing has changed")
	install(t, user, "roce", 3)
	s.refuse(strings.Replace(config, "\n", "\nsha256 = \""+strings.Repeat("00", 32)+"\"\n", 1), "has the checksum")
	s.reload(config, "upgraded driver mine")
	if traffic.unharmed(); lastRun(user) != "3" {
		t.Error("the new version is not the one that runs")
	}

	fatal := strings.Replace(config, "\n", "\non_crash = \"fatal\"\n", 1)
	s.reload(fatal, "changed driver mine")
	traffic.unharmed()
	install(t, user, "mlx", 4)
	s.reload(fatal, "upgraded driver mine", "replaced device vb0", "replaced device vb1")
	s.traffic()
}

func TestADriverThatWasMissingComesUp(t *testing.T) {
	t.Parallel()
	user := e2etest.NewUser(t)
	config := mineTable + pair(onMine) + device("vb2", "", local(3))
	user.WriteFile("mine", "#!/bin/sh\nexit 3\n", 0o755)
	s := startService(t, user, config)
	s.reload(config, "nothing to change")
	install(t, user, "roce", 1)
	s.reload(config, "upgraded driver mine", "replaced device vb0", "replaced device vb1")
	s.traffic()
}
