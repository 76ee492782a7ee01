package nldev

import (
	"context"
	"encoding/binary"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nlenc"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

func TestNumbersAreLinuxs(t *testing.T) {
	header, err := exec.Command("cc", "-E", "-include", "rdma/rdma_netlink.h", "-x", "c", "/dev/null").Output()
	file, parseErr := parser.ParseFile(token.NewFileSet(), "numbers.go", nil, 0)
	if err != nil || parseErr != nil {
		t.Fatal(err, parseErr)
	}
	linuxs := map[string]string{}
	for _, name := range regexp.MustCompile(`RDMA_NLDEV_\w+`).FindAllString(string(header), -1) {
		linuxs[strings.ReplaceAll(strings.TrimPrefix(name, "RDMA_NLDEV_"), "_", "")] = name
	}
	claims := fmt.Sprintf("#include <rdma/rdma_netlink.h>\n_Static_assert(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, 0) == %d, \"family\");\n", family)
	ast.Inspect(file, func(n ast.Node) bool {
		if spec, ok := n.(*ast.ValueSpec); ok && spec.Type != nil {
			name := spec.Names[0].Name
			claims += fmt.Sprintf("_Static_assert(%s == %s, %q);\n", linuxs[strings.ToUpper(name)], spec.Values[0].(*ast.BasicLit).Value, name)
		}
		return true
	})
	cc := exec.Command("cc", "-fsyntax-only", "-x", "c", "-")
	cc.Stdin = strings.NewReader(claims)
	if output, err := cc.CombinedOutput(); err != nil || strings.Count(claims, "\n") < 80 {
		t.Errorf("%v\n%s\n%s", err, output, claims)
	}
}

// fullStack has as many devices as a stack can, each with the longest name and the largest objects.
type fullStack struct{}

const deviceCount, srqCount = 1024, 100

func (fullStack) Files() fs.FS {
	const dir = "sys/class/infiniband_verbs/uverbs300/"
	return fstest.MapFS{dir + "dev": {Data: []byte("231:492\n")}, dir + "abi_version": {Data: []byte("2\n")}}
}

func (fullStack) Devices(context.Context) (devices []abi.Device, err error) {
	for i := range deviceCount {
		attr := ib.DeviceAttr{Ports: []ib.PortAttr{{LinkLayer: ib.LinkInfiniBand, GIDs: make([]ib.GID, 1)}}}
		devices = append(devices, abi.Device{Name: fmt.Sprintf("%063d", i), Number: abi.Handle(i), Index: abi.DeviceIndex(i), Attr: attr})
	}
	return devices, nil
}

func (fullStack) Resources(context.Context, abi.DeviceIndex, bool) (rows []msg.Resource, err error) {
	var users []ib.QPN
	for qpn := range ib.QPN(100) {
		users = append(users, 4*qpn, 4*qpn+1)
	}
	for i := range msg.ResourceNumber(srqCount) {
		rows = append(rows, msg.Resource{Kind: msg.ResourceSRQ, Number: i, QPs: users})
	}
	return rows, nil
}

func (fullStack) Counters(context.Context, string) (map[string]uint64, error) {
	counters := map[string]uint64{}
	for i := range 200 {
		counters[fmt.Sprintf("%031d", i)] = 1
	}
	return counters, nil
}

func query(c command, flags netlink.HeaderFlags, attrs ...netlink.Attribute) []byte {
	body, _ := netlink.MarshalAttributes(attrs)
	return (&Socket{}).message(netlink.Header{Sequence: 7}, family|netlink.HeaderType(c), netlink.Request|flags, body)
}

func index(a attr, n uint32) netlink.Attribute {
	return netlink.Attribute{Type: a, Data: nlenc.Uint32Bytes(n)}
}

// answers fails unless every datagram is whole and fits the smallest buffer.
func answers(t *testing.T, s *Socket, datagram []byte) (messages []netlink.Message) {
	t.Helper()
	for answer := range s.Answer(t.Context(), datagram) {
		if len(answer) > maxDatagram {
			t.Fatalf("a datagram has %d bytes", len(answer))
		}
		for m := (netlink.Message{}); len(answer) > 0; answer = answer[m.Header.Length:] {
			if err := m.UnmarshalBinary(answer); err != nil || m.Header.PID != uint32(s.Port) {
				t.Fatalf("%+v for port %d: %v", m.Header, s.Port, err)
			}
			messages = append(messages, m)
		}
	}
	return messages
}

func TestAnswersEndAsInLinux(t *testing.T) {
	device, port := index(attrDevIndex, 3), index(attrPortIndex, 1)
	const noEnd = -1
	for name, test := range map[string]struct {
		query   []byte
		records int
		end     netlink.HeaderType
		errno   int32
	}{
		"a long dump":        {query(cmdGet, netlink.Dump|netlink.Acknowledge), deviceCount, netlink.Done, 0},
		"large entries":      {query(cmdResSRQGet, netlink.Dump, device), (srqCount + 7) / 8, netlink.Done, 0},
		"an empty dump":      {query(cmdResQPGet, netlink.Dump, device), 0, netlink.Done, 0},
		"one, unconfirmed":   {query(cmdStatGet, 0, device, port), 1, 0, noEnd},
		"one, confirmed":     {query(cmdPortGet, netlink.Acknowledge, device, port), 1, netlink.Error, 0},
		"no such device":     {query(cmdGet, 0, index(attrDevIndex, deviceCount)), 0, netlink.Error, int32(syscall.EINVAL)},
		"no such port":       {query(cmdPortGet, 0, device, index(attrPortIndex, 257)), 0, netlink.Error, int32(syscall.EINVAL)},
		"no such object":     {query(cmdResPDGet, 0, device, index(attrResPDN, 1)), 0, netlink.Error, int32(syscall.ENOENT)},
		"a change":           {query(cmdGet+1, 0, device), 0, netlink.Error, int32(syscall.EOPNOTSUPP)},
		"two in one, and no": {slices.Concat(query(cmdSysGet, 0), query(cmdSysGet, 0), []byte{1, 2, 3}), 2, 0, noEnd},
	} {
		messages := answers(t, &Socket{Port: 9, Stack: fullStack{}}, test.query)
		if test.errno != noEnd {
			last := messages[len(messages)-1]
			if messages = messages[:len(messages)-1]; last.Header.Type != test.end || int32(binary.NativeEndian.Uint32(last.Data)) != -test.errno || last.Header.Sequence != 7 {
				t.Errorf("%s: ends with %+v", name, last)
			}
		}
		if len(messages) != test.records {
			t.Errorf("%s: %d records, want %d", name, len(messages), test.records)
		}
	}
}

func TestAHighMinorNumberIsEncodedAsTheKernelDoes(t *testing.T) {
	kind := netlink.Attribute{Type: attrChardevType, Data: nlenc.Bytes("uverbs")}
	attrs, err := netlink.UnmarshalAttributes(answers(t, &Socket{Stack: fullStack{}}, query(cmdGetChardev, 0, index(attrDevIndex, 300), kind))[0].Data)
	if err != nil || attrs[0].Type != attrChardev || binary.NativeEndian.Uint64(attrs[0].Data) != 0x10_E7_EC {
		t.Errorf("231:492 is %+v, %v", attrs, err)
	}
}

func FuzzAnswer(f *testing.F) {
	for c := range handlers {
		f.Add(query(c, 0, index(attrDevIndex, 1), index(attrPortIndex, 1), index(attrResSRQN, 1)))
		f.Add(query(c, netlink.Dump, index(attrStatRes, uint32(attrResMR)))[:21])
	}
	f.Fuzz(func(t *testing.T, datagram []byte) { answers(t, &Socket{Stack: fullStack{}}, datagram) })
}
