//go:build interop

package interop

import (
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/cmd/internal/e2etest"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
)

// Verbena rebuilds the IP and UDP headers in its own captures. This one is the
// kernel's. Offload is off, or it would show runs of packets not yet cut apart.
func TestKernelCapture(t *testing.T) {
	onEveryTopology(t, withoutOffload, func(t *testing.T, l link) {
		path := filepath.Join(t.TempDir(), "wire.pcap")
		var dumpcap *e2etest.Process
		l.near.do(func() {
			dumpcap = startAsRoot(t, "dumpcap", "-i", l.near.link, "-f", "udp port 4791", "-P", "-w", path)
		})
		dumpcap.AwaitOutput("File: ")

		l.run(rping(10, unaligned))
		recorded := l.near.stop()

		// The kernel hands packets over in blocks, some time after they pass.
		dumpcap.Await("dumpcap to catch up", func() bool { return packetsReported(dumpcap) >= len(recorded) })
		dumpcap.Signal(syscall.SIGTERM)
		dumpcap.Pass()
		seen := readCapture(t, path)
		for _, m := range []machine{l.server, l.client} {
			// What comes as the stack ends may miss its capture.
			want, got := recorded.from(m), seen.from(m)
			if len(got) < len(want) || !slices.Equal(got[:len(want)], want) {
				t.Errorf("from %v, the kernel saw\n%v\nbut Verbena recorded\n%v", m.address(), got, want)
			}
		}
	})
}

// packetsReported returns the last of the running totals that dumpcap prints.
func packetsReported(dumpcap *e2etest.Process) (total int) {
	for _, report := range strings.Split(dumpcap.Stderr(), "Packets: ")[1:] {
		_, _ = fmt.Sscan(report, &total) // The last may be only half written.
	}
	return total
}

func TestTsharkNamesEveryCMMessage(t *testing.T) {
	l := overIPv4.make(t, withOffload)
	assertRejected(t, l.dial(briefPing, e2etest.FreePort(t)), mad.RejectBadServiceID)
	l.run(udaddy())
	s := l.serve(briefPing)
	client := acceptSlowly(s)
	s.serverProgram.resume()
	s.finish(client)

	// RoCE ports have no alternate paths, so they send neither of these.
	path := mad.Path{LocalGID: ib.GIDOf(l.server.address()), RemoteGID: ib.GIDOf(l.client.address()), HopLimit: cm.DefaultHopLimit}
	for _, message := range []mad.Message{
		&mad.LAP{LocalID: 1, RemoteID: 2, RemoteQPN: ib.FirstQPN, Path: path},
		&mad.APR{LocalID: 1, RemoteID: 2, Status: mad.APRUnsupported},
	} {
		sendMessage(t, l.server.(*verbena), l.client.address(), message)
	}
	for _, message := range []mad.Attribute{mad.AttrDREP, mad.AttrLAP, mad.AttrAPR} {
		e2etest.Await(t, message.String()+" to arrive", func() bool { return l.client.counter(cmCounter(cm.RxMsgs, message)) > 0 })
	}

	packets := l.near.stop()
	for message := mad.AttrREQ; message <= mad.AttrAPR; message++ {
		if packets.count(l.server, message)+packets.count(l.client, message) == 0 {
			t.Errorf("tshark finds no %v", message)
		}
	}
}

// sendMessage sends a CM message from a socket beside a stack.
func sendMessage(t *testing.T, beside *verbena, to netip.Addr, message mad.Message) {
	t.Helper()
	var (
		socket *net.UDPConn
		err    error
	)
	beside.do(func() {
		socket, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(beside.address(), 0)))
	})
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	payload := mad.Encode(message)
	encoded, err := packet.Append(nil, &packet.Burst{
		Service: ib.UD, Op: packet.OpSend, First: true, Last: true,
		PKey: ib.DefaultPKey, DestQP: ib.GSIQPN, SourceQP: ib.GSIQPN, QKey: ib.GSIQKey, Payload: payload[:],
	})
	if err != nil {
		t.Fatal(err)
	}
	envelope := packet.Envelope{
		Source: socket.LocalAddr().(*net.UDPAddr).AddrPort(), Dest: netip.AddrPortFrom(to, packet.UDPPort), Flags: packet.DontFragment,
	}
	if _, err := socket.WriteToUDPAddrPort(envelope.AppendICRC(encoded, encoded), envelope.Dest); err != nil {
		t.Fatal(err)
	}
}
