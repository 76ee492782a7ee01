package mad_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/verbena-rdma/verbena/core/mad"
)

const commIDs = "LocalID 0.0:32 RemoteID 4.0:32 "

// positions gives every field as byte.bit:width from the start of the payload.
// The parts of a split field are joined by "+", the most significant first.
var positions = map[mad.Attribute]string{
	mad.AttrREQ: `LocalID 0.0:32 VendorID 5.0:24 ServiceID 8.0:64 LocalGUID 16.0:64 LocalQKey 28.0:32
		LocalQPN 32.0:24 ResponderResources 35.0:8 LocalEECN 36.0:24 InitiatorDepth 39.0:8
		RemoteEECN 40.0:24 RemoteResponseTimeout 43.0:5 Transport 43.5:2 FlowControl 43.7:1
		StartingPSN 44.0:24 LocalResponseTimeout 47.0:5 RetryCount 47.5:3 PKey 48.0:16 PathMTU 50.0:4
		RDCExists 50.4:1 RNRRetryCount 50.5:3 MaxCMRetries 51.0:4 SRQ 51.4:1 ExtendedTransport 51.5:3
		Primary.LocalLID 52.0:16 Primary.RemoteLID 54.0:16 Primary.LocalGID 56.0:128
		Primary.RemoteGID 72.0:128 Primary.FlowLabel 88.0:20 Primary.Rate 91.2:6
		Primary.TrafficClass 92.0:8 Primary.HopLimit 93.0:8 Primary.SL 94.0:4
		Primary.SubnetLocal 94.4:1 Primary.AckTimeout 95.0:5
		Alternate.LocalLID 96.0:16 Alternate.RemoteLID 98.0:16 Alternate.LocalGID 100.0:128
		Alternate.RemoteGID 116.0:128 Alternate.FlowLabel 132.0:20 Alternate.Rate 135.2:6
		Alternate.TrafficClass 136.0:8 Alternate.HopLimit 137.0:8 Alternate.SL 138.0:4
		Alternate.SubnetLocal 138.4:1 Alternate.AckTimeout 139.0:5
		SAPSupported 139.5:1 PrivateData 140.0:736`,
	mad.AttrMRA: commIDs + "Subject 8.0:2 ServiceTimeout 9.0:5 PrivateData 10.0:1776",
	mad.AttrREJ: commIDs + "Subject 8.0:2 ARI.Len 9.0:7 Reason 10.0:16 ARI.Data 12.0:576 PrivateData 84.0:1184",
	mad.AttrREP: commIDs + `LocalQKey 8.0:32 LocalQPN 12.0:24 LocalEECN 16.0:24 StartingPSN 20.0:24
		VendorID 15.0:8+19.0:8+23.0:8 ResponderResources 24.0:8 InitiatorDepth 25.0:8
		TargetAckDelay 26.0:5 Failover 26.5:2 FlowControl 26.7:1 RNRRetryCount 27.0:3 SRQ 27.3:1
		LocalGUID 28.0:64 PrivateData 36.0:1568`,
	mad.AttrRTU:     commIDs + "PrivateData 8.0:1792",
	mad.AttrDREQ:    commIDs + "RemoteQPN 8.0:24 PrivateData 12.0:1760",
	mad.AttrDREP:    commIDs + "PrivateData 8.0:1792",
	mad.AttrSIDRREQ: "RequestID 0.0:32 PKey 4.0:16 ServiceID 8.0:64 PrivateData 16.0:1728",
	mad.AttrSIDRREP: `RequestID 0.0:32 Status 4.0:8 Info.Len 5.0:8 VendorID 6.0:16+11.0:8 QPN 8.0:24
		ServiceID 12.0:64 QKey 20.0:32 Info.Data 24.0:576 PrivateData 96.0:1088`,
	mad.AttrLAP: commIDs + `RemoteQPN 12.0:24 RemoteResponseTimeout 15.0:5
		Path.LocalLID 20.0:16 Path.RemoteLID 22.0:16 Path.LocalGID 24.0:128 Path.RemoteGID 40.0:128
		Path.FlowLabel 56.0:20 Path.TrafficClass 59.0:8 Path.HopLimit 60.0:8 Path.Rate 61.2:6
		Path.SL 62.0:4 Path.SubnetLocal 62.4:1 Path.AckTimeout 63.0:5 PrivateData 64.0:1344`,
	mad.AttrAPR: commIDs + "Info.Len 8.0:8 Status 9.0:8 Info.Data 12.0:576 PrivateData 84.0:1184",
}

// wireBits returns, for each field of a message, the numbers of its bits in
// the MAD, the most significant first.
func wireBits(attr mad.Attribute) map[string][]int {
	fields := map[string][]int{}
	words := strings.Fields("Header.TID -16.0:64 Header.Modifier -4.0:32 " + positions[attr])
	for i := 0; i < len(words); i += 2 {
		for part := range strings.SplitSeq(words[i+1], "+") {
			var offset, bit, width int
			if _, err := fmt.Sscanf(part, "%d.%d:%d", &offset, &bit, &width); err != nil {
				panic(err)
			}
			for n := range width {
				fields[words[i]] = append(fields[words[i]], 8*(mad.HeaderLen+offset)+bit+n)
			}
		}
	}
	return fields
}

// leaves returns the fields of msg that are not structs, by dotted name.
func leaves(msg mad.Message) map[string]reflect.Value {
	found := map[string]reflect.Value{}
	var walk func(prefix string, v reflect.Value)
	walk = func(prefix string, v reflect.Value) {
		for i := range v.NumField() {
			if name := prefix + v.Type().Field(i).Name; v.Field(i).Kind() == reflect.Struct {
				walk(name+".", v.Field(i))
			} else {
				found[name] = v.Field(i)
			}
		}
	}
	walk("", reflect.ValueOf(msg).Elem())
	return found
}

// setBit sets bit n, counting from the most significant, of a zero field.
func setBit(field reflect.Value, n, width int) {
	switch field.Kind() {
	case reflect.Bool:
		field.SetBool(true)
	case reflect.Array:
		field.Index(n / 8).SetUint(0x80 >> (n % 8))
	default:
		field.SetUint(1 << (width - 1 - n))
	}
}

func blank(attr mad.Attribute) mad.MAD { return mad.MAD{1, 0x07, 2, 0x03, 17: byte(attr)} }

func TestEveryBitHasItsPlace(t *testing.T) {
	for attr := mad.AttrREQ; attr <= mad.AttrAPR; attr++ {
		fields := wireBits(attr)
		if have := len(leaves(mad.New(attr))); have != len(fields) {
			t.Errorf("%v has %d fields, but %d positions", attr, have, len(fields))
		}
		for name, bits := range fields {
			for n, at := range bits {
				msg, want := mad.New(attr), blank(attr)
				setBit(leaves(msg)[name], n, len(bits))
				want[at/8] |= 0x80 >> (at % 8)
				if got := mad.Encode(msg); got != want {
					t.Fatalf("%v.%s bit %d encodes as\n%x, want\n%x", attr, name, n, got, want)
				}
				if got, err := mad.Decode(&want); err != nil || !reflect.DeepEqual(got, msg) {
					t.Fatalf("%v.%s bit %d decodes as %+v, %v", attr, name, n, got, err)
				}
			}
		}
	}
}

func TestWideValuesStayInTheirFields(t *testing.T) {
	for attr := mad.AttrREQ; attr <= mad.AttrAPR; attr++ {
		for name, bits := range wireBits(attr) {
			msg, want := mad.New(attr), blank(attr)
			field := leaves(msg)[name]
			if !field.CanUint() {
				continue
			}
			field.SetUint(^uint64(0))
			for _, at := range bits {
				want[at/8] |= 0x80 >> (at % 8)
			}
			if got := mad.Encode(msg); got != want {
				t.Errorf("%v.%s with every bit set encodes as\n%x, want\n%x", attr, name, got, want)
			}
		}
	}
}
