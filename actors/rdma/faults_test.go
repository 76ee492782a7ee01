package rdma_test

import (
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/actors/stack"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

// newQuickRig has timers of a twentieth, so a lost packet costs 0.1 s.
func newQuickRig(t *testing.T, change ...func(*conf.Config)) *rig {
	config := conf.Default()
	config.TimeScale = 0.05
	for _, f := range change {
		f(config)
	}
	return newRigWith(t, stack.Options{Config: config, Logger: zap.NewNop()})
}

func (r *rig) fault(text string) string {
	return must.Get(r.AddFault(r.ctx, must.Get(fault.Parse(text))))
}

func (r *rig) inject(action fault.Action, target string) {
	must.Get(r.Inject(r.ctx, fault.Rule{Do: action, Target: target}))
}

func (r *rig) rule(name string) abi.RuleReport {
	rules := must.Get(r.Report(r.ctx)).Rules
	return rules[slices.IndexFunc(rules, func(rule abi.RuleReport) bool { return rule.Name == name })]
}

func (r *rig) wantEvents(d *rdma.Device, want ...ib.AsyncEvent) {
	r.t.Helper()
	for _, event := range want {
		if got := must.Get(d.NextEvent(r.ctx)); got.Type != event {
			r.t.Errorf("got %+v, want %v", got, event)
		}
	}
}

// A SEND of ten packets from vb0 to vb1 arrives whole, whatever befalls one.
func TestTheTransportRecoversFromPacketRules(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	client, server := r.connect()
	const size = 10 * 4096
	from, to := shared(client.Device(), size), private(server.Device(), size)
	for rule, evidence := range map[string]string{
		"on=packet.send_middle,nth=3,do=drop":                   "vb1 tx_sequence_naks",
		"on=packet.send_last,nth=1,direction=rx,do=drop":        "vb0 ack_timeouts",
		"on=packet.ack,nth=1,do=drop":                           "vb1 duplicate_requests",
		"on=packet.send_first,nth=1,do=duplicate":               "vb1 duplicate_requests",
		"on=packet.send_first,nth=1,direction=rx,do=duplicate":  "vb1 duplicate_requests",
		"on=packet.send_middle,nth=2,do=reorder":                "vb1 drops/out_of_sequence",
		"on=packet.send_middle,nth=2,do=delay,delay=5ms":        "vb1 drops/out_of_sequence",
		"on=packet,length=4096,nth=4,do=corrupt":                "vb1 drops/icrc",
		"on=packet.send_first,count=2,do=rnr":                   "vb0 rx_rnr_naks",
		"on=packet.send_middle,nth=5,do=rnr":                    "vb0 rx_rnr_naks",
		"on=packet.send_middle,nth=5,direction=rx,do=rnr":       "vb1 tx_rnr_naks",
		"on=packet.send_middle,nth=5,do=kill,target=vb1/port/1": "vb1 rx_packets",
		"on=packet.send_middle,nth=5,do=kill,target=driver/*":   "vb1 rx_packets",
	} {
		device, counter, _ := strings.Cut(evidence, " ")
		before, name := r.counter(device+"/port/1", counter), r.fault(rule)
		fill(from.Bytes(), uint64(len(rule))+before)
		clear(to.Bytes())
		must.Do(server.QP().PostRecv(0, to.Span(0, size)))
		_, sendErr := r.run(client.QP(), rdma.Work{Op: ib.WRSend, Local: span(from, 0, size)})
		wantError(t, rule, errors.Join(sendErr, must.ErrorOf(server.QP().RecvCQ().Next(r.ctx))), nil)
		wantBytes(t, rule, to.Bytes(), from.Bytes())
		if report := must.Get(r.Report(r.ctx)).Rules; report[len(report)-1].Unfired() != nil || r.counter(device+"/port/1", counter) == before {
			t.Errorf("%s: no %s, and the rule is %+v", rule, evidence, report[len(report)-1])
		}
		must.Do(r.RemoveFault(r.ctx, name))
	}
}

func TestARuleFailsOnlyTheRequestThatItNames(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	for _, c := range []struct {
		kind rdma.QPConfig
		keys string
		want ib.WCStatus
	}{
		{rc, "do=fail,status=loc_prot_err", ib.WCLocalProtectionError},
		{uc, "do=fail,status=IBV_WC_LOC_LEN_ERR", ib.WCLocalLengthError},
		{rc, "do=fail,status=rem_access_err,direction=rx", ib.WCRemoteAccessError},
		{rc, "do=fail,status=rem_inv_req_err,direction=rx", ib.WCRemoteInvalidRequest},
		{rc, "do=fail,status=rem_op_err,direction=rx", ib.WCRemoteOperationError},
		{rc, "do=rnr", ib.WCRNRRetryExceeded},
		{rc, "do=rnr,direction=rx", ib.WCRNRRetryExceeded},
		{rc, "do=drop", ib.WCRetryExceeded},
	} {
		h := r.handMade(c.kind, c.kind, 1)
		from, to := shared(h.deviceA, 8), shared(h.deviceB, 8)
		// With the first two unanswered, the third is not the oldest when it is hit.
		rules := []string{r.fault("on=packet.write_only,length=3," + c.keys), r.fault("on=packet.ack,nth=1,do=delay,delay=1ms")}
		for size := 1; size <= 4; size++ {
			must.Do(h.a.Post(rdma.Work{ID: uint64(size), Op: ib.WRWrite, Local: span(from, 0, size), Remote: to.Remote(0)}))
		}
		for i, want := range []ib.WCStatus{ib.WCSuccess, ib.WCSuccess, c.want, ib.WCFlushed} {
			if got, _ := h.a.SendCQ().Next(r.ctx); got.ID != uint64(i+1) || got.Status != want {
				t.Errorf("%s: request %d ended as %+v, want %v", c.keys, i+1, got, want)
			}
		}
		if errs := must.Get(r.Report(r.ctx)).Errors; !slices.ContainsFunc(errs, func(e abi.WorkError) bool {
			return e.Device == "vb0" && e.QP == h.a.Number() && e.WorkID == 3 && e.Status == c.want.String() && e.Cause != ""
		}) {
			t.Errorf("%s: the report has %+v", c.keys, errs)
		}
		must.Do(errors.Join(r.RemoveFault(r.ctx, rules[0]), r.RemoveFault(r.ctx, rules[1])))
	}
}

func TestSilentCorruptionReachesTheProgramAndSparesItsSource(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	client, server := r.connect()
	from, to := shared(client.Device(), 20_000), shared(server.Device(), 20_000)
	r.fault("on=packet.write_middle,count=2,do=corrupt,silent")
	must.Get(r.run(client.QP(), rdma.Work{Op: ib.WRWrite, Local: span(from, 0, 20_000), Remote: to.Remote(0)}))
	flipped := 0
	for _, b := range to.Bytes() {
		flipped += bits.OnesCount8(b)
	}
	if wantBytes(t, "the source", from.Bytes(), make([]byte, 20_000)); flipped != 2 {
		t.Errorf("%d bits were flipped", flipped)
	}
}

// Datagrams are never sent again, so what arrives shows each choice.
func TestASeedRepeatsItsChoices(t *testing.T) {
	t.Parallel()
	arrivals := func(seed uint64, killHalfway bool) (arrived []byte) {
		r := newQuickRig(t, func(c *conf.Config) { c.Seed = &seed })
		h := r.handMade(ud, ud, 0)
		inbox, to := shared(h.deviceB, 64), rdma.Destination{Address: must.Get(h.deviceA.NewAddress(addressOf(h.deviceB))), QP: h.b.Number(), QKey: qkey}
		name := r.fault("on=packet,probability=0.5,do=drop")
		for n := range byte(64) {
			if killHalfway && n == 32 {
				r.inject(fault.Kill, "driver/roce")
			}
			must.Do(h.b.PostRecv(0, inbox.Span(0, 64)))
			must.Get(r.run(h.a, rdma.Work{Op: ib.WRSendImm, Immediate: ib.Immediate{n}, To: to}))
		}
		completions := make([]rdma.Completion, 64)
		for _, c := range completions[:must.Get(h.b.RecvCQ().Poll(completions))] {
			arrived = append(arrived, c.Immediate[0])
		}
		if rule := r.rule(name); rule.Matched != 64 || int(rule.Fired) != 64-len(arrived) {
			t.Errorf("%d arrived, and the rule is %+v", len(arrived), rule)
		}
		return arrived
	}
	if first, again, other := arrivals(1, false), arrivals(1, true), arrivals(2, false); !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("seed 1 let %v through, then %v, and seed 2 %v", first, again, other)
	}
}

func TestAnAimedRuleActsExactlyAtItsPacket(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	client, server := r.connect()
	from, to := shared(client.Device(), 100*4096), shared(server.Device(), 100*4096)
	fill(from.Bytes(), 1)
	r.fault("on=packet,device=vb0,nth=41,do=down,target=vb1/port/1")
	_, err := r.run(client.QP(), rdma.Work{Op: ib.WRWrite, Local: span(from, 0, 100*4096), Remote: to.Remote(0)})
	wantError(t, "the WRITE", err, ib.WCRetryExceeded)
	wantBytes(t, "the target", to.Bytes(), append(slices.Clone(from.Bytes()[:40*4096]), make([]byte, 60*4096)...))
}

func TestAnOverrunQueueTakesNoMore(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	h := r.handMade(rc, rc, 0)
	r.fault("on=packet.send_only,direction=rx,nth=2,do=overrun")
	must.Do(errors.Join(h.b.PostRecv(1), h.b.PostRecv(2)))
	must.Get(r.run(h.a, rdma.Work{Op: ib.WRSend}))
	wantError(t, "the second SEND", must.ErrorOf(r.run(h.a, rdma.Work{Op: ib.WRSend})), ib.WCRetryExceeded)
	r.wantEvents(h.deviceB, ib.EventCQError, ib.EventQPFatal)
	if got := make([]rdma.Completion, 2); must.Get(h.b.RecvCQ().Poll(got)) != 1 {
		t.Errorf("the queue holds %+v", got)
	}
}

func TestRulesOnVerbsCountAcrossClients(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	devices := []*rdma.Device{r.device("vb0"), r.join().device("vb1")}
	r.fault("on=verb.reg_mr,length=1000..,nth=3,count=2,do=fail,errno=ENOSPC")
	var got []error
	for i := range 6 {
		must.Get(devices[i%2].Alloc(999, 0))
		got = append(got, must.ErrorOf(devices[i%2].Alloc(1000, 0)))
	}
	for i, want := range []error{nil, nil, syscall.ENOSPC, syscall.ENOSPC, nil, nil} {
		wantError(t, fmt.Sprint("registration ", i+1), got[i], want)
	}

	spared, doomed := must.Get(devices[0].NewQP(rc)), must.Get(devices[0].NewQP(rc))
	r.fault(fmt.Sprint("on=verb.query_qp,do=fail,errno=EPERM,device=vb0,qp=", doomed.Number()))
	wantError(t, "another queue pair", must.ErrorOf(spared.Query()), nil)
	wantError(t, "the one named", must.ErrorOf(doomed.Query()), syscall.EPERM)
}

func TestRulesOnAsynchronousEvents(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	d := r.device("vb0")
	r.fault("on=event.port_err,nth=1,do=drop")
	r.fault("on=event.port_active,nth=1,do=delay,delay=20ms")
	r.fault("on=event.device_fatal,do=drop")
	r.inject(fault.Kill, "vb0/port/1")
	r.inject(fault.Kill, "vb0/port/1")
	r.wantEvents(d, ib.EventPortActive, ib.EventPortError, ib.EventPortActive)
	r.inject(fault.Kill, "vb0")
	wantError(t, "the next event", must.ErrorOf(d.NextEvent(r.ctx)), rdma.ErrLost)
}

func TestTimeRules(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	d := r.device("vb0")
	name := r.fault("on=time,every=5ms,nth=2,count=3,do=kill,target=vb0/port/*")
	for range 3 {
		r.wantEvents(d, ib.EventPortError, ib.EventPortActive)
	}
	missing := r.fault("on=time,after=1ms,do=kill,target=vb0/cm/*")
	r.fault("on=time,after=30ms,do=down,for=1ms,target=vb0/port/1")
	r.wantEvents(d, ib.EventPortError, ib.EventPortActive)
	if rule := r.rule(name); rule.Matched != 4 || rule.Fired != 3 {
		t.Errorf("the repeating rule is %+v", rule)
	}
	r.eventually("a rule with no target is said to have had no effect", func() bool {
		rule := r.rule(missing)
		return rule.Fired == 1 && rule.Unfired() != nil
	})
}

func TestALinkGoesDownAndComesBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	client, server := r.connect()
	r.inject(fault.Down, "vb1/port/1")
	r.inject(fault.Down, "vb1/port/*")
	r.inject(fault.Kill, "driver/roce")
	r.inject(fault.Kill, "vb1/port/1")
	must.Do(client.QP().Post(rdma.Work{Op: ib.WRWrite}))
	r.eventually("the WRITE is lost", func() bool { return r.counter("vb1/port/1", "drops/link_down") > 0 })
	wantError(t, "resolving from it", must.ErrorOf(r.Resolve(r.ctx, addr1, netip.AddrPortFrom(addr0, 1))), rdma.ErrUnreachable)
	r.inject(fault.Up, "vb1/port/1")
	r.wantEvents(server.Device(), ib.EventPortError, ib.EventPortActive)
	wantError(t, "the WRITE", must.ErrorOf(client.QP().SendCQ().Next(r.ctx)), nil)
}

func TestAGIDReturnsAtAnotherIndex(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	old, _ := r.connect()
	r.inject(fault.MoveGID, "vb0/port/1")
	r.wantEvents(old.Device(), ib.EventGIDChange, ib.EventGIDChange)
	if gids := old.Device().Attr().Port(1).GIDs; !gids[1].IsZero() || gids[2].Addr() != addr0 {
		t.Errorf("after the events the table is %v", gids)
	}
	wantError(t, "a WRITE from the old index", must.ErrorOf(r.run(old.QP(), rdma.Work{Op: ib.WRWrite})), ib.WCLocalQPError)

	for _, index := range []uint8{2, 1} {
		r.inject(fault.Kill, "driver/roce")
		client, _ := r.connect()
		must.Get(r.run(client.QP(), rdma.Work{Op: ib.WRWrite}))
		if got := must.Get(client.QP().Query()).Address.SGIDIndex; got != index || r.join().device("vb0").Attr().Port(1).GIDs[index].Addr() != addr0 {
			t.Errorf("a new connection has GID index %d, want %d", got, index)
		}
		r.inject(fault.MoveGID, "vb0/port/1")
	}
}

func TestUnplugTellsPeersUnlessSilent(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	for _, silent := range []bool{false, true} {
		client, server := r.connect()
		must.Do(server.QP().PostRecv(0))
		must.Get(r.Inject(r.ctx, fault.Rule{Do: fault.Unplug, Target: "vb1", Silent: silent}))
		r.wantEvents(server.Device(), ib.EventDeviceFatal)
		wantError(t, "the receive", must.ErrorOf(server.QP().RecvCQ().Next(r.ctx)), ib.WCFlushed)
		<-server.Done()
		wantError(t, "the connection", server.Err(), rdma.ErrLost)
		if silent {
			wantError(t, "the peer's WRITE", must.ErrorOf(r.run(client.QP(), rdma.Work{Op: ib.WRWrite})), ib.WCRetryExceeded)
			wantError(t, "the peer", client.Err(), nil)
		} else {
			<-client.Done()
			wantError(t, "the peer", client.Err(), rdma.ErrDisconnected)
		}
		must.Do(client.Close())
		if devices := r.actors(abi.KindDevice); devices[1].State != "UNPLUGGED" || len(must.Get(r.Devices(r.ctx))) != 1 {
			t.Errorf("the devices are %+v", devices)
		}
		wantError(t, "killing it", must.ErrorOf(r.Kill(r.ctx, "vb1")), syscall.ENOENT)
		r.inject(fault.Replug, "vb*")
	}
}

func TestRulesReachPostingInGo(t *testing.T) {
	t.Parallel()
	r := newQuickRig(t)
	client, server := r.connect()
	from, to := shared(client.Device(), 8), shared(server.Device(), 8)
	r.fault("on=verb.post_send,nth=1,do=fail,errno=ENOMEM")
	r.fault("on=verb.post_recv,nth=1,do=fail,errno=EIO")
	wantError(t, "receive", server.QP().PostRecv(1, to.Span(0, 8)), syscall.EIO)
	must.Do(server.QP().PostRecv(2, to.Span(0, 8)))
	wantError(t, "send", client.QP().Post(rdma.Work{Op: ib.WRSend, Local: span(from, 0, 1)}), syscall.ENOMEM)
	must.Get(r.run(client.QP(), rdma.Work{Op: ib.WRSend, Local: span(from, 0, 2)}))
	if got := must.Get(server.QP().RecvCQ().Next(r.ctx)); got.ID != 2 || got.Bytes != 2 {
		t.Errorf("got %+v, want the second of each", got)
	}
}
