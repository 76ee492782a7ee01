// Package capture writes a stack's pcap file. Each driver process writes its
// records to a pipe of its own, and only whole ones reach the file, so a driver
// that is killed in the middle of a write cannot tear it.
package capture

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/gopacket/gopacket/pcapgo"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

const (
	snapLength = 1 << 18
	rawIP      = 101

	fileHeaderLen, recordHeaderLen, recordLengthAt = 24, 16, 8

	// batchBytes is read from a pipe at once, and queuedBatches wait for the file.
	batchBytes, queuedBatches = 1 << 20, 32
	// patience is how long a driver is held up for a file that takes nothing. It
	// is less than the watchdog's.
	patience = time.Second
)

// File is an open capture. A nil one records nothing.
type File struct {
	file    *os.File
	log     *zap.Logger
	batches chan batch
	pipes   sync.WaitGroup
	// dropped gets the count of the first pipe whose packets found no room.
	dropped chan int
	// written gets the file's outcome.
	written chan error
}

type batch struct {
	records []byte
	count   int
}

// Create starts the file at path. With no path it returns nil.
func Create(path string, log *zap.Logger) (*File, error) {
	if path == "" {
		return nil, nil
	}
	file, err := openPrivate(path)
	if err == nil {
		err = pcapgo.NewWriterNanos(file).WriteFileHeader(snapLength, rawIP)
	}
	if err != nil {
		fdpass.CloseAll(file)
		return nil, fmt.Errorf("the capture: %w", err)
	}
	f := &File{file: file, log: log, batches: make(chan batch, queuedBatches), dropped: make(chan int, 1), written: make(chan error, 1)}
	go func() { f.written <- f.write() }()
	return f, nil
}

// openPrivate keeps others from the programs' data. A file that cannot be made private is left as it is.
func openPrivate(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return file, err
	}
	if err := file.Chmod(0o600); err != nil {
		return file, fmt.Errorf("%w; remove the file, or name another", err)
	}
	err = file.Truncate(0)
	return file, err
}

// Pipe returns what one driver process is to write to. The caller closes it once that has ended.
func (f *File) Pipe() (*os.File, error) {
	if f == nil {
		return nil, nil
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, fmt.Errorf("a pipe for the capture: %w", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, batchBytes) // A smaller one is only slower.
	f.pipes.Go(func() {
		reader := os.NewFile(uintptr(ends[0]), "capture")
		defer reader.Close()
		if dropped := f.copyFrom(bufio.NewReaderSize(reader, batchBytes)); dropped > 0 {
			select {
			case f.dropped <- dropped:
			default:
			}
		}
	})
	return os.NewFile(uintptr(ends[1]), "capture"), nil
}

// copyFrom returns how many packets found no room.
func (f *File) copyFrom(pipe *bufio.Reader) (dropped int) {
	for wait := patience; ; {
		b := readBatch(pipe)
		if b.count == 0 {
			// After a record that makes no sense, nothing more can be found.
			if n, _ := io.Copy(io.Discard, pipe); n > recordHeaderLen+snapLength {
				dropped++
			}
			return dropped
		}
		if f.offer(b, wait) {
			wait = patience
			continue
		}
		if dropped == 0 {
			f.log.Error("the capture's file takes nothing, so packets are being left out")
		}
		dropped, wait = dropped+b.count, 0
	}
}

func (f *File) offer(b batch, wait time.Duration) bool {
	select {
	case f.batches <- b:
		return true
	default:
	}
	select {
	case f.batches <- b:
		return true
	case <-time.After(wait):
		return false
	}
}

// readBatch waits for one whole record, and adds those that have come with it.
func readBatch(pipe *bufio.Reader) (b batch) {
	for b.count == 0 || pipe.Buffered() >= recordHeaderLen {
		header, err := pipe.Peek(recordHeaderLen)
		if err != nil {
			break
		}
		size := recordHeaderLen + int(binary.LittleEndian.Uint32(header[recordLengthAt:]))
		if size > recordHeaderLen+snapLength || b.count > 0 && size > pipe.Buffered() {
			break
		}
		record, err := pipe.Peek(size)
		if err != nil {
			break
		}
		if b.records == nil {
			b.records = make([]byte, 0, pipe.Buffered())
		}
		b = batch{append(b.records, record...), b.count + 1}
		_, _ = pipe.Discard(size) // It has just been seen.
	}
	return b
}

// write leaves the file whole up to its first failure.
func (f *File) write() (err error) {
	size, lost := int64(fileHeaderLen), 0
	for b := range f.batches {
		if err == nil {
			if _, err = f.file.Write(b.records); err != nil {
				f.log.Error("the capture ends here", zap.Error(err))
				_ = f.file.Truncate(size) // A pipe cannot take bytes back.
			}
			size += int64(len(b.records))
		}
		if err != nil {
			lost += b.count
		}
	}
	if err != nil {
		err = fmt.Errorf("the capture lacks its last %s: %w", human.Count(lost, "packet"), err)
	}
	return cmp.Or(err, f.file.Close())
}

var errStalled = errors.New("the capture is incomplete, since its file takes nothing more")

// Close fails unless the file has every packet. Every pipe must have been closed.
func (f *File) Close() error {
	if f == nil {
		return nil
	}
	f.pipes.Wait()
	close(f.batches)
	for left := queuedBatches + 1; len(f.batches) < left; {
		left = len(f.batches)
		select {
		case err := <-f.written:
			if len(f.dropped) > 0 {
				err = errors.Join(err, fmt.Errorf("the capture lacks at least %s that its file was too slow for", human.Count(<-f.dropped, "packet")))
			}
			return err
		case <-time.After(5 * patience):
		}
	}
	return errStalled
}
