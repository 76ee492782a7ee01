//go:build interop

package interop

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
)

// frame is what tshark makes of one packet.
type frame struct {
	source netip.Addr
	opcode packet.Opcode
	// message is tshark's name for a CM message, and empty for other packets.
	message string
	// reason is set in a REJ.
	reason mad.RejectReason
}

type capture []frame

var tsharkMessageNames = map[mad.Attribute]string{
	mad.AttrREQ: "ConnectRequest", mad.AttrMRA: "MsgRcptAck", mad.AttrREJ: "ConnectReject",
	mad.AttrREP: "ConnectReply", mad.AttrRTU: "ReadyToUse",
	mad.AttrDREQ: "DisconnectRequest", mad.AttrDREP: "DisconnectReply",
	mad.AttrSIDRREQ: "ServiceIDResReq", mad.AttrSIDRREP: "ServiceIDResReqResp",
	mad.AttrLAP: "LoadAlternatePath", mad.AttrAPR: "AlternatePathResponse",
}

// from returns the packets that a machine sent.
func (c capture) from(sender machine) capture {
	return slices.DeleteFunc(slices.Clone(c), func(f frame) bool { return f.source != sender.address() })
}

// count returns how many messages of one kind a machine sent.
func (c capture) count(sender machine, message mad.Attribute) (n int) {
	for _, f := range c.from(sender) {
		if f.message == tsharkMessageNames[message] {
			n++
		}
	}
	return n
}

// rejections returns the reason in each REJ that a machine sent.
func (c capture) rejections(sender machine) (reasons []mad.RejectReason) {
	for _, f := range c.from(sender) {
		if f.message == tsharkMessageNames[mad.AttrREJ] {
			reasons = append(reasons, f.reason)
		}
	}
	return reasons
}

// holds reports whether there is a packet of that kind, other than a CM message.
func (c capture) holds(o operation) bool {
	return slices.ContainsFunc(c, func(f frame) bool {
		return f.message == "" && operation{f.opcode.Service(), f.opcode.Op()} == o
	})
}

// The columns that tshark is asked for.
const (
	ipv4Column = iota
	ipv6Column
	opcodeColumn
	reasonColumn
	malformedColumn
	severityColumn
	protocolsColumn
	infoColumn
	columnCount
)

var tsharkFields = [columnCount]string{
	ipv4Column: "ip.src", ipv6Column: "ipv6.src", opcodeColumn: "infiniband.bth.opcode", reasonColumn: "infiniband.cm.rej.reason",
	malformedColumn: "_ws.malformed", severityColumn: "_ws.expert.severity", protocolsColumn: "frame.protocols", infoColumn: "_ws.col.Info",
}

// Nothing in a packet says what its payload is, so tshark guesses at these
// protocols, and calls the packet malformed when the guess turns out wrong. It
// takes perftest's handshake for RPC-over-RDMA, and perftest's random data could
// pass for any of the others. All of InfiniBand itself, and the CM, stay on.
var upperProtocols = []string{"rpcordma", "iser", "nvme-rdma", "smb_direct", "smc", "lnet", "fcoib", "infiniband_sdp", "infiniband.eoib"}

const ethernetOverIB = "eth_over_ib"

// errorSeverity is how tshark prints its gravest kind of finding.
const errorSeverity = "8388608"

// readCapture has tshark decode a file, which must hold well-formed RoCEv2
// packets, at least one, and nothing else.
func readCapture(t *testing.T, path string) capture {
	t.Helper()
	argv := []string{"tshark", "-n", "-r", path, "-o", "ip.check_checksum:TRUE", "--disable-heuristic", ethernetOverIB, "-T", "fields"}
	for _, field := range tsharkFields {
		argv = append(argv, "-e", field)
	}
	for _, protocol := range upperProtocols {
		argv = append(argv, "--disable-protocol", protocol)
	}
	frames := capture{}
	for line := range strings.Lines(runAsRoot(t, argv...)) {
		f, ok := parseFrame(strings.Split(strings.TrimSuffix(line, "\n"), "\t"))
		if !ok {
			t.Fatalf("tshark finds fault with packet %d of %s: %s", len(frames)+1, path, line)
		}
		frames = append(frames, f)
	}
	if len(frames) == 0 && !t.Failed() {
		t.Fatalf("%s holds no packet", path)
	}
	return frames
}

func parseFrame(columns []string) (f frame, wellFormed bool) {
	if len(columns) != columnCount || columns[malformedColumn] != "" || strings.Contains(columns[severityColumn], errorSeverity) {
		return f, false
	}
	source, sourceErr := netip.ParseAddr(columns[ipv4Column] + columns[ipv6Column])
	opcode, opcodeErr := strconv.ParseUint(columns[opcodeColumn], 0, 8)
	reason, reasonErr := strconv.ParseUint(cmp.Or(columns[reasonColumn], "0"), 0, 16)
	f = frame{source: source, opcode: packet.Opcode(opcode), reason: mad.RejectReason(reason)}
	if name, isCM := strings.CutPrefix(columns[infoColumn], "CM: "); isCM {
		f.message = name
	}
	return f, errors.Join(sourceErr, opcodeErr, reasonErr) == nil
}
