//go:build interop

package interop

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/must"
)

// The kernel's initiator registers and invalidates a region for each command.
func TestLinuxsISERInitiatorUsesADiskOnVerbena(t *testing.T) {
	const target, initiator, size = "iqn.2026-01.test:disk", "iqn.2026-01.test:guest", 4 << 20
	guest, near := newLinux(t), besideLinux(t, withOffload)
	content := make([]byte, size)
	rand.Read(content)
	disk := near.user.WriteFile("disk", string(content), 0o666)
	must.Succeed(t, os.Chmod(disk, 0o666))

	control := "TGT_IPC_SOCKET=" + filepath.Join(near.user.Tmp, "tgt")
	admin := func(words string) []string {
		return with([]string{"env", control, "/usr/sbin/tgtadm", "--lld", "iser"}, strings.Fields(words)...)
	}
	server := near.start("env", control, "/usr/sbin/tgtd", "-f", "--iser", "pool_sz_mb=128")
	// It ignores SIGTERM while it has a target.
	t.Cleanup(func() { near.shell(fmt.Sprintf("kill -KILL %d || true", server.pid())) })
	near.awaitListener(server, 3260)
	server.Await("its control socket", func() bool { return near.user.Run(admin("--op show --mode target")...).Status == 0 })
	for _, words := range []string{
		"--op new --mode target -T " + target, "--op new --mode logicalunit --lun 1 -b " + disk,
		"--op bind --mode target -I ALL", "--op bind --mode target -Q " + initiator,
	} {
		near.user.Pass(admin(words + " --tid 1")...)
	}

	guest.shell("mount -t tmpfs iscsi /etc/iscsi; mkdir -p /run/lock; cd /etc/iscsi; touch iscsid.conf; echo InitiatorName=" + initiator + " >initiatorname.iscsi")
	guest.start("iscsid", "-f").Await("its socket", func() bool { return strings.Contains(guest.shell("ss -Hxl"), "ISCSIADM") })
	node := fmt.Sprintf("iscsiadm -m node -I iser -T %s -p %v ", target, near.address())
	guest.shell(node + "-o new && " + node + "--login")
	e2etest.Await(t, "the disk", func() bool { return guest.shell("blockdev --getsize64 /dev/sda 2>&1 || true") == fmt.Sprintln(size) })

	digest := func(line string) string { return strings.Fields(guest.shell(line + " | sha256sum"))[0] }
	must.Equal(t, "what Linux has read", digest("dd if=/dev/sda bs=256K iflag=direct status=none"), fmt.Sprintf("%x", sha256.Sum256(content)))
	written := digest(fmt.Sprintf("head -c %d /dev/urandom >/run/new && dd if=/run/new of=/dev/sda bs=256K oflag=direct conv=fsync status=none && cat /run/new", size))
	must.Equal(t, "what Linux has written", fmt.Sprintf("%x", sha256.Sum256(must.Get(os.ReadFile(disk)))), written)
	guest.shell(node + "--logout && rm /run/new")
	if sent, received := near.counter(txPayloadBytes), near.counter(rxPayloadBytes); min(sent, received) < size {
		t.Errorf("RDMA carried %d and %d bytes, want %d each way", sent, received, size)
	}
}
