package cm_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
	"github.com/verbena-rdma/verbena/core/must"
)

func TestConnIsASmallPlainValue(t *testing.T) {
	conn := reflect.TypeFor[cm.Conn]()
	if conn.Size() > 304 {
		t.Errorf("a Conn takes %d bytes", conn.Size())
	}
	var check func(path string, typ reflect.Type)
	check = func(path string, typ reflect.Type) {
		switch kind := typ.Kind(); {
		case typ == reflect.TypeFor[time.Time](): // Its only pointer is to a constant.
		case kind == reflect.String: // Nothing can change it.
		case kind == reflect.Struct:
			for field := range typ.Fields() {
				check(path+"."+field.Name, field.Type)
			}
		case kind == reflect.Array:
			check(path, typ.Elem())
		case kind > reflect.Float64:
			t.Errorf("%s is a %v, which copies would share", path, kind)
		}
	}
	check("Conn", conn)
}

func TestPrivateDataLimits(t *testing.T) {
	limits := map[string]int{
		"req": 92, "mra": 222, "rej": 148, "rep": 196, "rtu": 224, "dreq": 220, "drep": 224,
		"sidr-req": 216, "sidr-rep": 136, "lap": 168, "apr": 148,
	}
	inEachState(t, func(t *testing.T, s situation) {
		for call := range strings.FieldsSeq(s.calls) {
			limit, sends := limits[call]
			if !sends {
				continue
			}
			w, e := s.reach(t)
			before, data := e.Conn, strings.Repeat("x", limit)
			if _, err := w.invoke(e, parseCommand(call+" _ data=x"+data)); !errors.Is(err, syscall.EINVAL) || e.Conn != before {
				t.Errorf("%s with %d bytes gives %v, or changes the id", call, limit+1, err)
			}
			effects, err := w.invoke(e, parseCommand(call+" _ data="+data))
			if err != nil || string(sent(t, effects).Private()) != data {
				t.Errorf("%s with %d bytes gives %v and sends %s", call, limit, err, describeSends(effects))
			}
		}
	})
}

// sent returns the one message that effects send.
func sent(t *testing.T, effects []cm.Effect) mad.Message {
	t.Helper()
	return decode(one[cm.Send](t, effects).MAD)
}

func one[T cm.Effect](t *testing.T, effects []cm.Effect) T {
	t.Helper()
	found := only[T](effects)
	if len(found) != 1 {
		t.Fatalf("want one %T in %+v", *new(T), effects)
	}
	return found[0]
}

func TestAdditionalInformation(t *testing.T) {
	w := newWorld(t, ib.LinkInfiniBand)
	w.run("connect A; lap a0; req A; sidr-req A")
	for name, send := range map[string]func(info []byte) ([]cm.Effect, error){
		"APR": func(info []byte) ([]cm.Effect, error) { return w.id("b0").SendAPR(cm.APRParams{Info: info}, nil) },
		"REJ": func(info []byte) ([]cm.Effect, error) { return w.id("b1").SendREJ(w.now, cm.REJParams{ARI: info}, nil) },
		"SIDR_REP": func(info []byte) ([]cm.Effect, error) {
			return w.id("b2").SendSIDRREP(cm.SIDRREPParams{Info: info}, nil)
		},
	} {
		info := bytes.Repeat([]byte{0xee}, 73)
		if _, err := send(info); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%s with 73 bytes gives %v", name, err)
		}
		if m := one[cm.Send](t, must.Get(send(info[:72]))).MAD; !bytes.Contains(m[:], info[:72]) {
			t.Errorf("%s with 72 bytes is %x", name, m)
		}
	}
}

func TestBadRequestParameters(t *testing.T) {
	a, b := newNode("A", ib.LinkInfiniBand), newNode("B", ib.LinkInfiniBand)
	conn := must.Get(a.table.NewConn())
	for name, spoil := range map[string]func(*cm.REQParams){
		"QP type":   func(p *cm.REQParams) { p.QPType = ib.UD },
		"MTU":       func(p *cm.REQParams) { p.Path.MTU = 0 },
		"port":      func(p *cm.REQParams) { p.Path.Port = 3 },
		"GID":       func(p *cm.REQParams) { p.Path.LocalGID = b.gid(1) },
		"P_Key":     func(p *cm.REQParams) { p.Path.PKey = 0x8001 },
		"alternate": func(p *cm.REQParams) { p.Alternate = &cm.Path{} },
	} {
		p := a.reqTo(b, cm.QPParams{})
		spoil(&p)
		if _, err := conn.SendREQ(epoch, p, a, nil); !errors.Is(err, syscall.EINVAL) || conn.State() != cm.Idle {
			t.Errorf("a bad %s gives %v and %v", name, err, conn.State())
		}
	}
	for _, p := range []cm.SIDRREQParams{{Path: a.pathTo(b, 1)}, {Timeout: time.Second}} {
		if _, err := conn.SendSIDRREQ(epoch, p, a, nil); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%+v gives %v", p, err)
		}
	}
}

func TestWideValuesAreCappedNotWrapped(t *testing.T) {
	a, b := newNode("A", ib.LinkEthernet), newNode("B", ib.LinkEthernet)
	conn := must.Get(a.table.NewConn())
	p := a.reqTo(b, cm.QPParams{RetryCount: 8, RNRRetryCount: 8})
	p.MaxCMRetries, p.LocalResponseTimeout, p.RemoteResponseTimeout = 16, 32, 32
	req := sent(t, must.Get(conn.SendREQ(epoch, p, a, nil))).(*mad.REQ)
	got := fmt.Sprint(req.RetryCount, req.RNRRetryCount, req.MaxCMRetries, req.LocalResponseTimeout, req.RemoteResponseTimeout)
	if want := "7 7 15 31 31"; got != want {
		t.Errorf("retries and timeouts are %s, want %s", got, want)
	}
}

func TestEachSideWaitsOnTheOthersResponseTimeout(t *testing.T) {
	w := newWorld(t, ib.LinkEthernet)
	a := w.newID(w.node("A"))
	p := a.node.reqTo(w.node("B"), cm.QPParams{})
	p.RemoteResponseTimeout, p.LocalResponseTimeout, p.Path.PacketLifetime, p.MaxCMRetries = 16, 14, 10, 1
	w.step(a, func() ([]cm.Effect, error) { return a.SendREQ(w.now, p, a.node, nil) })
	w.run("lose REP n=9; lose REQ n=9; rep b0")
	for id, want := range map[string]time.Duration{"a0": (2*4 + 256) * time.Millisecond, "b0": 64 * time.Millisecond} {
		if deadline, _ := w.id(id).Deadline(); deadline.Sub(w.now) != want {
			t.Errorf("%s waits %v, want %v", id, deadline.Sub(w.now), want)
		}
	}
	if w.run("advance 1h"); len(w.history) != 4 {
		t.Errorf("want each message twice, got\n%s", &w.transcript)
	}
}

func TestTransactionIDs(t *testing.T) {
	w := newWorld(t, ib.LinkEthernet)
	tid := func(kind string) mad.TID {
		p := w.last(kind)
		return p.MAD.TID()
	}
	w.run("req A; mra b0; rep b0; rtu a0; dreq b0; drep a0")
	for _, kind := range []string{"MRA", "REP", "RTU"} {
		if tid(kind) != tid("REQ") {
			t.Errorf("%s has TID %v, but the REQ %v", kind, tid(kind), tid("REQ"))
		}
	}
	if tid("DREQ") == tid("REQ") || tid("DREP") != tid("DREQ") {
		t.Errorf("REQ, DREQ and DREP have TIDs %v, %v and %v", tid("REQ"), tid("DREQ"), tid("DREP"))
	}
	if w.run("destroy a0; replay DREQ"); tid("DREP") != tid("DREQ") {
		t.Errorf("a DREP without an id has TID %v, want %v", tid("DREP"), tid("DREQ"))
	}
}

func TestRTUDataStaysOutOfDREP(t *testing.T) {
	w := newWorld(t, ib.LinkEthernet)
	w.run("req A; rep b0; rtu a0 data=secret; hold DREQ n=2; dreq a0; dreq b0; release; drep b0; replay DREQ")
	if got := describeMessage(decode(w.last("DREP").MAD)); got != "DREP a0>b0" {
		t.Errorf("A answers with %s", got)
	}
}

func TestXRCTarget(t *testing.T) {
	w := newWorld(t, ib.LinkEthernet)
	w.run("lose REQ; req A; replay REQ at=43 hex=a6000000a0ffff30f1; rep b0 qpn=77; rtu a0")
	if rep := decode(w.last("REP").MAD).(*mad.REP); rep.LocalEECN != 77 || rep.LocalQPN != 0 || !rep.SRQ {
		t.Errorf("REP is %+v", rep)
	}
	b := w.id("b0")
	if _, _, err := b.QPAttr(ib.QPInit); !errors.Is(err, syscall.EINVAL) || b.QPType() != 0 {
		t.Errorf("QP type is %v, and QPAttr gives %v", b.QPType(), err)
	}
	if effects := b.Destroy(w.now, nil); len(effects) > 0 || b.State() != cm.Timewait {
		t.Errorf("Destroy sends %q and leaves %v", describeSends(effects), b.State())
	}
}

// The bytes were captured from rping between two Linux 6.1 Soft-RoCE hosts.
func TestHandshakeMatchesLinux(t *testing.T) {
	src, dst := netip.MustParseAddrPort("198.51.100.3:46821"), netip.MustParseAddrPort("198.51.100.2:7174")
	w := newWorld(t, ib.LinkEthernet)
	a, b := w.node("A"), w.node("B")
	a.GUID, a.Ports[0].GIDs[1] = 0x505400fffe123457, ib.GIDOf(src.Addr())
	b.GUID, b.Ports[0].GIDs[1] = 0x505400fffe123456, ib.GIDOf(dst.Addr())
	w.run("restart A seed=0xe82825c4; restart B seed=0xdd770dc4")

	qp := cm.QPParams{
		QPN: 17, StartingPSN: 0x9cd836, ResponderResources: 1, InitiatorDepth: 1,
		RetryCount: cm.DefaultQPRetries, RNRRetryCount: cm.DefaultQPRetries,
	}
	req := a.reqTo(b, qp)
	req.ServiceID, req.Path = cm.PortSpaceTCP.ServiceID(dst.Port()), cm.RoCEPath(1, src, dst, ib.MTU1024)
	req.PrivateData = must.Get(cm.AppendIPHeader(nil, src, dst))
	qp.StartingPSN = 0xb2569b
	w.handshake(req, cm.REPParams{QP: qp})
	w.run("dreq e82825c4; drep dd770dc4")

	for kind, want := range map[string]string{
		"REQ": "e82825c4000000000000000001061c06505400fffe12345700000000000000000000110100000001" +
			"000000a09cd836a7ffff37f0ffffffff00000000000000000000ffffc6336403" +
			"00000000000000000000ffffc6336402641c100000400098" + strings.Repeat("00", 44) +
			"0040b6e5000000000000000000000000c6336403000000000000000000000000c6336402",
		"REP":  "dd770dc4e82825c4000000000000110000000000b2569b00010178e0505400fffe123456",
		"RTU":  "e82825c4dd770dc4",
		"DREQ": "e82825c4dd770dc4000011",
		"DREP": "dd770dc4e82825c4",
	} {
		p := w.last(kind)
		if got := hex.EncodeToString(bytes.TrimRight(p.MAD.Payload(), "\x00")); got != want {
			t.Errorf("%s is\n%s, want\n%s", kind, got, want)
		}
	}
}

// handshake connects A to B.
func (w *world) handshake(req cm.REQParams, rep cm.REPParams) (active, passive *endpoint) {
	active = w.newID(w.node("A"))
	w.step(active, func() ([]cm.Effect, error) { return must.Get(active.SendREQ(w.now, req, active.node, nil)), nil })
	w.settle()
	passive = w.ids[len(w.ids)-1]
	w.step(passive, func() ([]cm.Effect, error) { return must.Get(passive.SendREP(w.now, rep, nil)), nil })
	w.settle()
	w.run("rtu " + active.String())
	return active, passive
}

func TestCounterNames(t *testing.T) {
	var counters cm.Counters
	counters.Add(cm.Count{Group: cm.RxDuplicates, Message: mad.AttrSIDRREQ, N: 2})
	all := maps.Collect(counters.All())
	if _, last := all["cm_tx_retries/apr"]; len(all) != 44 || !last || all["cm_rx_duplicates/sidr_req"] != 2 {
		t.Errorf("counters are %v", all)
	}
}

func TestConnChecksTheSendersGUIDItself(t *testing.T) {
	w := newWorld(t, ib.LinkEthernet)
	w.run("req A; mra b0")
	timeout := func(guid byte, id mad.CommID) *mad.REJ {
		return &mad.REJ{LocalID: id, Reason: mad.RejectTimeout, ARI: mad.InfoOf([]byte{7: guid})}
	}
	for _, msg := range []mad.Message{
		&mad.REQ{LocalGUID: 0xc, LocalID: 0xa0}, &mad.REQ{LocalGUID: 0xa, LocalID: 0xa1},
		timeout(0xc, 0xa0), timeout(0xa, 0xa1),
	} {
		if effects := w.id("b0").Receive(w.now, cm.Inbound{Message: msg}, nil); len(effects) > 0 {
			t.Errorf("%s from another peer has effects %v", describeMessage(msg), effects)
		}
	}
	// An id that has no peer yet must not match a REJ that names none.
	if effects := w.id("a0").Receive(w.now, cm.Inbound{Message: timeout(0, 0)}, nil); len(effects) > 0 {
		t.Errorf("an anonymous REJ has effects %v", effects)
	}
}
