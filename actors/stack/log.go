package stack

import (
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/verbena-rdma/verbena/conf"
)

// newLogger returns a log on standard error. It does not sample, because every
// connection's events must appear.
func newLogger(format conf.LogFormat, level zap.AtomicLevel) *zap.Logger {
	return zap.New(zapcore.NewCore(newEncoder(format), zapcore.Lock(os.Stderr), level)).Named("verbena")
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
