package umad

import (
	"github.com/verbena-rdma/verbena/core/mad"
)

const (
	classSubnet, classDirectedSubnet    mad.Class = 0x01, 0x81
	classBaseboard                      mad.Class = 0x05
	firstVendorWithOUI, lastVendorClass mad.Class = 0x30, 0x4F

	methodGet, methodSet, methodTrapRepress mad.Method = 0x01, 0x02, 0x07
	responseBit                             mad.Method = 0x80

	maxClassVersion = 0x82
	// statusUnsupported refuses a combination of method and attribute.
	statusUnsupported = 0x0C

	// The offsets of what follows the common header in the classes that have it.
	rmppFlags, rmppEnd, vendorOUI = 26, 36, 37
	rmppActive                    = 1
)

func isSubnet(c mad.Class) bool { return c == classSubnet || c == classDirectedSubnet }

func hasOUI(c mad.Class) bool { return c >= firstVendorWithOUI && c <= lastVendorClass }

// hasRMPP reports whether a class's messages can take several datagrams.
func hasRMPP(c mad.Class) bool {
	const administration, deviceManagement, deviceAdministration, bootInformation = 0x03, 0x06, 0x10, 0x12
	return hasOUI(c) || c == administration || c == deviceManagement || c == deviceAdministration || c == bootInformation
}

// isSegment reports whether m is part of an RMPP transfer.
func isSegment(m *mad.MAD) bool { return hasRMPP(m.Class()) && m[rmppFlags]&rmppActive != 0 }

func isResponse(m *mad.MAD) bool {
	return m.Method()&responseBit != 0 || m.Method() == methodTrapRepress || m.Class() == classBaseboard && m.Modifier()&1 != 0
}

// IsCM reports whether a MAD is the connection manager's, and so no agent's.
func IsCM(m *mad.MAD) bool {
	return m.Class() == mad.ClassCM && m.ClassVersion() == mad.ClassVersionCM && m.Method() == mad.MethodSend
}

// service is what requests are told apart by, besides their method.
type service struct {
	class   mad.Class
	version uint8
	oui     OUI
}

func serviceOf(m *mad.MAD) service {
	s := service{class: m.Class(), version: m.ClassVersion()}
	if hasOUI(s.class) {
		s.oui = ouiOf([3]byte(m[vendorOUI:]))
	}
	return s
}
