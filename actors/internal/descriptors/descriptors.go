// Package descriptors keeps clients from taking a stack's last descriptors, which
// it needs to start a driver again and to answer its operator.
//
// The kernel gives out the lowest free number. So it is enough to refuse whatever
// gets one of the highest, and nothing need be counted.
package descriptors

import (
	"cmp"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// Reserve is how many are kept from programs. Queries may use half of them.
const Reserve = 64

// PerContext is how many an open device costs.
const PerContext = 6

// Limit returns how many a process may have open.
func Limit() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // The resource is valid.
	return int(min(limit.Cur, 1<<30))
}

// Check fails with EMFILE if a program must not keep one of these. The caller then closes them.
func Check(files ...syscall.Conn) (err error) {
	for _, file := range files {
		err = cmp.Or(err, fdpass.With(file, CheckNumber))
	}
	return err
}

// CheckNumber is Check for a bare descriptor.
func CheckNumber(fd int) error { return check(fd, Reserve) }

// CheckQuery is Check for the connection of a query.
func CheckQuery(conn syscall.Conn) error {
	return fdpass.With(conn, func(fd int) error { return check(fd, Reserve/2) })
}

func check(fd, reserve int) error {
	// Under a very low limit, programs still get half.
	if limit := Limit(); fd >= limit-min(reserve, reserve*limit/(2*Reserve)) {
		return fmt.Errorf("the stack is at its limit of %d open files; raise that with ulimit -n: %w", limit, syscall.EMFILE)
	}
	return nil
}
