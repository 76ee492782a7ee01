package sysfs

import (
	"fmt"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

const umadClass = "sys/class/infiniband_mad/"

// umadNumbers gives port 1 the number of its device, so that it stays the same
// as others come and go. Further ports follow the last device.
type umadNumbers struct{ last abi.Handle }

func (n *umadNumbers) next(d abi.Device, port ib.PortNum) (node string, ok bool) {
	number := d.Number
	if port > 1 {
		n.last++
		number = n.last
	}
	// Higher minor numbers are those of uverbs.
	return fmt.Sprint("umad", number), number < FirstVerbsMinor
}

func (t tree) addUmad(node string, d abi.Device, port ib.PortNum) {
	t.add(umadClass+node, tree{"ibdev": d.Name, "port": fmt.Sprint(port), "dev": fmt.Sprint(VerbsMajor, ":", strings.TrimPrefix(node, "umad"))})
	// The preload library reads this, to tell the stack what is being opened.
	t["dev/infiniband/"+node] = fmt.Sprint(d.Number, " ", port)
}
