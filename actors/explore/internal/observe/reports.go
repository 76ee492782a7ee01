package observe

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/verbena-rdma/verbena/core/explore"
)

// This file reads what sanitizers and Go's runtime print as a process fails.

const sanitizerLog = "sanitizer"

// SanitizerEnviron has sanitizers write their reports in dir, where no parent can hide them.
func SanitizerEnviron(env []string, dir string) []string {
	for _, name := range []string{"ASAN", "LSAN", "MSAN", "TSAN", "UBSAN"} {
		name += "_OPTIONS"
		env = append(env, name+"="+os.Getenv(name)+`:log_path="`+filepath.Join(dir, sanitizerLog)+`"`)
	}
	return env
}

// SanitizerCrashes returns the reports that have been written in dir.
func (w *Watcher) SanitizerCrashes(dir string) (crashes []explore.Crash) {
	entries, _ := os.ReadDir(dir) // The program may have removed it.
	for _, entry := range entries {
		suffix, isLog := strings.CutPrefix(entry.Name(), sanitizerLog+".")
		pid, _ := strconv.Atoi(suffix)
		if program := w.Program(pid); isLog && program != "" {
			text, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
			if crash, found := CrashIn(string(text), program); found {
				crash.PID = pid
				crashes = append(crashes, crash)
			}
		}
	}
	return crashes
}

var (
	reportStart = regexp.MustCompile(`(?m)(?:ERROR|WARNING): (\w+Sanitizer: .+?)(?: on | \(pid|$)` +
		`|^\S+:\d+:\d+: (runtime error: .*)|^((?:panic|fatal error): .*)\n(?:.*\n){0,8}?goroutine \d+ |^WARNING: (DATA RACE)$`)
	sanitizerFrame = regexp.MustCompile(`(?m)^ +#(\d+) (?:0x[0-9a-f]+ +)?(?:in )?(.*?) *(?:(\S+?):(\d+)(?::\d+)?)? *(?:\((\S+)\+0x([0-9a-f]+)\).*)?$`)
	goFrame        = regexp.MustCompile(`(?m)^ *(\S+)\(.*\)\n\s+(\S+):(\d+)`)
)

// CrashIn finds the first such report in a program's output.
func CrashIn(output, program string) (crash explore.Crash, found bool) {
	start := reportStart.FindStringSubmatch(output)
	if start == nil {
		return crash, false
	}
	crash = explore.Crash{Program: program, Cause: cmp.Or(start[1:]...)}
	_, rest, _ := strings.Cut(output, start[0])
	if isGo := start[3] != "" || start[4] != ""; isGo {
		first, _, _ := strings.Cut(rest, "\n\n")
		for _, m := range goFrame.FindAllStringSubmatch(first, -1) {
			// The testing package panics anew, and what came before that is what matters.
			if m[1] == "panic" {
				crash.Backtrace = nil
				continue
			}
			line, _ := strconv.Atoi(m[3])
			crash.Backtrace = append(crash.Backtrace, explore.Frame{Function: m[1], File: m[2], Line: line})
		}
		return crash, true
	}
	for i, m := range sanitizerFrame.FindAllStringSubmatch(rest, -1) {
		if m[1] != strconv.Itoa(i) {
			break
		}
		line, _ := strconv.Atoi(m[4])
		address, _ := strconv.ParseUint(m[6], 16, 64)
		crash.Backtrace = append(crash.Backtrace, explore.Frame{Function: m[2], File: m[3], Line: line, Object: m[5], Address: address})
		if m[2] == "main" {
			break
		}
	}
	return crash, true
}
