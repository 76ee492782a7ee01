// Package backing maps the files that programs' regions lie in.
package backing

import (
	"fmt"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// File is a program's file in memory.
type File struct {
	file *os.File
	// size is that of a file which cannot shrink, and otherwise zero.
	size, pageSize uint64
	protection     int
}

// Open takes over file, even if it fails.
func Open(file *os.File) (*File, error) {
	f := &File{file: file, protection: unix.PROT_READ}
	err := fdpass.With(file, func(fd int) error {
		var (
			stat unix.Stat_t
			fs   unix.Statfs_t
		)
		seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
		if err != nil || unix.Fstatfs(fd, &fs) != nil || unix.Fstat(fd, &stat) != nil {
			return fmt.Errorf("the file is not in memory: %w", syscall.EINVAL)
		}
		f.pageSize = uint64(fs.Bsize)
		if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); flags&unix.O_ACCMODE == unix.O_RDWR {
			f.protection |= unix.PROT_WRITE
			// A hole in a file of huge pages faults when none are left.
			if seals&unix.F_SEAL_SHRINK != 0 && fs.Type == unix.TMPFS_MAGIC {
				f.size = uint64(stat.Size)
			}
		}
		return nil
	})
	if err != nil {
		fdpass.CloseAll(file)
		return nil, err
	}
	return f, nil
}

// Close leaves the mappings as they are.
func (f *File) Close() { f.file.Close() }

// Mapping is one extent of a region, in the engine's own memory.
type Mapping struct {
	// Start is the byte of the region that Bytes start with.
	Start uint64
	Bytes []byte
	// MayFault says that the program can take the pages away, as by truncating the file.
	MayFault bool
	pages    []byte
}

// Map maps an extent, for a region that may be written or not.
func (f *File) Map(e plugins.Extent, writable bool) (Mapping, error) {
	const most = math.MaxInt64 / 2
	if e.Offset > most || e.Length > most || writable && f.protection&unix.PROT_WRITE == 0 {
		return Mapping{}, syscall.EINVAL
	}
	before := e.Offset % f.pageSize
	m := Mapping{Start: e.Start, MayFault: e.Offset+e.Length > f.size}
	err := fdpass.With(f.file, func(fd int) (err error) {
		length := (before + e.Length + f.pageSize - 1) / f.pageSize * f.pageSize
		m.pages, err = unix.Mmap(fd, int64(e.Offset-before), int(length), f.protection, unix.MAP_SHARED|unix.MAP_NORESERVE)
		return err
	})
	if err != nil {
		return Mapping{}, err
	}
	_ = unix.Madvise(m.pages, unix.MADV_DONTDUMP) // A core dump would otherwise fill in every hole.
	m.Bytes = m.pages[before:][:e.Length]
	return m, nil
}

// Whole maps a memfd that holds all of a region from its start, and cannot shrink.
func Whole(file *os.File, length uint64) (Mapping, error) {
	pages, err := fdpass.Map(file, int64(length))
	return Mapping{Bytes: pages, pages: pages}, err
}

// Unmap ends a mapping.
func (m *Mapping) Unmap() { _ = unix.Munmap(m.pages) } // It fails only for memory that Mmap did not return.
