package host

import (
	"os"

	"go.uber.org/zap/zapcore"

	"github.com/verbena-rdma/verbena/plugins/internal/pb"
)

// SetLogLevel replaces the level that Start gave.
type SetLogLevel struct{ Level zapcore.Level }

func (r SetLogLevel) encode() (*pb.Request, []*os.File) { //nolint:unparam // It implements Request.
	return &pb.Request{Body: &pb.Request_SetLogLevel{SetLogLevel: levelName(r.Level)}}, nil
}

func levelName(level zapcore.Level) string {
	return min(max(level, zapcore.DebugLevel), zapcore.ErrorLevel).String()
}
