package backtrace

import (
	"debug/dwarf"
	"debug/elf"
	"debug/gosym"
	"fmt"
	"os"
	"slices"

	"github.com/ianlancetaylor/demangle"

	"github.com/verbena-rdma/verbena/core/abi"
)

// object is an executable or a library. What it lacks is empty.
type object struct {
	path     string
	segments []elf.ProgHeader
	symbols  []elf.Symbol
	debug    *dwarf.Data
	// goTable is all that a Go test's binary has.
	goTable *gosym.Table
}

// readObject takes a damaged file for one with no names, since the packages that read it may panic.
func readObject(path string) (o *object) {
	o = &object{path: path}
	defer func() { _ = recover() }()
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return o
	}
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
	if lines, text := file.Section(".gopclntab"), file.Section(".text"); lines != nil && text != nil && o.debug == nil {
		data, _ := lines.Data()
		o.goTable, _ = gosym.NewTable(nil, gosym.NewLineTable(data, text.Addr))
	}
	return o
}

func (o *object) read(file *elf.File) {
	// A stripped file has only the first.
	exported, _ := file.DynamicSymbols()
	all, _ := file.Symbols()
	o.symbols = slices.Concat(o.symbols, exported, all)
	if debug, err := file.DWARF(); err == nil {
		o.debug = debug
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

// framesAt returns the function at an offset in the file, after those that were inlined there.
func (o *object) framesAt(offset uint64) (frames []abi.Frame) {
	frame := abi.Frame{Object: o.path, Address: offset}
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
	frames = []abi.Frame{frame}
	defer func() { _ = recover() }()
	if o.goTable != nil {
		if file, line, function := o.goTable.PCToLine(frame.Address); function != nil {
			frames[0].Function, frames[0].File, frames[0].Line = function.Name, file, line
		}
	}
	if o.debug != nil {
		return o.withSource(frame)
	}
	return frames
}

func (o *object) withSource(outermost abi.Frame) []abi.Frame {
	entries, frames := o.debug.Reader(), []abi.Frame{outermost}
	unit, err := entries.SeekPC(outermost.Address)
	if err != nil {
		return frames
	}
	table, err := o.debug.LineReader(unit)
	if err != nil || table == nil {
		return frames
	}
	file, line := lineAt(table, outermost.Address)
	for _, inlined := range o.inlinedAt(entries, outermost.Address) {
		caller, callee := &frames[0], outermost
		number, _ := inlined.Val(dwarf.AttrCallFile).(int64)
		callLine, _ := inlined.Val(dwarf.AttrCallLine).(int64)
		if files := table.Files(); number < int64(len(files)) && files[number] != nil {
			caller.File, caller.Line = files[number].Name, int(callLine)
		}
		callee.Function = o.nameOf(inlined)
		frames = slices.Insert(frames, 0, callee)
	}
	frames[0].File, frames[0].Line = file, line
	return frames
}

// lineAt reads a unit's whole table, since an optimised one is not in order.
func lineAt(table *dwarf.LineReader, address uint64) (file string, line int) {
	for previous, next := (dwarf.LineEntry{EndSequence: true}), (dwarf.LineEntry{}); table.Next(&next) == nil; previous = next {
		if file == "" && !previous.EndSequence && previous.File != nil && previous.Address <= address && address < next.Address {
			file, line = previous.File.Name, previous.Line
		}
	}
	return file, line
}

// inlinedAt returns the inlined calls of the reader's unit that cover an address, from the outermost.
func (o *object) inlinedAt(entries *dwarf.Reader, address uint64) (calls []*dwarf.Entry) {
	for {
		entry, err := entries.Next()
		if err != nil || entry == nil || entry.Tag == dwarf.TagCompileUnit {
			return calls
		}
		if entry.Tag != dwarf.TagSubprogram && entry.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges, _ := o.debug.Ranges(entry)
		if !slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= address && address < r[1] }) {
			entries.SkipChildren()
		} else if entry.Tag == dwarf.TagInlinedSubroutine {
			calls = append(calls, entry)
		}
	}
}

// nameOf follows an entry to the declaration that has its name.
func (o *object) nameOf(entry *dwarf.Entry) string {
	const maxSteps = 4
	for range maxSteps {
		if name, ok := entry.Val(dwarf.AttrName).(string); ok {
			return name
		}
		origin, ok := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		if !ok {
			origin, ok = entry.Val(dwarf.AttrSpecification).(dwarf.Offset)
		}
		entries := o.debug.Reader()
		entries.Seek(origin)
		if entry, _ = entries.Next(); !ok || entry == nil {
			break
		}
	}
	return ""
}
