package stack

import (
	"os"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/plugins/logqueue"
)

// newLogger returns a log on standard error. It does not sample, because every
// connection's events must appear.
func newLogger(format conf.LogFormat, level zap.AtomicLevel) *zap.Logger {
	const name = "verbena"
	encoder := newEncoder(format)
	queue := logqueue.New(os.Stderr, func(dropped int) []byte {
		entry := zapcore.Entry{Level: zap.ErrorLevel, Time: time.Now(), LoggerName: name, Message: "lines of the log were dropped, since its reader was too slow"}
		line, _ := encoder.EncodeEntry(entry, []zap.Field{zap.Int("lines", dropped)}) // An integer cannot fail.
		return line.Bytes()
	})
	return zap.New(zapcore.NewCore(encoder, queue, level)).Named(name)
}

func levelOf(name conf.LogLevel) zapcore.Level {
	level, _ := zapcore.ParseLevel(string(name)) // The configuration has been checked.
	return level
}

func newEncoder(format conf.LogFormat) zapcore.Encoder {
	c := zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", NameKey: "actor", MessageKey: "msg", EncodeDuration: zapcore.StringDurationEncoder,
	}
	if format == conf.LogJSON {
		c.EncodeTime, c.EncodeLevel = zapcore.RFC3339NanoTimeEncoder, zapcore.LowercaseLevelEncoder
		return zapcore.NewJSONEncoder(c)
	}
	c.EncodeTime, c.EncodeLevel, c.ConsoleSeparator = zapcore.TimeEncoderOfLayout("15:04:05.000000"), zapcore.CapitalLevelEncoder, " "
	return zapcore.NewConsoleEncoder(c)
}
