package fdpass

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// NewMemory returns a sparse memory file whose size and seals are fixed, so
// that whoever else holds it cannot make a mapping of it fault.
func NewMemory(name string, size int64) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("memory for %s: %w", name, err)
	}
	f := os.NewFile(uintptr(fd), name)
	if err = f.Truncate(size); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("memory for %s: %w", name, err)
	}
	return f, nil
}

// Map maps the first size bytes of a memory file, after making sure that no
// access to them can fault. Release the result with unix.Munmap.
func Map(f *os.File, size int64) (mem []byte, err error) {
	err = With(f, func(fd int) error {
		var (
			stat unix.Stat_t
			fs   unix.Statfs_t
		)
		seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
		switch {
		case err != nil || seals&unix.F_SEAL_SHRINK == 0:
			return fmt.Errorf("not a memfd that is sealed against shrinking: %w", unix.EINVAL)
		case unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.TMPFS_MAGIC:
			// A hole in a file of huge pages faults when none are left.
			return fmt.Errorf("not a memfd of ordinary pages: %w", unix.EINVAL)
		case unix.Fstat(fd, &stat) != nil || size <= 0 || stat.Size < size:
			return fmt.Errorf("the file has %d bytes: %w", stat.Size, unix.EINVAL)
		}
		mem, err = unix.Mmap(fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: %w", size, err)
	}
	// A core dump would otherwise fill in every hole.
	_ = unix.Madvise(mem, unix.MADV_DONTDUMP)
	return mem, nil
}
