package dropin

import (
	"fmt"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
)

// The patterns are what Linux 6.1 prints for Soft-RoCE.
func TestTheRDMATool(t *testing.T) {
	stack := e2etest.NewUser(t).StartStack()
	port := e2etest.FreePort(t)
	server := stack.Start("rping", "-s", "-a", "127.0.0.2", "-p", port.String())
	stack.AwaitListener(server, port)
	client := stack.Start("rping", "-c", "-a", "127.0.0.2", "-p", port.String())
	client.Await("traffic", func() bool { return stack.Counters().Sum("rx_payload_bytes") > 1000 })
	shared := e2etest.FreePort(t)
	stack.Start("ibv_srq_pingpong", "-d", "vb0", "-g", "1", "-q", "40", "-p", shared.String()).AwaitTCP(shared)

	for arguments, pattern := range map[string]string{
		"link":                      `^link vb0/1 state ACTIVE physical_state LINK_UP netdev lo \nlink vb1/1 `,
		"-j link show vb1/1":        `^\[\{"ifindex":1,"ifname":"vb1","port":1,"state":"ACTIVE","physical_state":"LINK_UP","netdev":"lo","netdev_index":1\}\]`,
		"-d dev show vb0":           `^0: vb0: node_type ca node_guid (\w{4}:){3}\w{4} sys_image_guid .*\n +caps: <.*RC_RNR_NAK_GEN`,
		"-j dev":                    `"ifname":"vb1","node_type":"ca"`,
		"system":                    `^netns shared copy-on-fork on`,
		"resource":                  `1: vb1: pd 2 cq 1 qp 1 cm_id 2 mr 3 ctx 1 srq 0`,
		"-j resource show vb0":      `"qp":41,`,
		"res show qp link vb1/1":    `^link vb1/1 lqpn 16 rqpn 16 type RC state RTS rq-psn \d+ sq-psn \d+ path-mig-state MIGRATED pdn 1 pid \d+ comm rping \n$`,
		"-j res show qp":            `("lqpn":\d+,[^}]*\},?\{?[^}]*?){42}`,
		"res show cq dev vb1":       `^dev vb1 cqn 0 cqe 63 users 2 adaptive-moderation off ctxn 0 pid \d+ comm rping \n$`,
		"res show mr dev vb1":       `dev vb1 mrn 2 rkey 0x[1-9a-f]\w+ lkey 0x\w+ mrlen 64 pdn 1 pid \d+ comm rping`,
		"res show pd dev vb1 pdn 1": `^dev vb1 pdn 1 local_dma_lkey 0x0 users 4 ctxn 0 pid \d+ comm rping \n$`,
		"res show cm_id": fmt.Sprintf(`link vb1/1 cm-idn \d+ state LISTEN ps TCP pid \d+ comm rping src-addr 127.0.0.2:%v dst-addr 0.0.0.0:0 \n`+
			`link vb1/1 cm-idn \d+ lqpn 16 qp-type RC state CONNECT ps TCP pid \d+ comm rping src-addr 127.0.0.2:%[1]v dst-addr 127.0.0.1:\d+`, port),
		"res show ctx dev vb1":         `^dev vb1 ctxn 0 pid \d+ comm rping \n$`,
		"res show srq":                 `^dev vb0 srqn 0 type BASIC lqpn 17-56 pdn 2 pid`,
		"statistic show link vb1/1":    `^link vb1/1 sent_pkts [1-9]\d* rcvd_pkts [1-9]\d* duplicate_request \d+ .* rx_payload_bytes [1-9]`,
		"-j statistic":                 `"ifname":"vb0","port":1,"sent_pkts":[1-9]`,
		"statistic qp mode link vb0/1": `^link vb0/1 mode qp auto off`,
	} {
		result := stack.Pass("sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; rdma "+arguments)
		assertQuiet(t, result)
		e2etest.AssertMatches(t, result.Stdout, pattern)
	}
	client.Terminate()
	server.Terminate()
}

func TestNetlinkFollowsTheStack(t *testing.T) {
	const script = `PATH=$PATH:/usr/sbin:/sbin
		verbena link down vb0/port/1 >/dev/null; verbena kill vb1 >/dev/null
		rdma link; rdma dev | cut -d ' ' -f 1,2
		verbena run --device vb1 rdma dev | cut -d ' ' -f 1,2
		! rdma link add rxe0 type rxe netdev lo 2>&1`
	e2etest.AssertMatches(t, e2etest.NewUser(t).Pass("verbena", "run", "sh", "-c", script).Stdout,
		`^link vb0/1 state DOWN physical_state DISABLED .*\nlink vb1/1 state ACTIVE .*\n0: vb0:\n2: vb1:\n2: vb1:\n.*not supported\n$`)
}
