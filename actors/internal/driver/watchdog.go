package driver

import (
	"cmp"
	"fmt"
	"time"

	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// The watchdog counts its own ticks and not the time, so a stack that was
// itself suspended does not blame its driver.
const (
	defaultPatience = 4 * time.Second
	ticksOfPatience = 4
)

type watchdog struct {
	timer node.Timer
	// asking is set while a ping is out, and silent counts the ticks since the
	// process last answered anything.
	asking bool
	silent int
}

type watchdogTick struct{ process *host.Process }

func (d *driver) patience() time.Duration { return cmp.Or(d.Recovery.Watchdog, defaultPatience) }

// watch plans the next tick. Waking two Go processes is not free, so a driver
// that answers is left alone for as long as it would be waited for.
func (d *driver) watch() {
	wait := d.patience()
	if d.watchdog.asking {
		wait /= ticksOfPatience
	}
	if wait > 0 {
		d.watchdog.timer.Set(d.self, wait, &watchdogTick{d.process})
	}
}

func (d *driver) tick(m *watchdogTick) {
	w := &d.watchdog
	switch {
	case m.process != d.process || d.patience() < 0:
		return
	case !w.asking:
		w.asking, w.silent = true, 0
		d.ping(func() { w.asking = false; d.watch() })
	case w.silent+1 < ticksOfPatience:
		w.silent++
	default:
		d.killCause = fmt.Errorf("driver %q hung, and gave no answer for %v", d.Program.Name, d.patience())
		d.process.Quit()
		return
	}
	d.watch()
}

// ping calls then once the process has dealt with all that was sent before.
func (d *driver) ping(then func()) {
	process := d.process
	process.Submit(host.Execute{Command: plugins.Ping{}}, node.Then(d.self, func(host.Reply) {
		if d.process == process {
			then()
		}
	}).Send)
}
