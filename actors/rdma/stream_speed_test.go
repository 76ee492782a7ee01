package rdma_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/core/must"
)

func BenchmarkStream(b *testing.B) {
	for _, size := range []int{1 << 10, 64 << 10} {
		b.Run(fmt.Sprint("rdma/", size), func(b *testing.B) {
			session := must.Get(rdma.Start(b.Context(), stack.Options{}))
			defer session.Close()
			l := must.Get(session.Listen(b.Context(), "127.0.0.2:0"))
			benchmarkStream(b, l, must.Get(session.Dial(b.Context(), l.Addr().String())), size)
		})
		b.Run(fmt.Sprint("tcp/", size), func(b *testing.B) {
			l := must.Get(net.Listen("tcp", "127.0.0.1:0"))
			benchmarkStream(b, l, must.Get(net.Dial("tcp", l.Addr().String())), size)
		})
	}
}

func benchmarkStream(b *testing.B, l net.Listener, client net.Conn, size int) {
	defer l.Close()
	server := must.Get(l.Accept())
	defer server.Close()
	read := background(func() (err error) {
		for buffer := make([]byte, 64<<10); err == nil; {
			_, err = server.Read(buffer)
		}
		return err
	})
	b.SetBytes(int64(size))
	for data := make([]byte, size); b.Loop(); {
		must.Get(client.Write(data))
	}
	must.Do(client.Close())
	if err := read(); !errors.Is(err, io.EOF) {
		b.Fatal(err)
	}
}
