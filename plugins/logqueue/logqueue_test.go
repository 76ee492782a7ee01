package logqueue

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"

	"github.com/verbena-rdma/verbena/core/must"
)

func TestAStalledReaderCostsOnlyTheLinesThatDoNotFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, surplus = 1 << 10, 7
		reader, writer := io.Pipe()
		queue := New(writer, func(dropped int) []byte { return fmt.Appendf(nil, "%d dropped;", dropped) })
		line := bytes.Repeat([]byte{'.'}, size)
		must.Get(queue.Write([]byte("first;")))
		synctest.Wait()
		for range maxQueued/size + surplus {
			must.Get(queue.Write(line))
		}
		if err := queue.Sync(); !errors.Is(err, errStalled) {
			t.Errorf("with no reader, Sync gives %v", err)
		}
		go func() {
			must.Do(queue.Sync())
			must.Get(queue.Write([]byte("last")))
			writer.CloseWithError(queue.Sync())
		}()
		all := must.Get(io.ReadAll(reader))
		must.Equal(t, "lines kept", bytes.Count(all, line), maxQueued/size)
		must.Equal(t, "the rest", string(bytes.ReplaceAll(all, line, nil)), "first;7 dropped;last")
	})
}
