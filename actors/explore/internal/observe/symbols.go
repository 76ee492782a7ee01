package observe

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"slices"

	"github.com/ianlancetaylor/demangle"
	"github.com/prometheus/procfs"

	"github.com/verbena-rdma/verbena/core/explore"
)

// trace is a backtrace as a process has sent it, with what it had mapped then.
type trace struct {
	addresses []uint64
	maps      []*procfs.ProcMap
}

// object is an executable or a library. What it lacks is empty.
type object struct {
	segments []elf.ProgHeader
	symbols  []elf.Symbol
	lines    *dwarf.Data
}

// symbolizer holds the objects that it has read, by path.
type symbolizer map[string]*object

func (s symbolizer) frames(t trace) (frames []explore.Frame) {
	for i, address := range t.addresses {
		if i > 0 {
			address-- // A return address belongs to what follows the call.
		}
		frame := explore.Frame{Address: address}
		if at := slices.IndexFunc(t.maps, func(m *procfs.ProcMap) bool { return uint64(m.StartAddr) <= address && address < uint64(m.EndAddr) }); at >= 0 {
			m := t.maps[at]
			if s[m.Pathname] == nil {
				s[m.Pathname] = readObject(m.Pathname)
			}
			frame = s[m.Pathname].frameAt(address - uint64(m.StartAddr) + uint64(m.Offset))
			frame.Object = m.Pathname
		}
		if frames = append(frames, frame); frame.Function == "main" {
			break
		}
	}
	return frames
}

func readObject(path string) *object {
	o := new(object)
	file, err := elf.Open(path)
	if err != nil {
		return o
	}
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_LOAD {
			o.segments = append(o.segments, segment.ProgHeader)
		}
	}
	o.read(file)
	if separate, err := elf.Open(debugPathOf(file)); err == nil {
		defer separate.Close()
		o.read(separate)
	}
	return o
}

func (o *object) read(file *elf.File) {
	// A stripped file has only the first.
	exported, _ := file.DynamicSymbols()
	all, _ := file.Symbols()
	o.symbols = slices.Concat(o.symbols, exported, all)
	if lines, err := file.DWARF(); err == nil {
		o.lines = lines
	}
}

// debugPathOf returns where a distribution keeps what it has stripped from a file.
func debugPathOf(file *elf.File) string {
	const noteHeader = 16
	if section := file.Section(".note.gnu.build-id"); section != nil {
		if note, err := section.Data(); err == nil && len(note) > noteHeader+1 {
			return fmt.Sprintf("/usr/lib/debug/.build-id/%02x/%x.debug", note[noteHeader], note[noteHeader+1:])
		}
	}
	return ""
}

func (o *object) frameAt(offset uint64) explore.Frame {
	frame := explore.Frame{Address: offset}
	for _, segment := range o.segments {
		if segment.Off <= offset && offset < segment.Off+segment.Filesz {
			frame.Address = offset - segment.Off + segment.Vaddr
		}
	}
	if at := slices.IndexFunc(o.symbols, func(s elf.Symbol) bool {
		return elf.ST_TYPE(s.Info) == elf.STT_FUNC && s.Value <= frame.Address && frame.Address < s.Value+s.Size
	}); at >= 0 {
		frame.Function = demangle.Filter(o.symbols[at].Name, demangle.NoParams)
	}
	if o.lines == nil {
		return frame
	}
	if unit, err := o.lines.Reader().SeekPC(frame.Address); err == nil {
		frame.File, frame.Line = o.lineAt(unit, frame.Address)
	}
	return frame
}

// lineAt reads a unit's whole table, since an optimised one is not in order.
func (o *object) lineAt(unit *dwarf.Entry, address uint64) (file string, line int) {
	table, err := o.lines.LineReader(unit)
	if err != nil || table == nil {
		return "", 0
	}
	for previous, next := (dwarf.LineEntry{EndSequence: true}), (dwarf.LineEntry{}); table.Next(&next) == nil; previous = next {
		if !previous.EndSequence && previous.File != nil && previous.Address <= address && address < next.Address {
			return previous.File.Name, previous.Line
		}
	}
	return "", 0
}
