package host

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const (
	// maxLogLine bounds what is kept of one line that a driver writes.
	maxLogLine = 8 << 10
	// A driver may write logBurst lines at once, which is room for a panic, and
	// logRate a second after that. At level debug it may write more.
	logBurst, logRate, debugFactor = 200, 10, 1000
	// readPause follows each read that finds the budget spent, or that holds part
	// of an endless line. A flood then costs the driver's time, not the stack's.
	readPause = time.Millisecond
)

// output passes what one process writes to the stack's log. A line of JSON with
// "level" and "msg" keeps its level and fields; any other is a warning.
type output struct {
	log *zap.Logger

	mu      sync.Mutex
	budget  budget
	dropped int
	// first is the first plain line, which tends to say why a start has failed.
	first string
	// dump, once it is not nil, takes the lines in place of the log.
	dump *strings.Builder
}

func newOutput(log *zap.Logger) *output { return &output{log: log} }

// followLevel starts a new budget if the log's level calls for another.
func (o *output) followLevel() {
	wanted := budget{burst: logBurst, perSecond: logRate}
	if o.log.Level() == zap.DebugLevel {
		wanted = budget{burst: logBurst * debugFactor, perSecond: logRate * debugFactor}
	}
	if o.budget.burst != wanted.burst {
		o.budget = wanted
	}
}

// admit reports whether a line fits the budget. Once one has not, none does
// until half the budget is back, so that what is shown comes in whole runs.
func (o *output) admit() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.followLevel()
	switch fits := o.budget.spend(time.Now()); {
	case fits && (o.dropped == 0 || o.budget.spent <= o.budget.burst/2):
		o.reportDropped()
		return true
	case fits:
		o.budget.refund(1)
	case o.dropped == 0:
		o.log.Error("the driver floods its standard output or error, so lines are being dropped; it should write to Env.Log, sparingly")
	}
	o.dropped++
	return false
}

func (o *output) reportDropped() {
	if o.dropped > 0 {
		o.log.Warn("lines of the driver's output were dropped", zap.Int("lines", o.dropped))
		o.dropped = 0
	}
}

// finish is called once the process has gone.
func (o *output) finish() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.reportDropped()
}

func (o *output) firstLine() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.first
}

func (o *output) beginDump() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.dump = cmp.Or(o.dump, new(strings.Builder))
}

func (o *output) addToDump(line []byte) bool {
	const maxDump = 64 << 10
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.dump != nil && o.dump.Len() < maxDump {
		o.dump.WriteString(strings.ToValidUTF8(string(line), "?") + "\n")
	}
	return o.dump != nil
}

func (o *output) dumped() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return cmp.Or(o.dump, new(strings.Builder)).String()
}

// emit logs a line, and reports false if it was dropped.
func (o *output) emit(line []byte) bool {
	if o.addToDump(line) {
		return true
	}
	if !o.admit() {
		return false
	}
	var (
		entry struct {
			Level *zapcore.Level
			Msg   *string
		}
		values map[string]json.RawMessage
	)
	if json.Unmarshal(line, &entry) != nil || entry.Level == nil || entry.Msg == nil || json.Unmarshal(line, &values) != nil {
		o.plain(line)
		return true
	}
	delete(values, "level")
	delete(values, "msg")
	var fields []zap.Field
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fields = append(fields, zap.Reflect(key, values[key]))
	}
	// The levels above Error would end the stack.
	o.log.Log(min(*entry.Level, zap.ErrorLevel), printable(*entry.Msg, maxLogLine), fields...)
	return true
}

func (o *output) plain(line []byte) {
	const maxQuoted = 200
	if len(line) == 0 {
		return
	}
	o.log.Warn("driver output", zap.ByteString("line", bytes.Clone(line)))
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.first == "" {
		o.first = printable(string(line), maxQuoted)
	}
}

// lineWriter cuts one stream into lines.
type lineWriter struct {
	// emit reports false if the stream is to be slowed down.
	emit func(line []byte) bool
	line []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	keptUp := true
	for part := range bytes.Lines(data) {
		w.line = append(w.line, part[:min(len(part), maxLogLine-len(w.line))]...)
		if part[len(part)-1] == '\n' {
			keptUp = w.flush()
		}
	}
	if !keptUp || len(w.line) == maxLogLine {
		// Cutting up short lines costs more than reading them.
		time.Sleep(readPause * time.Duration(1+len(data)/4096))
	}
	return len(data), nil
}

func (w *lineWriter) flush() bool {
	line := w.line
	w.line = w.line[:0]
	return len(line) == 0 || w.emit(bytes.TrimSpace(line))
}

// printable makes a driver's words fit for a terminal.
func printable(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
