package stack

import (
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/verbena-rdma/verbena/conf"
)

// newLogger returns a log for people, on standard error. It does not sample,
// because every connection's events must appear.
func newLogger(name conf.LogLevel) *zap.Logger {
	level, err := zapcore.ParseLevel(string(name))
	if err != nil {
		level = zap.WarnLevel
	}
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", NameKey: "actor", MessageKey: "msg", ConsoleSeparator: " ",
		EncodeTime: zapcore.TimeEncoderOfLayout("15:04:05.000000"), EncodeLevel: zapcore.CapitalLevelEncoder,
		EncodeDuration: zapcore.StringDurationEncoder,
	})
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level)).Named("verbena")
}
