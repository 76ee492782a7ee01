//go:build interop

package interop

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// linkChanges is how one machine is made to change a link that has an address.
type linkChanges struct {
	machine
	gid, moveGID, flap string
}

// witnessed is what programs saw of the changes.
type witnessed struct {
	events, failure string
	indexMoved      bool
}

func (c linkChanges) witness(t *testing.T) (w witnessed) {
	do := func(line string) string { return c.start("sh", "-ec", line).output() }
	gidIndex := func() string {
		found := regexp.MustCompile(`GID\[ *(\d+)\]:\s+::ffff:` + regexp.QuoteMeta(c.gid) + `, RoCE v2`).FindStringSubmatch(do("ibv_devinfo -v"))
		if found == nil {
			return ""
		}
		return found[1]
	}
	var before string
	e2etest.Await(t, "the GID", func() bool { before = gidIndex(); return before != "" })
	watcher := c.start("stdbuf", "-oL", "ibv_asyncwatch")
	watcher.AwaitOutput("async event FD")
	events := func() []string { return regexp.MustCompile(`IBV_EVENT_\w+`).FindAllString(watcher.Stdout(), -1) }

	// The first of a READ's two ends to need the GID is always the requester.
	port := e2etest.FreePort(t)
	read := []string{"stdbuf", "-oL", "ib_read_lat", "-F", "-e", "-n", "2000000", "-x", before, "-p", port.String()}
	server := c.start(read...)
	server.awaitTCP(port)
	client := c.start(append(read, "127.0.0.1")...)
	client.Await("traffic", func() bool { return c.counter(txPackets) > 0 })
	client.pause()
	do(c.moveGID)
	watcher.Await("two events", func() bool { return len(events()) >= 2 })
	client.resume()
	result := client.Wait()
	w.failure = regexp.MustCompile(`Failed status \d+`).FindString(result.Stdout + result.Stderr)
	w.events, w.indexMoved = strings.Join(events(), " "), !slices.Contains([]string{"", before}, gidIndex())

	// A real interface also loses its IPv6 link-local address while it is down.
	moved := len(events())
	do(c.flap)
	watcher.AwaitOutput("PORT_ACTIVE")
	w.events += fmt.Sprint(slices.DeleteFunc(events()[moved:], func(e string) bool { return e == "IBV_EVENT_GID_CHANGE" }))
	return w
}

func TestLinkChangesLookAsOnLinux(t *testing.T) {
	const second = "198.51.100.9"
	guest := newLinux(t)
	guest.shell("ip address add " + second + "/24 dev eth0")
	t.Cleanup(func() { guest.shell("ip address del " + second + "/24 dev eth0") })
	want := linkChanges{
		guest, second, fmt.Sprintf("ip address del %s/24 dev eth0; ip address add %[1]s/24 dev eth0", second),
		"ip link set eth0 down; ip link set eth0 up",
	}.witness(t)

	near := besideLinux(t, withOffload)
	got := linkChanges{
		near, near.address().String(), "verbena link move-gid vb0/port/1", "verbena link down vb0/port/1; verbena link up vb0/port/1",
	}.witness(t)
	if t.Logf("Linux: %+v", want); got != want || want.failure == "" || !want.indexMoved {
		t.Errorf("Verbena: %+v", got)
	}
}
