package rdma_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

const streamWindow = 256 << 10

// streamTo returns both ends of a stream from r's session to another's.
func (r *rig) streamTo(other *rig) (client, server net.Conn) {
	l := must(other.Listen(r.ctx, "127.0.0.2:0"))
	defer l.Close()
	client = must(r.Dial(r.ctx, l.Addr().String()))
	return client, must(l.Accept())
}

func (r *rig) holdsNoQPs() {
	r.t.Helper()
	r.eventually("every queue pair being destroyed", func() bool {
		for _, device := range r.actors(abi.KindDevice) {
			if !strings.Contains(device.Detail, ", 0 QPs") {
				return false
			}
		}
		return true
	})
}

func TestStreamIsANetConn(t *testing.T) {
	r := newRig(t)
	nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
		c1, c2 = r.streamTo(r)
		return c1, c2, func() { c1.Close(); c2.Close() }, nil
	})
	r.holdsNoQPs()
}

func TestHTTPOverStreams(t *testing.T) {
	const clients, size = 4, 1<<20 + 13
	r := newRig(t)
	l := must(r.Listen(r.ctx, ":0"))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // The client sees what is missing.
		_, _ = w.Write(body)
	})}
	served := background(func() error { return server.Serve(l) })
	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return r.Dial(ctx, address) },
	}}
	url := fmt.Sprintf("http://127.0.0.2:%d/", netip.MustParseAddrPort(l.Addr().String()).Port())

	var requests sync.WaitGroup
	for seed := range uint64(clients) {
		requests.Go(func() {
			for _, n := range []int{size, 0, 1} {
				sent := fill(make([]byte, n), seed)
				response := must(client.Post(url, "", bytes.NewReader(sent)))
				if got := must(io.ReadAll(response.Body)); !bytes.Equal(got, sent) {
					t.Errorf("sent %d bytes, and %d others came back", n, len(got))
				}
				response.Body.Close()
			}
		})
	}
	requests.Wait()
	for _, port := range []string{"vb0/port/1", "vb1/port/1"} {
		if n := r.counter(port, "rx_payload_bytes"); n < clients*size {
			t.Errorf("%s received only %d bytes", port, n)
		}
	}
	client.CloseIdleConnections()
	check(server.Shutdown(r.ctx))
	wantError(t, "Serve", served(), http.ErrServerClosed)
	r.holdsNoQPs()
}

func TestAWriterWaitsForItsReader(t *testing.T) {
	r := newRig(t)
	client, server := r.streamTo(r)
	sent := fill(make([]byte, 3*streamWindow+1), 1)
	// Small writes take no more room than large ones.
	for i := range 5000 {
		must(client.Write(sent[i:][:1]))
	}
	must(client.Write(sent[5000:streamWindow]))
	check(client.SetWriteDeadline(time.Now().Add(20 * time.Millisecond)))
	if n, err := client.Write(sent[streamWindow:]); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a full window took %d bytes more: %v", n, err)
	}
	// The other direction is not held up.
	must(server.Write([]byte("x")))
	must(client.Read(make([]byte, 1)))

	check(client.SetWriteDeadline(time.Time{}))
	written := background(func() error { return errors.Join(errorOf(client.Write(sent[streamWindow:])), client.Close()) })
	wantBytes(t, "the stream", must(io.ReadAll(server)), sent)
	check(written())
}

func TestWhatWasWrittenOutlivesTheWriter(t *testing.T) {
	r := newRig(t)
	writer := r.join()
	client, server := writer.streamTo(r)
	if client.LocalAddr().String() != server.RemoteAddr().String() || client.RemoteAddr().Network() != "rdma" {
		t.Errorf("the client is at %v, and for the server at %v", client.LocalAddr(), server.RemoteAddr())
	}
	sent := fill(make([]byte, streamWindow), 2)
	must(client.Write(sent))
	check(client.Close())
	check(writer.Close())
	wantBytes(t, "the stream", must(io.ReadAll(server)), sent)

	var err error
	r.eventually("a write failing", func() bool { _, err = server.Write([]byte("x")); return err != nil })
	wantError(t, "a write to a peer that has left", err, syscall.ECONNRESET)
	check(server.Close())
	wantError(t, "a second Close", server.Close(), net.ErrClosed)
	wantError(t, "a read after Close", errorOf(server.Read(sent)), net.ErrClosed)
}

func TestHalfClose(t *testing.T) {
	r := newRig(t)
	client, server := r.streamTo(r)
	must(client.Write([]byte("question")))
	check(client.(interface{ CloseWrite() error }).CloseWrite())
	wantError(t, "a write after CloseWrite", errorOf(client.Write([]byte("x"))), syscall.EPIPE)
	wantBytes(t, "the question", must(io.ReadAll(server)), []byte("question"))
	must(server.Write([]byte("answer")))
	check(server.Close())
	wantBytes(t, "the answer", must(io.ReadAll(client)), []byte("answer"))
}

// A stream that is cut short must never pass for a whole one.
func TestAPeerThatVanishesIsNoEOF(t *testing.T) {
	r := newRig(t)
	doomed := r.join()
	client, server := doomed.streamTo(r)
	must(server.Write([]byte("unread")))
	must(client.Write([]byte("ab")))
	must(server.Read(make([]byte, 1)))
	writing := background(func() error { return errorOf(client.Write(make([]byte, 2*streamWindow))) })

	check(doomed.Close())
	got, err := io.ReadAll(server)
	if wantError(t, "the survivor's read", err, syscall.ECONNRESET); !bytes.HasPrefix(got, []byte("b")) {
		t.Errorf("it read %.5q first", got)
	}
	if writing() == nil {
		t.Error("a write outlived its session")
	}
	// Its buffer has been unmapped.
	wantError(t, "a read with no session", errorOf(client.Read(make([]byte, 10))), net.ErrClosed)
	client.Close()
	check(server.Close())
	r.holdsNoQPs()
}

func TestAStreamOutlastsLossAndCrashes(t *testing.T) {
	r := newRig(t)
	client, server := r.streamTo(r)
	must(r.AddFault(r.ctx, fault.Rule{On: "packet", Nth: 100, Count: 1, Do: fault.Drop}))
	for _, nth := range []uint64{200, 400, 600} {
		must(r.AddFault(r.ctx, fault.Rule{On: "packet", Nth: nth, Do: fault.Kill, Target: "driver/roce"}))
	}
	sent := fill(make([]byte, 16*streamWindow), 3)
	written := background(func() error { return errorOf(client.Write(sent)) })
	got := make([]byte, len(sent))
	must(io.ReadFull(server, got))
	check(written())
	if wantBytes(t, "the stream", got, sent); r.actors(abi.KindDriver)[0].Restarts != 3 {
		t.Errorf("the driver is %+v", r.actors(abi.KindDriver))
	}

	must(r.Kill(r.ctx, "vb1"))
	if _, err := server.Read(got); !errors.Is(err, rdma.ErrLost) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a read on a device that was killed: %v", err)
	}
	check(server.Close())
}

func TestStreamListener(t *testing.T) {
	r := newRig(t)
	for _, address := range []string{"", "localhost:80", "127.0.0.2", "127.0.0.2:70000"} {
		wantError(t, "listening at "+address, errorOf(r.Listen(r.ctx, address)), syscall.EINVAL)
		wantError(t, "dialling "+address, errorOf(r.Dial(r.ctx, address)), syscall.EINVAL)
	}
	l := must(r.Listen(r.ctx, "127.0.0.2:0"))
	address := l.Addr().String()
	wantError(t, "a second listener", errorOf(r.Listen(r.ctx, address)), syscall.EADDRINUSE)
	wantError(t, "a client that is no stream", r.dial(netip.MustParseAddrPort(address)).Connect(r.ctx, rdma.Params{}), rdma.ErrRejected)

	kept := must(r.Dial(r.ctx, address))
	server := must(l.Accept())
	unaccepted := must(r.Dial(r.ctx, address))
	check(l.Close())
	wantError(t, "Accept after Close", errorOf(l.Accept()), net.ErrClosed)
	wantError(t, "a stream that was never accepted", errorOf(unaccepted.Read(make([]byte, 1))), syscall.ECONNRESET)
	wantError(t, "dialling nobody", errorOf(r.Dial(r.ctx, address)), rdma.ErrRejected)
	must(kept.Write([]byte("x")))
	must(server.Read(make([]byte, 1)))

	other := r.join()
	l = must(other.Listen(r.ctx, ":0"))
	accepting := background(func() error { return errorOf(l.Accept()) })
	check(other.Close())
	wantError(t, "Accept as its session closes", accepting(), net.ErrClosed)
}

func TestAServerThatIsNoStream(t *testing.T) {
	r := newRig(t)
	l := r.listen(addr1)
	dialled := background(func() error { return errorOf(r.Dial(r.ctx, l.Addr().String())) })
	server := must(l.Next(r.ctx))
	must(server.NewQP(rdma.QPConfig{}))
	_ = server.Accept(r.ctx, rdma.Params{}) // The client may be quick to leave.
	wantError(t, "Dial", dialled(), syscall.EPROTO)
}

func TestAPeerThatBreaksTheStreamProtocol(t *testing.T) {
	r := newRig(t)
	l := must(r.Listen(r.ctx, "127.0.0.2:0"))
	defer l.Close()
	for name, c := range map[string]struct {
		op          ib.WROpcode
		length      int
		word, times uint32
	}{
		"no signal":             {ib.WRSend, 0, 0, 1},
		"an unknown signal":     {ib.WRSendImm, 0, 3 << 30, 1},
		"room that it has not":  {ib.WRSendImm, 0, 1<<30 | 1, 1},
		"data that is not sent": {ib.WRWriteImm, 1, 2, 1},
		"more than the window":  {ib.WRWriteImm, streamWindow / 2, streamWindow / 2, 3},
	} {
		e := r.dial(netip.MustParseAddrPort(l.Addr().String()))
		check(e.Connect(r.ctx, rdma.Params{PrivateData: []byte("VBS1")}))
		victim, greeting, source := must(l.Accept()), e.PrivateData(), shared(e.Device(), streamWindow)
		ring := rdma.Remote{Addr: binary.BigEndian.Uint64(greeting[4:]), Key: ib.Key(binary.BigEndian.Uint32(greeting[12:]))}
		for range c.times {
			check(e.QP().Post(rdma.Work{
				Op: c.op, Local: span(source, 0, c.length), Remote: ring, Immediate: ib.Immediate(binary.BigEndian.AppendUint32(nil, c.word)),
			}))
		}
		<-e.Done()
		wantError(t, name, errorOf(io.ReadAll(victim)), syscall.EPROTO)
		check(errors.Join(victim.Close(), e.Close()))
	}
}
