//go:build compat

package compat

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

func TestLstopoSeesTheDevices(t *testing.T) {
	_, stack := plain.start(t)
	e2etest.AssertContains(t, stack.Pass("lstopo-no-graphics", "--whole-io", "-v").Stdout, `"vb0"`, `"vb1"`, "Port1State=4", "NodeGUID=")
}

func TestTheNodeExporterReadsLiveCounters(t *testing.T) {
	user, stack := plain.start(t)
	dir, address := strings.TrimSpace(stack.Pass("verbena", "sysfs").Stdout), "127.0.0.1:"+e2etest.FreePort(t).String()
	user.Start("prometheus-node-exporter", "--path.sysfs", dir, "--web.listen-address", address, "--collector.disable-defaults", "--collector.infiniband")
	shows := func(format string, args ...any) {
		line := fmt.Sprintf("\nnode_infiniband_"+format+"\n", args...)
		e2etest.Await(t, line, func() bool {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return false
			}
			defer response.Body.Close()
			page, _ := io.ReadAll(response.Body)
			return strings.Contains(string(page), line)
		})
	}
	const port = `{device="vb0",port="1"}`
	shows("port_packets_transmitted_total%s 0", port)
	stack.Pass("verbena", "ping")
	counted := e2etest.DecodeJSON[map[string]map[string]uint64](t, stack.Pass("verbena", "counters", "--json").Stdout)["vb0/port/1"]
	shows("port_packets_transmitted_total%s %d", port, counted["tx_packets"]+counted["tx_mads"])
	stack.Pass("verbena", "link", "down", "vb0/port/1")
	shows("link_downed_total%s 1", port)
	shows("state_id%s 1", port)
}
