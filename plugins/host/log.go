package host

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// maxLogLine bounds what is kept of one line that a driver writes.
const maxLogLine = 8 << 10

// lineLog passes a driver's output to the stack's log. A line of JSON with
// "level" and "msg" keeps its level and fields; any other is a warning.
type lineLog struct {
	log  *zap.Logger
	line []byte
}

func (l *lineLog) Write(data []byte) (int, error) {
	for part := range bytes.Lines(data) {
		l.line = append(l.line, part[:min(len(part), maxLogLine-len(l.line))]...)
		if part[len(part)-1] == '\n' {
			l.emit(bytes.TrimSpace(l.line))
			l.line = l.line[:0]
		}
	}
	return len(data), nil
}

func (l *lineLog) emit(line []byte) {
	var (
		entry struct {
			Level *zapcore.Level
			Msg   *string
		}
		values map[string]json.RawMessage
	)
	if json.Unmarshal(line, &entry) != nil || entry.Level == nil || entry.Msg == nil || json.Unmarshal(line, &values) != nil {
		if len(line) > 0 {
			l.log.Warn("driver output", zap.ByteString("line", line))
		}
		return
	}
	delete(values, "level")
	delete(values, "msg")
	var fields []zap.Field
	for _, key := range slices.Sorted(maps.Keys(values)) {
		fields = append(fields, zap.Reflect(key, values[key]))
	}
	// The levels above Error would end the stack.
	l.log.Log(min(*entry.Level, zap.ErrorLevel), *entry.Msg, fields...)
}
