package stack

import (
	"fmt"
	"os"

	"github.com/gopacket/gopacket/pcapgo"
)

// createCapture starts the pcap file that drivers append to. With no path it
// returns nil.
func createCapture(path string) (*os.File, error) {
	const (
		snapLength = 1 << 18
		rawIP      = 101
	)
	if path == "" {
		return nil, nil
	}
	// It will hold the programs' data.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("the capture: %w", err)
	}
	if err := pcapgo.NewWriterNanos(file).WriteFileHeader(snapLength, rawIP); err != nil {
		file.Close()
		return nil, fmt.Errorf("the capture: %w", err)
	}
	return file, nil
}
