package msg

import (
	"os"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// UmadCall is a frame of a client that is a umad file: an open, a write or an
// ioctl. ReleaseClient closes the file.
type UmadCall struct {
	Client node.Ref
	Header abi.RequestHeader
	Body   []byte
	Reply  node.Reply[UmadResult]
}

// UmadResult answers UmadCall.
type UmadResult struct {
	Err error
	// Stored is an ioctl's answer, and Files has the descriptor of an open.
	Stored []byte
	Files  []*os.File
}
