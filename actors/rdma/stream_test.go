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
	"github.com/verbena-rdma/verbena/core/must"
)

const streamWindow = 256 << 10

// streamTo returns both ends of a stream from r's session to another's.
func (r *rig) streamTo(other *rig) (client, server net.Conn) {
	l := must.Get(other.Listen(r.ctx, "127.0.0.2:0"))
	defer l.Close()
	client = must.Get(r.Dial(r.ctx, l.Addr().String()))
	return client, must.Get(l.Accept())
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
	l := must.Get(r.Listen(r.ctx, ":0"))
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
				response := must.Get(client.Post(url, "", bytes.NewReader(sent)))
				if got := must.Get(io.ReadAll(response.Body)); !bytes.Equal(got, sent) {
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
	must.Do(server.Shutdown(r.ctx))
	wantError(t, "Serve", served(), http.ErrServerClosed)
	r.holdsNoQPs()
}

func TestAWriterWaitsForItsReader(t *testing.T) {
	r := newRig(t)
	client, server := r.streamTo(r)
	sent := fill(make([]byte, 3*streamWindow+1), 1)
	// Small writes take no more room than large ones.
	for i := range 5000 {
		must.Get(client.Write(sent[i:][:1]))
	}
	must.Get(client.Write(sent[5000:streamWindow]))
	must.Do(client.SetWriteDeadline(time.Now().Add(20 * time.Millisecond)))
	if n, err := client.Write(sent[streamWindow:]); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a full window took %d bytes more: %v", n, err)
	}
	// The other direction is not held up.
	must.Get(server.Write([]byte("x")))
	must.Get(client.Read(make([]byte, 1)))

	must.Do(client.SetWriteDeadline(time.Time{}))
	written := background(func() error { return errors.Join(must.ErrorOf(client.Write(sent[streamWindow:])), client.Close()) })
	wantBytes(t, "the stream", must.Get(io.ReadAll(server)), sent)
	must.Do(written())
}

func TestWhatWasWrittenOutlivesTheWriter(t *testing.T) {
	r := newRig(t)
	writer := r.join()
	client, server := writer.streamTo(r)
	if client.LocalAddr().String() != server.RemoteAddr().String() || client.RemoteAddr().Network() != "rdma" {
		t.Errorf("the client is at %v, and for the server at %v", client.LocalAddr(), server.RemoteAddr())
	}
	sent := fill(make([]byte, streamWindow), 2)
	must.Get(client.Write(sent))
	must.Do(client.Close())
	must.Do(writer.Close())
	wantBytes(t, "the stream", must.Get(io.ReadAll(server)), sent)

	var err error
	r.eventually("a write failing", func() bool { _, err = server.Write([]byte("x")); return err != nil })
	wantError(t, "a write to a peer that has left", err, syscall.ECONNRESET)
	must.Do(server.Close())
	wantError(t, "a second Close", server.Close(), net.ErrClosed)
	wantError(t, "a read after Close", must.ErrorOf(server.Read(sent)), net.ErrClosed)
}

func TestHalfClose(t *testing.T) {
	r := newRig(t)
	client, server := r.streamTo(r)
	must.Get(client.Write([]byte("question")))
	must.Do(client.(interface{ CloseWrite() error }).CloseWrite())
	wantError(t, "a write after CloseWrite", must.ErrorOf(client.Write([]byte("x"))), syscall.EPIPE)
	wantBytes(t, "the question", must.Get(io.ReadAll(server)), []byte("question"))
	must.Get(server.Write([]byte("answer")))
	must.Do(server.Close())
	wantBytes(t, "the answer", must.Get(io.ReadAll(client)), []byte("answer"))
}

// A stream that is cut short must never pass for a whole one.
func TestAPeerThatVanishesIsNoEOF(t *testing.T) {
	r := newRig(t)
	doomed := r.join()
	client, server := doomed.streamTo(r)
	must.Get(server.Write([]byte("unread")))
	must.Get(client.Write([]byte("ab")))
	must.Get(server.Read(make([]byte, 1)))
	writing := background(func() error { return must.ErrorOf(client.Write(make([]byte, 2*streamWindow))) })

	must.Do(doomed.Close())
	got, err := io.ReadAll(server)
	if wantError(t, "the survivor's read", err, syscall.ECONNRESET); !bytes.HasPrefix(got, []byte("b")) {
		t.Errorf("it read %.5q first", got)
	}
	if writing() == nil {
		t.Error("a write outlived its session")
	}
	// Its buffer has been unmapped.
	wantError(t, "a read with no session", must.ErrorOf(client.Read(make([]byte, 10))), net.ErrClosed)
	client.Close()
	must.Do(server.Close())
	r.holdsNoQPs()
}

func TestAStreamOutlastsLossAndCrashes(t *testing.T) {
	r := newRig(t)
	client, server := r.streamTo(r)
	must.Get(r.AddFault(r.ctx, fault.Rule{On: "packet", Nth: 100, Count: 1, Do: fault.Drop}))
	for _, nth := range []uint64{200, 400, 600} {
		must.Get(r.AddFault(r.ctx, fault.Rule{On: "packet", Nth: nth, Do: fault.Kill, Target: "driver/roce"}))
	}
	sent := fill(make([]byte, 16*streamWindow), 3)
	written := background(func() error { return must.ErrorOf(client.Write(sent)) })
	got := make([]byte, len(sent))
	must.Get(io.ReadFull(server, got))
	must.Do(written())
	if wantBytes(t, "the stream", got, sent); r.actors(abi.KindDriver)[0].Restarts != 3 {
		t.Errorf("the driver is %+v", r.actors(abi.KindDriver))
	}

	must.Get(r.Kill(r.ctx, "vb1"))
	if _, err := server.Read(got); !errors.Is(err, rdma.ErrLost) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a read on a device that was killed: %v", err)
	}
	must.Do(server.Close())
}

func TestStreamListener(t *testing.T) {
	r := newRig(t)
	for _, address := range []string{"", "localhost:80", "127.0.0.2", "127.0.0.2:70000"} {
		wantError(t, "listening at "+address, must.ErrorOf(r.Listen(r.ctx, address)), syscall.EINVAL)
		wantError(t, "dialling "+address, must.ErrorOf(r.Dial(r.ctx, address)), syscall.EINVAL)
	}
	l := must.Get(r.Listen(r.ctx, "127.0.0.2:0"))
	address := l.Addr().String()
	wantError(t, "a second listener", must.ErrorOf(r.Listen(r.ctx, address)), syscall.EADDRINUSE)
	wantError(t, "a client that is no stream", r.dial(netip.MustParseAddrPort(address)).Connect(r.ctx, rdma.Params{}), rdma.ErrRejected)

	kept := must.Get(r.Dial(r.ctx, address))
	server := must.Get(l.Accept())
	unaccepted := must.Get(r.Dial(r.ctx, address))
	must.Do(l.Close())
	wantError(t, "Accept after Close", must.ErrorOf(l.Accept()), net.ErrClosed)
	wantError(t, "a stream that was never accepted", must.ErrorOf(unaccepted.Read(make([]byte, 1))), syscall.ECONNRESET)
	wantError(t, "dialling nobody", must.ErrorOf(r.Dial(r.ctx, address)), rdma.ErrRejected)
	must.Get(kept.Write([]byte("x")))
	must.Get(server.Read(make([]byte, 1)))

	other := r.join()
	l = must.Get(other.Listen(r.ctx, ":0"))
	accepting := background(func() error { return must.ErrorOf(l.Accept()) })
	must.Do(other.Close())
	wantError(t, "Accept as its session closes", accepting(), net.ErrClosed)
}

func TestAServerThatIsNoStream(t *testing.T) {
	r := newRig(t)
	l := r.listen(addr1)
	dialled := background(func() error { return must.ErrorOf(r.Dial(r.ctx, l.Addr().String())) })
	server := must.Get(l.Next(r.ctx))
	must.Get(server.NewQP(rdma.QPConfig{}))
	_ = server.Accept(r.ctx, rdma.Params{}) // The client may be quick to leave.
	wantError(t, "Dial", dialled(), syscall.EPROTO)
}

func TestAPeerThatBreaksTheStreamProtocol(t *testing.T) {
	r := newRig(t)
	l := must.Get(r.Listen(r.ctx, "127.0.0.2:0"))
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
		must.Do(e.Connect(r.ctx, rdma.Params{PrivateData: []byte("VBS1")}))
		victim, greeting, source := must.Get(l.Accept()), e.PrivateData(), shared(e.Device(), streamWindow)
		ring := rdma.Remote{Addr: binary.BigEndian.Uint64(greeting[4:]), Key: ib.Key(binary.BigEndian.Uint32(greeting[12:]))}
		for range c.times {
			must.Do(e.QP().Post(rdma.Work{
				Op: c.op, Local: span(source, 0, c.length), Remote: ring, Immediate: ib.Immediate(binary.BigEndian.AppendUint32(nil, c.word)),
			}))
		}
		<-e.Done()
		wantError(t, name, must.ErrorOf(io.ReadAll(victim)), syscall.EPROTO)
		must.Do(errors.Join(victim.Close(), e.Close()))
	}
}
