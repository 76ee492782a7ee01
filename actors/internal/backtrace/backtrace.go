// Package backtrace gives names to the addresses of another process's calls.
package backtrace

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/verbena-rdma/verbena/core/abi"
)

// Maps are what a process had mapped at some time.
type Maps []*procfs.ProcMap

// MapsOf returns those of a process or a thread, or none if it has ended.
func MapsOf(id int) Maps {
	p, err := procfs.NewProc(id)
	if err != nil {
		return nil
	}
	maps, _ := p.ProcMaps()
	return maps
}

// At returns the mapping that holds an address, or nil.
func (maps Maps) At(address uint64) *procfs.ProcMap {
	if at := slices.IndexFunc(maps, func(m *procfs.ProcMap) bool { return uint64(m.StartAddr) <= address && address < uint64(m.EndAddr) }); at >= 0 {
		return maps[at]
	}
	return nil
}

// Symbolizer holds the objects that it has read, by path.
type Symbolizer map[string]*object

// Interrupted is Returns for a thread that a signal has stopped at the first address.
func (s Symbolizer) Interrupted(maps Maps, addresses []uint64) []abi.Frame {
	addresses = slices.Clone(addresses)
	if len(addresses) > 0 {
		addresses[0]++
	}
	return s.Returns(maps, addresses)
}

// Returns names return addresses, up to a zero or to main. It leaves out the preload library's own.
func (s Symbolizer) Returns(maps Maps, addresses []uint64) (frames []abi.Frame) {
	for _, address := range addresses {
		if address == 0 {
			break
		}
		address-- // It belongs to what follows the call.
		m := maps.At(address)
		switch {
		case m == nil:
			frames = append(frames, abi.Frame{Address: address})
		case !strings.HasPrefix(filepath.Base(m.Pathname), "libverbena-preload"):
			if s[m.Pathname] == nil {
				s[m.Pathname] = readObject(m.Pathname)
			}
			frames = append(frames, s[m.Pathname].framesAt(address-uint64(m.StartAddr)+uint64(m.Offset))...)
		}
		if len(frames) > 0 && slices.Contains([]string{"main", "main.main", "testing.tRunner"}, frames[len(frames)-1].Function) {
			break
		}
	}
	return frames
}
