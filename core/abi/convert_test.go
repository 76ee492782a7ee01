package abi

import (
	"bytes"
	"net/netip"
	"syscall"
	"testing"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
	"github.com/verbena-rdma/verbena/core/queue"
)

func TestQPAttributesSurviveEachLayout(t *testing.T) {
	attr := *scramble(t, &ib.QPAttr{})
	attr.NotifyDrained, attr.Draining = true, false
	must.Equal(t, "ModifyQP", ModifyQPOf(1, &attr, 0).Attr(), attr)
	attr.Draining = true
	response, short := QPResponseOf(&attr, ib.QPCap{}, false), QPAttrResponseOf(&attr, 0)
	attr.NotifyDrained = false
	must.Equal(t, "QPResponse", response.Attr(), attr)
	attr.CurrentState, attr.Draining = 0, false
	must.Equal(t, "QPAttrResponse", short.Attr(), attr)
}

func TestSockaddr(t *testing.T) {
	for text, want := range map[string]struct {
		family uint16
		rest   []byte
	}{
		"192.0.2.1:258":          {syscall.AF_INET, []byte{1, 2, 192, 0, 2, 1}},
		"[2001:db8::1]:258":      {syscall.AF_INET6, []byte{1, 2, 6: 0x20, 0x01, 0x0D, 0xB8, 21: 1}},
		"[::ffff:192.0.2.1]:258": {syscall.AF_INET6, []byte{1, 2, 16: 0xFF, 0xFF, 192, 0, 2, 1}},
	} {
		var raw Sockaddr
		copy(raw[:], append(Append(nil, want.family), want.rest...))
		must.Equal(t, text, SockaddrOf(netip.MustParseAddrPort(text)), raw)
		back, err := raw.Value()
		must.Equal(t, "error", err, nil)
		must.Equal(t, "address", back.String(), text)
	}
	none, err := SockaddrOf(netip.AddrPort{}).Value()
	must.Equal(t, "no family", none == netip.AddrPort{} && err == nil, true)
	_, err = Sockaddr{27, 27}.Value()
	must.Equal(t, "another family", errnoOf(err), syscall.EINVAL)
}

func TestEventParametersRoundTrip(t *testing.T) {
	var event CMEvent
	connection, datagram := scramble(t, &ConnParam{}), scramble(t, &DatagramParam{})
	SetParam(&event, connection)
	must.Equal(t, "connection", ParamOf[ConnParam](&event), connection)
	SetParam(&event, datagram)
	must.Equal(t, "datagram", ParamOf[DatagramParam](&event), datagram)
	must.Equal(t, "names", []string{Established.String(), TimewaitExit.String(), CMEventType(31).String()}, []string{"ESTABLISHED", "TIMEWAIT_EXIT", "EVENT_31"})
}

func TestPrivateDataHolds255Bytes(t *testing.T) {
	for _, size := range []int{0, 255, 256} {
		data := PrivateDataOf(bytes.Repeat([]byte{7}, size))
		must.Equal(t, "data", data.Bytes(), bytes.Repeat([]byte{7}, min(size, 255)))
	}
}

func TestPathRecordIsInNetworkOrder(t *testing.T) {
	path := cm.Path{PKey: 0x8001, MTU: ib.MTU1024, Rate: 3, PacketLifetime: 18}
	path.LocalGID, path.RemoteGID, path.LocalLID, path.RemoteLID, path.FlowLabel = ib.GID{1}, ib.GID{2}, 0x0102, 0x0304, 0x50607
	must.Equal(t, "record", PathRecordOf(&path), PathRecord{
		SGID: ib.GID{1}, DGID: ib.GID{2}, SLID: [2]byte{1, 2}, DLID: [2]byte{3, 4}, FlowLabel: [4]byte{0, 5, 6, 7}, PKey: [2]byte{0x80, 1},
		Reversible: 1, Paths: 1, MTU: 3, Rate: 3, PacketLifetime: 18, MTUSelector: 2, RateSelector: 2, LifetimeSelector: 2,
	})
}

func TestDeviceDescription(t *testing.T) {
	device := ib.DeviceAttr{
		GUID:   0x0102030405060708,
		Limits: ib.Limits{PDs: 1, MRs: 2, AHs: 3, CQs: 4, QPs: 5, CQEntries: 6, WorkRequests: 7, SGEs: 8, ReadDepth: 9},
		Ports:  []ib.PortAttr{{PKeys: make([]ib.PKey, 3)}, {PKeys: make([]ib.PKey, 1)}},
	}
	r := DeviceExResponseOf(&device)
	must.Equal(t, "GUID", r.NodeGUID, GUID{1, 2, 3, 4, 5, 6, 7, 8})
	must.Equal(t, "GUID converted back", r.NodeGUID.Value(), device.GUID)
	must.Equal(t, "limits", []uint32{r.MaxPDs, r.MaxMRs, r.MaxAHs, r.MaxCQs, r.MaxQPs, r.MaxCQEntries, r.MaxWRs, r.MaxSGEs, r.MaxQPInitRdAtom, r.MaxResRdAtom},
		[]uint32{1, 2, 3, 4, 5, 6, 7, 8, 9, 45})
	must.Equal(t, "ports, P_Keys and length", []int{int(r.Ports), int(r.MaxPKeys), int(r.Length)}, []int{2, 3, 232})
}

func TestPortDescription(t *testing.T) {
	up := PortResponseOf(&ib.PortAttr{State: ib.PortActive, LinkLayer: ib.LinkEthernet}, ib.Limits{})
	down := PortResponseOf(&ib.PortAttr{State: ib.PortDown, LinkLayer: ib.LinkInfiniBand}, ib.Limits{})
	must.Equal(t, "physical states", []uint8{up.Physical, down.Physical}, []uint8{5, 3})
	must.Equal(t, "need for a GRH", []uint8{up.Flags, down.Flags}, []uint8{1, 0})
	must.Equal(t, "capabilities", []uint32{up.Capabilities, down.Capabilities}, []uint32{0x4010000, 0x10000})
}

func TestPlaceOf(t *testing.T) {
	must.Equal(t, "place", PlaceOf(queue.Geometry{Offset: 1 << 33, SlotLog2: 6, Mask: 3}), RingPlace{Offset: 1 << 33, Size: 384 + 4*64})
}
