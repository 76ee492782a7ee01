package uverbs

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// maxBackingFiles leaves most of a context's files to what cannot do without one.
const maxBackingFiles = maxFiles / 2

// backingFiles are those that a context's regions lie in, for the driver to map.
// That only saves copying, so nothing here fails a registration.
type backingFiles struct {
	// open has each file until the driver has let go of it, and inUse only while it has regions.
	open  map[*backingFile]struct{}
	inUse map[fileIdentity]*backingFile
	last  plugins.FileID
}

type backingFile struct {
	id       plugins.FileID
	identity fileIdentity
	file     *os.File
	regions  int
}

type fileIdentity struct {
	device, inode uint64
	accessMode    int
}

// identify fails for a file that is not in memory. It asks for seals first, since
// only those have any, and the status of another may be slow to come.
func identify(file *os.File) (identity fileIdentity, err error) {
	err = fdpass.With(file, func(fd int) error {
		var status unix.Stat_t
		_, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
		if err == nil {
			err = unix.Fstat(fd, &status)
		}
		flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0) // It cannot fail where the first did not.
		identity = fileIdentity{status.Dev, status.Ino, flags & unix.O_ACCMODE}
		return err
	})
	return identity, err
}

// use takes over file, which may be nil, and returns nil if a region cannot have it.
func (b *backingFiles) use(c *context, file *os.File, inode uint64) *backingFile {
	if file == nil {
		return nil
	}
	identity, err := identify(file)
	known := b.inUse[identity]
	switch {
	case err != nil || identity.inode != inode || known == nil && len(b.open) == maxBackingFiles:
		file.Close()
		return nil
	case known != nil:
		file.Close()
		known.regions++
		return known
	case b.open == nil:
		b.open, b.inUse = map[*backingFile]struct{}{}, map[fileIdentity]*backingFile{}
	}
	b.last++
	f := &backingFile{id: b.last, identity: identity, file: file, regions: 1}
	b.open[f], b.inUse[identity] = struct{}{}, f
	c.device.execute(plugins.AddFile{Context: c.id, File: f.id, Memory: file}, func(host.Reply) {})
	return f
}

// release undoes use.
func (b *backingFiles) release(c *context, f *backingFile) {
	if f == nil || c.closing {
		return
	}
	f.regions--
	if f.regions == 0 {
		delete(b.inUse, f.identity)
		c.device.execute(plugins.RemoveFile{Context: c.id, File: f.id}, func(host.Reply) {
			delete(b.open, f)
			f.file.Close()
		})
	}
}

func (b *backingFiles) closeAll() {
	for f := range b.open {
		f.file.Close()
	}
}

// mapRegion tells the driver which parts of a new region lie in its file.
func mapRegion(c *context, mr *region, backing *abi.Backing, done func()) {
	cmd := plugins.MapRegion{Context: c.id, Key: mr.key, File: mr.file.id}
	for _, extent := range backing.Extents {
		if extent.Length > 0 {
			cmd.Extents = append(cmd.Extents, plugins.Extent(extent))
		}
	}
	c.device.execute(cmd, func(host.Reply) { done() })
}
