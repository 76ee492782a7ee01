package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"unsafe"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/queue"
	"github.com/verbena-rdma/verbena/plugins/wires"
)

// This file has the doctor's checks of what the kernel allows.

func checkAddressSpace(context.Context) finding {
	// A driver's state, and one program at each end of a connection.
	const needed = 4<<30 + 2*queue.ContextBytes
	reserved, err := unix.Mmap(-1, 0, needed, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return found(broken, fmt.Sprintf("%d GiB of addresses cannot be reserved: %v", needed>>30, err),
			"run `ulimit -v unlimited`, and limit memory with a cgroup instead")
	}
	_ = unix.Munmap(reserved)
	return found(healthy, fmt.Sprintf("%d GiB of addresses can be reserved", needed>>30), "")
}

func checkDescriptors(context.Context) finding {
	const ample = 4096
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // The resource is valid.
	detail := fmt.Sprintf("a stack can open %d files, which allows about %d open devices", limit.Max, stack.Contexts())
	if limit.Max < ample {
		return found(impaired, detail,
			"raise the hard limit: nofile in /etc/security/limits.conf, LimitNOFILE in a unit, or --ulimit nofile for a container")
	}
	return found(healthy, detail, "")
}

func checkThreads(context.Context) finding {
	// A stack's threads do not grow with its clients, and a driver has as many again.
	needed := uint64(4 * (runtime.NumCPU() + 8))
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NPROC, &limit) // The resource is valid.
	if limit.Cur < needed {
		return found(impaired, fmt.Sprintf("this user may have %d threads, and a stack with its driver can need %d", limit.Cur, needed), "raise `ulimit -u`")
	}
	return found(healthy, fmt.Sprintf("this user may have the %d threads that a stack with its driver can need", needed), "")
}

// peeked is what the doctor's child reads, as a driver would a program's buffer.
var peeked [8]byte

func checkMemoryAccess(ctx context.Context) finding {
	const remedy = "let seccomp allow process_vm_readv and process_vm_writev (in a container: --cap-add SYS_PTRACE), and keep kernel.yama.ptrace_scope at 0 or 1"
	address := uintptr(unsafe.Pointer(&peeked))
	_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(os.Getpid()), 0, 0, 0) // It fails where there is no Yama.
	output, err := exec.CommandContext(ctx, "/proc/self/exe", "doctor", "peek", fmt.Sprint(address)).CombinedOutput()
	if err == nil {
		return found(healthy, "a driver can use process_vm_readv and process_vm_writev", "")
	}
	refusal := cmp.Or(string(bytes.TrimSpace(bytes.TrimPrefix(output, []byte("verbena:")))), err.Error())
	mem, err := os.OpenFile("/proc/self/mem", os.O_RDWR, 0)
	if err == nil {
		defer mem.Close()
		_, err = mem.WriteAt(make([]byte, len(peeked)), int64(address))
	}
	if err != nil {
		return found(broken, fmt.Sprintf("%s, and %v", refusal, err), remedy+"; or mount /proc read-write")
	}
	return found(impaired, refusal+", so drivers use /proc/self/mem, which is slower", remedy)
}

func peekCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "peek ADDRESS",
		Short:  "Read and write back 8 bytes of the parent process, for the doctor",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			address, err := strconv.ParseUint(args[0], 10, 64)
			if err != nil {
				return err
			}
			local := []unix.Iovec{{Base: &peeked[0], Len: uint64(len(peeked))}}
			remote := []unix.RemoteIovec{{Base: uintptr(address), Len: len(peeked)}}
			if _, err := unix.ProcessVMReadv(os.Getppid(), local, remote, 0); err != nil {
				return os.NewSyscallError("process_vm_readv", err)
			}
			_, err = unix.ProcessVMWritev(os.Getppid(), local, remote, 0)
			return os.NewSyscallError("process_vm_writev", err)
		},
	}
}

func checkSocketBuffers(context.Context) finding {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return found(impaired, "there are no UDP sockets, so only the local wire works: "+err.Error(), "let the sandbox allow AF_INET and AF_INET6")
	}
	defer unix.Close(fd)
	granted := func(option int) int {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, wires.SocketBuffer) // What counts is read back.
		size, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, option)
		return size / 2 // The kernel doubles it, for its own use.
	}
	receive, send := granted(unix.SO_RCVBUF), granted(unix.SO_SNDBUF)
	detail := fmt.Sprintf("a UDP socket gets %d KiB to receive and %d KiB to send", receive>>10, send>>10)
	if min(receive, send) < wires.SocketBuffer {
		return found(impaired, detail+"; on the UDP wire RC is slower, and fast UC and UD senders lose packets",
			fmt.Sprintf("as root: sysctl -w net.core.rmem_max=%[1]d net.core.wmem_max=%[1]d", wires.SocketBuffer))
	}
	return found(healthy, detail, "")
}
