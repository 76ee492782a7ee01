// Package capture writes the records of the stack's pcap file, whole ones at a time.
package capture

import (
	"bytes"
	"os"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/pcapgo"
	"go.uber.org/zap"
)

// batch is how much is collected before it is written.
const batch = 1 << 20

// Writer collects records until Flush.
type Writer struct {
	file    *os.File
	log     *zap.Logger
	pending bytes.Buffer
	records *pcapgo.Writer
}

// New takes over a file, which may be nil.
func New(file *os.File, log *zap.Logger) *Writer {
	w := &Writer{file: file, log: log}
	w.records = pcapgo.NewWriterNanos(&w.pending)
	return w
}

// IsOpen reports whether there is a file to write to.
func (w *Writer) IsOpen() bool { return w.file != nil }

// Add records one IP packet.
func (w *Writer) Add(frame []byte) {
	if w.file == nil {
		return
	}
	info := gopacket.CaptureInfo{Timestamp: time.Now(), CaptureLength: len(frame), Length: len(frame)}
	_ = w.records.WritePacket(info, frame) // The lengths agree, and a buffer cannot fail.
	if w.pending.Len() >= batch {
		w.Flush()
	}
}

// Flush writes what has been collected.
func (w *Writer) Flush() {
	if w.pending.Len() == 0 {
		return
	}
	if _, err := w.file.Write(w.pending.Bytes()); err != nil {
		w.log.Error("the capture ends here", zap.Error(err))
		w.Close()
	}
	w.pending.Reset()
}

// Close does not flush.
func (w *Writer) Close() {
	if w.file != nil {
		w.file.Close()
		w.file = nil
	}
}
