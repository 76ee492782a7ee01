package sanitize

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/human"
)

// siteFrames is how many frames of a call tell its site from others.
const siteFrames = 4

// Report is a misuse, and what the sanitizer needs to decide on it.
type Report struct {
	abi.Misuse
	IsWarning bool
	// Site is the same for the reports of one mistake in the source.
	Site string
}

// Backtraces are those of a message, and of the registration of its region. Any may be empty.
type Backtraces struct{ Call, Earlier, Registration []abi.Frame }

// Describe puts a message into words. It reports false for a topic that is no misuse.
func Describe(m *Message, traces Backtraces) (Report, bool) {
	k, known := kinds[m.Topic]
	if !known {
		return Report{}, false
	}
	r := Report{IsWarning: k.isWarning, Misuse: abi.Misuse{
		Kind: k.name, Summary: k.summary(m), OnACard: k.onACard, Fix: k.fix, QP: m.QP, WorkID: m.ID, Backtraces: []abi.Backtrace{},
	}}
	if m.Flags&Doubtful != 0 {
		r.IsWarning = true
		r.Summary += " That is correct if the program had seen a reply in what its peer wrote to it."
	}
	all := []abi.Backtrace{{Of: k.call, Frames: traces.Call}, {Of: k.earlier, Frames: traces.Earlier}, {Of: "The region was registered", Frames: traces.Registration}}
	// What was only noticed, or undone, is the mistake of the earlier call.
	if m.Topic == SendBufferChanged || m.Topic == CQTooSmall {
		all[0], all[1] = all[1], all[0]
	}
	for _, b := range all {
		b.Frames = fromTheCall(b.Frames)
		if len(b.Frames) > 0 {
			r.Backtraces = append(r.Backtraces, b)
		}
	}
	r.Site = fmt.Sprint(SiteOf(&r.Misuse), r.IsWarning)
	return r, true
}

var ofTheLibrary = regexp.MustCompile(`/lib(ibverbs|rxe-rdmav\d+)\.so|^verbs\.h$|/verbena/actors/rdma(/internal/shadow)?\.`)

// fromTheCall leaves out what a verb has called, as the program's part starts with the verb.
func fromTheCall(frames []abi.Frame) []abi.Frame {
	own := slices.IndexFunc(frames, func(f abi.Frame) bool {
		return !slices.ContainsFunc([]string{f.Object, path.Base(f.File), f.Function}, ofTheLibrary.MatchString)
	})
	return frames[max(0, own-1):]
}

// SiteOf names the kind and the place of a misuse, in the same way in every run.
func SiteOf(m *abi.Misuse) string {
	if len(m.Backtraces) == 0 {
		return m.Kind
	}
	frames := m.Backtraces[0].Frames
	return fmt.Sprint(m.Kind, frames[:min(len(frames), siteFrames)])
}

// Text is a report as it is printed.
func Text(m *abi.Misuse, isWarning bool) string {
	var text strings.Builder
	line := func(indent, words string) { text.WriteString(indent + human.Printable(words) + "\n") }
	level := map[bool]string{false: "ERROR", true: "WARNING"}[isWarning]
	line("", fmt.Sprintf("==%d== %s: Verbena: %s in %s, on %s", m.PID, level, m.Kind, m.Program, m.Device))
	line("", m.Summary)
	for _, b := range m.Backtraces {
		line("", b.Of+" at:")
		for i, frame := range b.Frames {
			line("    ", fmt.Sprintf("#%d %s", i, FrameText(frame)))
		}
	}
	line("", m.OnACard)
	line("", m.Fix)
	return text.String()
}

// FrameText names a frame's function, and its line or else its address.
func FrameText(f abi.Frame) string {
	place := fmt.Sprintf("%s+%#x", path.Base(f.Object), f.Address)
	if f.File != "" {
		place = fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
	} else if f.Object == "" {
		place = fmt.Sprintf("%#x", f.Address)
	}
	return fmt.Sprintf("%s (%s)", cmp.Or(f.Function, "?"), place)
}
