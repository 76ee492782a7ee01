package fault

import (
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/packet"
)

// names holds what may follow each class and a dot. They come from the types
// themselves, so whatever is added there can be aimed at.
var names = map[Class][]string{
	CM:     namesOf(mad.AttrREQ, mad.AttrAPR+1, mad.Attribute.String),
	Packet: namesOf(0, 256, func(n uint16) string { return packet.Opcode(n).String() }),
	Verb:   abi.Words(),
	Event:  allEvents,
	// A listener is no cm_id here, so nothing enters LISTEN.
	State:      slices.DeleteFunc(namesOf(cm.Idle, cm.SIDRREQRcvd+1, cm.State.String), func(name string) bool { return name == "listen" }),
	Time:       nil,
	Completion: {"send", "recv", "flush", "error"},
}

var (
	asyncEvents = namesOf(0, 32, ib.AsyncEvent.String)
	cmEvents    = namesOf(0, 32, abi.CMEventType.String)
	allEvents   = slices.Concat(asyncEvents, cmEvents)
	portEvents  = namesOf(0, 32, func(e ib.AsyncEvent) string { return ifSet(e.OfPort(), e.String()) })
)

// namesOf returns, in lower case and once each, the names that values have.
func namesOf[T ~uint8 | ~uint16 | ~uint32](from, until T, nameOf func(T) string) (names []string) {
	for value := from; value < until; value++ {
		name := strings.ToLower(nameOf(value))
		// A value with no name prints as its number.
		if name != "" && !strings.ContainsAny(name, "0123456789") && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
