package abi

import (
	"fmt"
	"syscall"
)

// MaxExtents bounds the parts of one region that a file backs.
const MaxExtents = 8

// Extent says that Length bytes of a region, from its byte Start on, lie at Offset in a file.
type Extent struct{ Start, Length, Offset uint64 }

// Backing follows a REG_MR whose frame has File set, and describes the file that comes with it.
type Backing struct {
	// Inode shows whether the descriptor was still that file's when it was sent.
	Inode uint64
	// Extents are in order, and end at the first that is empty.
	Extents [MaxExtents]Extent
}

// BackingLen is the size of a [Backing].
const BackingLen = 8 + 24*MaxExtents

// CutBacking takes one off the end of a frame's body.
func CutBacking(body []byte) (command []byte, b *Backing, err error) {
	if len(body) < BackingLen {
		return nil, nil, fmt.Errorf("the frame is too short to describe its file: %w", syscall.EINVAL)
	}
	command, b = body[:len(body)-BackingLen], new(Backing)
	_, err = Split(body[len(command):], b)
	return command, b, err
}
