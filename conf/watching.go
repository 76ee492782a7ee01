package conf

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file has the keys that say how a stack is watched.

// Log says what the stack logs, on standard error.
type Log struct {
	// Level is the least severe level that is logged. The default is [LogWarn].
	Level LogLevel
	// Format is [LogConsole] by default.
	Format LogFormat
}

// LogLevel is the severity of a log record.
type LogLevel string

// Log levels, from the least severe.
const (
	LogDebug LogLevel = "debug"
	LogInfo  LogLevel = "info"
	LogWarn  LogLevel = "warn"
	LogError LogLevel = "error"
)

// LogFormat is how log records are written.
type LogFormat string

// Log formats.
const (
	// LogConsole is for people, and has no fixed form.
	LogConsole LogFormat = "console"
	// LogJSON is one object on each line.
	LogJSON LogFormat = "json"
)

// Metrics says where Prometheus can scrape the stack.
type Metrics struct {
	// Address is the HOST:PORT that /metrics is served on, to anyone who can
	// reach it. If it is empty nothing listens.
	Address string
}

var (
	logSection = &section{"under [log]", []field{
		{"level", `level = "info"`},
		{"format", `format = "json"`},
	}}
	metricsSection = &section{"under [metrics]", []field{
		{"address", `address = "127.0.0.1:9791"`},
	}}
)

func decodeWatching(top table, c *Config) {
	if values, ok := top.table("log"); ok {
		t := openTable(top.report, logSection, "log", values)
		level, _ := t.text("level")
		format, _ := t.text("format")
		c.Log = Log{Level: LogLevel(level), Format: LogFormat(format)}
	}
	if values, ok := top.table("metrics"); ok {
		c.Metrics.Address, _ = openTable(top.report, metricsSection, "metrics", values).text("address")
	}
}

func (r resolver) log(l Log) Log {
	level := cmp.Or(LogLevel(strings.ToLower(string(l.Level))), LogWarn)
	if level == "warning" {
		level = LogWarn
	}
	if !slices.Contains([]LogLevel{LogDebug, LogInfo, LogWarn, LogError}, level) {
		r.add(place("log").key("level"), fmt.Sprintf("%q is not a level", l.Level), `use "debug", "info", "warn" or "error"`)
	}
	format := cmp.Or(LogFormat(strings.ToLower(string(l.Format))), LogConsole)
	if format != LogConsole && format != LogJSON {
		r.add(place("log").key("format"), fmt.Sprintf("%q is not a format", l.Format), `use "console" or "json"`)
	}
	return Log{Level: level, Format: format}
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9.-]{0,253}$`)

func (r resolver) metrics(m Metrics) Metrics {
	host, port, err := net.SplitHostPort(m.Address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err == nil && !hostName.MatchString(host) {
		_, err = netip.ParseAddr(host)
	}
	if m.Address != "" && err != nil {
		r.add(place("metrics").key("address"), fmt.Sprintf("%q is not a host and a port", m.Address),
			`write one such as "127.0.0.1:9791", or ":9791" for every interface`)
	}
	return m
}
