package fault_test

import (
	"errors"
	"math"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/ib"
)

var valid = map[string]fault.Rule{
	"on=cm.rtu,nth=1,do=drop":             {On: "cm.rtu", Nth: 1, Do: fault.Drop},
	"ON = CM.RTU , Do=Drop, optional,":    {On: "cm.rtu", Do: fault.Drop, Optional: true},
	"on=cm.rep,do=reject,reason=8,name=A": {On: "cm.rep", Do: fault.Reject, Reason: 8, Name: "A"},
	"on=packet,device=vb0,port=1,qp=0x11,direction=RX,length=64..,count=010,probability=0.5,do=delay,delay=1.5ms": {
		On: "packet", Device: "vb0", Port: 1, QP: 17, Direction: fault.RX, Length: &fault.Range{Min: 64, Max: math.MaxUint64},
		Count: 10, Probability: 0.5, Do: fault.Delay, Delay: 1500 * time.Microsecond,
	},
	"on=packet.send_only,length=0,do=fail,status=12": {On: "packet.send_only", Length: &fault.Range{}, Do: fault.Fail, Status: ib.WCRetryExceeded},
	"on=packet.tid_write_data,do=corrupt,silent":     {On: "packet.tid_write_data", Do: fault.Corrupt, Silent: true},
	"on=verb.reg_mr,length=..9,do=fail,errno=enomem": {On: "verb.reg_mr", Length: &fault.Range{Max: 9}, Do: fault.Fail, Errno: syscall.ENOMEM},
	"on=verb.create_qp,do=fail,errno=200":            {On: "verb.create_qp", Do: fault.Fail, Errno: 200},
	"on=event.timewait_exit,do=drop":                 {On: "event.timewait_exit", Do: fault.Drop},
	"on=event.qp_fatal,qp=17,do=drop":                {On: "event.qp_fatal", QP: 17, Do: fault.Drop},
	"on=state.rep_sent,do=kill,panic=true":           {On: "state.rep_sent", Do: fault.Kill, Panic: true},
	"on=time,after=1s,every=2s,do=down,target=vb[01]/port/*,for=1m": {
		On: "time", After: time.Second, Every: 2 * time.Second, Do: fault.Down, Target: "vb[01]/port/*", For: time.Minute,
	},
}

func TestRulesAreRead(t *testing.T) {
	for text, want := range valid {
		if got, err := fault.Parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, %v", text, got, err)
		}
	}
}

// Each is the key at fault, and then parts of what is said of it.
var mistakes = map[string][]string{
	"":                                           {"on", "is missing", "cm.MESSAGE, packet"},
	"on=cm.rut,do=drop":                          {"on", `"cm.rut"`, "req, mra, rej, rep, rtu, dreq, drep, sidr_req, sidr_rep, lap, apr"},
	"on=packet.send,do=drop":                     {"on", "send_only", "read_request", "fetch_add"},
	"on=verb,do=fail":                            {"on", "alloc_pd", "create_qp", "query_qp", "reg_mr", "resolve_route"},
	"on=verb.poll_cq,do=fail":                    {"on", "on=completion"},
	"on=event.gone,do=drop":                      {"on", "cq_err", "gid_change", "device_removal"},
	"on=state.listen,do=kill":                    {"on", "idle, req_sent"},
	"on=time.now,do=kill":                        {"on", "or time"},
	"on=cm.rtu":                                  {"do", "is missing", "drop, delay"},
	"on=cm.rtu,do=dorp":                          {"do", `"dorp"`, "drop, delay, duplicate, reorder, corrupt, kill"},
	"on=cm.rtu,do=reject":                        {"do", "makes no sense on cm.rtu"},
	"on=cm.req,do=rnr":                           {"do", "reject"},
	"on=packet.ack,do=rnr":                       {"do", "makes no sense"},
	"on=packet,do=reject":                        {"do", "rnr, fail"},
	"on=verb.reg_mr,do=drop":                     {"do", "delay, fail"},
	"on=event.established,do=duplicate":          {"do", "drop, delay"},
	"on=event.device_fatal,do=delay":             {"do", "drop, kill"},
	"on=time,after=1s,do=drop":                   {"do", "kill, down"},
	"on=cm,do=drop,nht=1":                        {`"nht"`, "unknown key", `"nth"`},
	"on=cm,do=drop,colourful=1":                  {`"colourful"`, "unknown key", "nth, count"},
	"on=cm,do=drop,nth":                          {"nth", "has no value"},
	"on=cm,do=drop,nth=0":                        {"nth", "from 1"},
	"on=cm,do=drop,nth=1,nth=2":                  {"nth", "twice"},
	"on=cm,do=drop,port=256":                     {"port", "1 to 255"},
	"on=cm,do=drop,probability=5":                {"probability", "up to 1"},
	"on=cm,do=drop,probability=NaN":              {"probability"},
	"on=cm,do=drop,direction=in":                 {"direction", "tx or rx"},
	"on=cm,do=drop,length=5":                     {"length", "makes no sense"},
	"on=cm,do=drop,direction=rx,qp=17":           {"qp", "makes no sense"},
	"on=cm,do=drop,delay=1s":                     {"delay", "makes no sense"},
	"on=cm,do=drop,device=vb*":                   {"device", "one device"},
	"on=cm,do=delay":                             {"delay", "is missing"},
	"on=cm,do=delay,delay=50":                    {"delay", "unit"},
	"on=cm,do=kill":                              {"target", "is missing"},
	"on=cm,do=kill,target=vb[":                   {"target", "not a path"},
	"on=time,after=1s,do=kill,target=vb0,for=1s": {"for", "makes no sense"},
	"on=cm,do=stop,target=program/a":             {"for", "is missing"},
	"on=cm,do=stop,target=vb0,for=1s":            {"target", "only a program"},
	"on=cm,do=raise":                             {"event", "is missing", "addr_change", "srq_err"},
	"on=cm,do=raise,event=surprise":              {"event", "not valid", "qp_fatal"},
	"on=cm,do=drop,peer=example":                 {"peer", "IP address"},
	"on=cm,do=drop,service=65536":                {"service", "1 to 65535"},
	"on=cm,do=drop,program=[":                    {"program", "as ps shows it"},
	"on=verb.reg_mr,do=fail,errno=1,peer=::1":    {"peer", "makes no sense"},
	"on=verb,do=fail,errno=1":                    {"on", "reg_mr"},
	"on=completion.flush,do=fail,status=1":       {"do", "makes no sense"},
	"on=completion,do=fail,errno=EIO":            {"errno", "makes no sense"},
	"on=cm.req,do=reject,reason=4":               {"reason", "do=drop"},
	"on=packet,do=drop,length=9..1":              {"length", "empty"},
	"on=packet,do=drop,length=..":                {"length", "64..4096"},
	"on=packet,do=fail":                          {"status", "rem_access_err"},
	"on=packet,do=fail,status=success":           {"status", "retry_exc_err"},
	"on=packet,do=fail,errno=EIO":                {"errno", "makes no sense"},
	"on=verb.reg_mr,do=fail":                     {"errno", "is missing"},
	"on=verb.reg_mr,do=fail,errno=ENOPE":         {"errno", "ENOMEM"},
	"on=verb.reg_mr,do=fail,errno=1,qp=17":       {"qp", "makes no sense"},
	"on=time,do=kill,target=vb0":                 {"after", "is missing"},
	"on=time,after=1s,nth=2,do=kill":             {"nth", "makes no sense"},
	"on=time,every=1ns,do=kill,target=vb0":       {"every", "too often"},
	"on=cm,do=drop,name=a\nb":                    {"name", `"a\nb"`},
}

func TestAMistakeSaysWhatWouldBeValid(t *testing.T) {
	for text, want := range mistakes {
		_, err := fault.Parse(text)
		mistake, ok := errors.AsType[*fault.Error](err)
		if !ok || mistake.Key != want[0] || !errors.Is(err, syscall.EINVAL) {
			t.Errorf("%q: got %v, want a mistake in %s", text, err, want[0])
			continue
		}
		for _, part := range want[1:] {
			if !strings.Contains(err.Error(), part) {
				t.Errorf("%q: no %q in %v", text, part, err)
			}
		}
	}
}

func TestARuleBuiltInGoIsCheckedAlike(t *testing.T) {
	for _, r := range []fault.Rule{
		{On: "cm", Do: fault.Drop, Probability: -1},
		{On: "cm", Do: fault.Delay, Delay: -time.Second},
		{On: "cm", Do: fault.Kill, Target: "vb0,nth=2"},
		{On: "packet", Do: fault.Fail, Status: 99},
		{On: "CM", Do: fault.Drop},
	} {
		if r.Check() == nil {
			t.Errorf("%v was accepted", r)
		}
	}
}

// Drivers are given a rule's text, so it must say all that the rule does.
func FuzzRoundTrip(f *testing.F) {
	for text := range valid {
		f.Add(text)
	}
	for text := range mistakes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := fault.Parse(text)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\n\r") {
				t.Errorf("the error takes several lines: %q", err)
			}
			return
		}
		if again, err := fault.Parse(rule.String()); err != nil || !reflect.DeepEqual(again, rule) {
			t.Errorf("%q became %q, and then %#v, %v", text, rule, again, err)
		}
	})
}
