package client_test

import (
	"errors"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/cm"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/mad"
)

// These are the scenarios of package cm, under the same numbers, as RDMA-CM
// shows them to a program. -110 is ETIMEDOUT.

func Test02NothingAnswers(t *testing.T) {
	scenario(t, func(w *world, a, _ *program) {
		w.lose(mad.AttrREQ)
		a.connect(cm.PortSpaceTCP)
		w.until(98303)
		a.expect("")
		w.until(98304)
		a.expect("UNREACHABLE -110")
	})
}

func Test03NoListener(t *testing.T) {
	scenario(t, func(_ *world, a, _ *program) {
		a.connect(cm.PortSpaceTCP)
		a.expect("REJECTED 8")
	})
}

func Test05ASlowProgramIsWaitedFor(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		p.listen(0)
		a.connect(cm.PortSpaceTCP)
		w.until(200000) // Without the MRA, the active side gives up at 98304.
		p.expect("CONNECT_REQUEST")
		p.accept()
		a.expect("CONNECT_RESPONSE")
	})
}

func Test09DataStandsInForTheRTU(t *testing.T) {
	scenario(t, func(w *world, _, p *program) {
		w.lose(mad.AttrRTU)
		w.handshake()
		notify := &abi.Notify{ID: p.id, Event: ib.EventCommEstablished}
		p.do(notify)
		w.until(100000)
		p.expect("ESTABLISHED")
		if err := p.try(notify, nil); !errors.Is(err, syscall.EISCONN) {
			w.t.Errorf("a second time: %v", err)
		}
	})
}

func Test10EveryRTUIsLost(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		w.lose(mad.AttrRTU)
		w.handshake()
		w.until(65535)
		p.expect("")
		w.until(65536)
		p.expect("UNREACHABLE -110")
		a.expect("")
	})
}

func Test11DisconnectedWithoutEstablished(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		w.lose(mad.AttrRTU)
		w.handshake()
		a.do(&abi.Disconnect{ID: a.id})
		p.expect("DISCONNECTED")
	})
}

func Test16RejectedWhenEstablished(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		w.lose(mad.AttrRTU)
		w.handshake()
		p.do(&abi.DestroyID{ID: p.id})
		w.until(10000)
		a.expect("REJECTED 28")
	})
}

func Test22CrossedDREQs(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		w.handshake()
		p.expect("ESTABLISHED")
		w.lose(mad.AttrDREQ)
		a.do(&abi.Disconnect{ID: a.id})
		p.do(&abi.Disconnect{ID: p.id})
		w.lose()
		w.until(4096) // The passive side repeats its DREQ first.
		a.expect("DISCONNECTED")
		a.do(&abi.Disconnect{ID: a.id})
		p.expect("DISCONNECTED")
		w.until(200000)
		a.expect("TIMEWAIT_EXIT")
		p.expect("TIMEWAIT_EXIT")
	})
}

func Test25DisconnectedIsIgnored(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		w.handshake()
		a.do(&abi.Disconnect{ID: a.id})
		w.until(98303)
		a.expect("")
		w.until(98304 + 2047)
		a.expect("DISCONNECTED -110")
		w.until(98304 + 2048)
		a.expect("TIMEWAIT_EXIT")
		p.expect("ESTABLISHED DISCONNECTED")
	})
}

func Test27TheBacklogIsFull(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		p.listen(1)
		for range 3 {
			a.connect(cm.PortSpaceTCP)
		}
		// Each time that the others repeat their REQs there is room for one.
		for round := range 3 {
			w.until(6144 * round)
			p.expect("CONNECT_REQUEST")
		}
		w.until(6144 * 3)
		p.expect("")
		a.expect("")
	})
}

func Test28RequestsThatTheListenerRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*mad.REQ)
		want   string
	}{
		"header version 1":    {func(r *mad.REQ) { r.PrivateData[0] = 1 }, "REJECTED 28"},
		"IP version 5":        {func(r *mad.REQ) { r.PrivateData[1] = 0x50 }, "REJECTED 28"},
		"another destination": {func(r *mad.REQ) { r.PrivateData[35]++ }, "REJECTED 28"},
		"UC":                  {func(r *mad.REQ) { r.Transport = mad.TransportUC }, "REJECTED 28"},
		"an alternate path":   {func(r *mad.REQ) { r.Alternate.LocalLID = 1 }, "REJECTED 18"},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(w *world, a, p *program) {
				w.tamper(func(m mad.Message) mad.Message {
					if req, ok := m.(*mad.REQ); ok {
						c.change(req)
					}
					return m
				})
				p.listen(0)
				a.connect(cm.PortSpaceTCP)
				a.expect(c.want)
				p.expect("")
			})
		})
	}
}

func Test30NoDatagramListener(t *testing.T) {
	scenario(t, func(w *world, a, _ *program) {
		a.connect(cm.PortSpaceUDP)
		a.expect("UNREACHABLE 1")
		w.lose(mad.AttrSIDRREQ)
		a.connect(cm.PortSpaceUDP)
		w.until(65535)
		a.expect("")
		w.until(65536)
		a.expect("UNREACHABLE -110")
	})
}

func Test32TheDeviceIsRemoved(t *testing.T) {
	scenario(t, func(w *world, a, _ *program) {
		w.handshake()
		established := a.id
		w.lose(mad.AttrREQ)
		a.connect(cm.PortSpaceTCP)

		removed := w.devices[activeAddr.Addr()]
		removed.Actor.Stop()
		<-removed.Actor.Stopped()
		a.actor.Send(&msg.DeviceLost{Device: removed})
		synctest.Wait()
		w.until(200000)
		a.expect("DEVICE_REMOVAL DEVICE_REMOVAL")
		a.do(&abi.DestroyID{ID: established})
		a.do(&abi.DestroyID{ID: a.id})
	})
}

func TestARequestWaitsBrieflyForAListenerThatHasJustGone(t *testing.T) {
	scenario(t, func(w *world, a, p *program) {
		p.listen(0)
		p.do(&abi.DestroyID{ID: p.id})
		a.connect(cm.PortSpaceTCP)
		w.until(249)
		p.listen(0)
		listener := p.id
		p.expect("CONNECT_REQUEST")
		p.accept()
		a.expect("CONNECT_RESPONSE")

		w.until(1000)
		p.do(&abi.DestroyID{ID: listener})
		a.connect(cm.PortSpaceTCP)
		w.until(1249)
		a.expect("")
		w.until(1250)
		a.expect("REJECTED 8")

		w.until(6001)
		a.connect(cm.PortSpaceTCP)
		a.expect("REJECTED 8")
	})
}
