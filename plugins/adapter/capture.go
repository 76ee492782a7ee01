package adapter

import (
	"bytes"
	"os"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/pcapgo"
	"go.uber.org/zap"
)

// captureBatch is how much is collected before it is written.
const captureBatch = 1 << 20

// capture appends to the stack's pcap file. Each write holds whole records, so
// other drivers and successors can append to it too.
type capture struct {
	file    *os.File
	log     *zap.Logger
	pending bytes.Buffer
	records *pcapgo.Writer
}

func newCapture(file *os.File, log *zap.Logger) *capture {
	c := &capture{file: file, log: log}
	c.records = pcapgo.NewWriterNanos(&c.pending)
	return c
}

// Capturing reports whether the user wants the port's packets recorded.
func (p *Port) Capturing() bool { return p.engine.capture.file != nil }

// Capture records one IP packet that the link has sent or received.
func (p *Port) Capture(frame []byte) {
	c := p.engine.capture
	if c.file == nil {
		return
	}
	info := gopacket.CaptureInfo{Timestamp: time.Now(), CaptureLength: len(frame), Length: len(frame)}
	_ = c.records.WritePacket(info, frame) // The lengths agree, and a buffer cannot fail.
	if c.pending.Len() >= captureBatch {
		c.flush()
	}
}

func (c *capture) flush() {
	if c.pending.Len() == 0 {
		return
	}
	if _, err := c.file.Write(c.pending.Bytes()); err != nil {
		c.log.Error("the capture ends here", zap.Error(err))
		c.close()
	}
	c.pending.Reset()
}

func (c *capture) close() {
	if c.file != nil {
		c.file.Close()
		c.file = nil
	}
}
