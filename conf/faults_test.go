package conf_test

import (
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/fault"
)

func TestAFileHasTheKeysOfAFlag(t *testing.T) {
	c := parse(t, `
seed = 0
time_scale = 2
[driver.roce]
on_crash = "Fatal"
watchdog = "off"
[[fault]]
on = "packet"
length = "1..4"
qp = 0x11
probability = 0.000001
optional = true
do = "delay"
delay = "5ms"`)
	want, err := fault.Parse("on=packet,length=1..4,qp=17,probability=0.000001,optional,do=delay,delay=5ms")
	assertEqual(t, err, nil)
	assertEqual(t, c.Faults, []fault.Rule{want})
	assertEqual(t, c.Seed, new(uint64(0)))
	assertEqual(t, c.TimeScale, 2.0)
	assertEqual(t, c.Drivers, map[string]conf.Driver{"roce": {OnCrash: conf.CrashFatal, Watchdog: conf.WatchdogOff}})
	assertEqual(t, parse(t, "driver.roce.watchdog = '30s'").Drivers["roce"].Watchdog, 30*time.Second)
}

func TestEachMistakeInAFaultGivesOneMessage(t *testing.T) {
	const rule = "[[fault]]\non = 'cm.rtu'\ndo = 'drop'\n"
	for text, want := range map[string]string{
		rule + "nht = 1":                                 `fault 1: nht: unknown key; did you mean "nth"?`,
		rule + rule + "nth = 0":                          `fault 2: nth: "0" is not valid`,
		rule + "nth = [1, 2]":                            `fault 1: nth: is a list but must be one value`,
		rule + "target = 'vb0'":                          `fault 1: target: makes no sense with on=cm.rtu and do=drop`,
		rule + "name = 'a'\n" + rule + "name = 'a'":      `fault 2: name: "a" is also the name of fault 1`,
		"[[fault]]\non = 'cm'\ndo = 'delay'\ndelay = 50": `fault 1: delay: "50" is not valid; write a time with its unit`,
		"[fault]\non = 'cm'":                             `in double brackets`,
		strings.Repeat(rule, 257):                        `fault: there are 257 rules`,
		"seed = -1":                                      `seed: is negative`,
		"time_scale = 0":                                 `time_scale: is zero`,
		"time_scale = nan":                               `time_scale: NaN is out of range`,
		"driver.roce.on_crash = 'panic'":                 `on_crash: "panic" is not a policy; use "resume" or "fatal"`,
		"driver.roce.watchdog = '4'":                     `watchdog: "4" is not a time`,
	} {
		if _, err := conf.Parse("f.toml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.80q: got %v, want only %s", text, err, want)
		}
	}
}
