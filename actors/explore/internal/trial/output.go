package trial

import (
	"io"
	"os"
	"time"
)

// tailBytes is enough for a panic with its goroutines, or a sanitizer's report.
const tailBytes = 32 << 10

// tail keeps the last of what is written to it.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p...)
	if len(t.kept) > 2*tailBytes {
		t.kept = t.kept[:copy(t.kept, t.kept[len(t.kept)-tailBytes:])]
	}
	return len(p), nil
}

func (t *tail) String() string { return string(t.kept[max(0, len(t.kept)-tailBytes):]) }

// output is a pipe for programs to print to.
type output struct {
	reader, writer *os.File
	text           chan string
}

func newOutput() (*output, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &output{reader, writer, make(chan string, 1)}
	go func() {
		var last tail
		_, _ = io.Copy(&last, reader) // What came before an error still counts.
		o.text <- last.String()
	}()
	return o, nil
}

// finish returns the last of the output, once the programs have ended.
func (o *output) finish() string {
	o.writer.Close()
	// A process that could not be killed may still have the pipe.
	_ = o.reader.SetReadDeadline(time.Now().Add(time.Second))
	return <-o.text
}
