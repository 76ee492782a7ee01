package rdma

import (
	"net/netip"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/ib"
)

// Join has a UD queue pair receive what is sent to an IP multicast group. To send
// there, use an [Address] whose DGID is the group's, and ib.MulticastQPN. The queue
// pair cannot be closed until it has left.
func (qp *QP) Join(group netip.Addr) error {
	return qp.do(&abi.AttachMulticast{QP: qp.handle, Group: ib.GIDOf(group)}, nil)
}

// Leave undoes Join.
func (qp *QP) Leave(group netip.Addr) error {
	return qp.do(&abi.DetachMulticast{QP: qp.handle, Group: ib.GIDOf(group)}, nil)
}
