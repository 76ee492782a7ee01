package conformance_test

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/drivers/roce"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/conformance"
	"github.com/verbena-rdma/verbena/plugins/fdpass"
)

// broken is the roce driver behind functions that a flaw replaces.
type broken struct {
	describe func(plugins.DeviceSpec) (ib.DeviceAttr, error)
	start    func(plugins.Env) error
	add      func(plugins.DeviceSpec) error
	remove   func(plugins.DeviceID) error
	send     func(plugins.Datagram)
	close    func() error
	execute  func(plugins.Command) (plugins.Result, error)
	counters func() []plugins.PortCounters
}

func (b broken) Describe(s plugins.DeviceSpec) (ib.DeviceAttr, error) { return b.describe(s) }
func (b broken) Start(env plugins.Env) error                          { return b.start(env) }
func (b broken) AddDevice(s plugins.DeviceSpec) error                 { return b.add(s) }
func (b broken) RemoveDevice(id plugins.DeviceID) error               { return b.remove(id) }
func (b broken) SendMAD(d plugins.Datagram)                           { b.send(d) }
func (b broken) Close() error                                         { return b.close() }
func (b broken) Execute(c plugins.Command) (plugins.Result, error)    { return b.execute(c) }
func (b broken) Counters() []plugins.PortCounters                     { return b.counters() }

// flaw breaks b. sound is the driver as it was.
type flaw func(b *broken, sound broken)

func describing(change func(*ib.DeviceAttr)) flaw {
	return func(b *broken, sound broken) {
		b.describe = func(s plugins.DeviceSpec) (ib.DeviceAttr, error) {
			attr, err := sound.describe(s)
			change(&attr)
			return attr, err
		}
	}
}

func sending(change func(*plugins.Datagram)) flaw {
	return func(b *broken, sound broken) {
		b.send = func(d plugins.Datagram) { change(&d); sound.send(d) }
	}
}

// executing has change see each command of one kind, and say what to do instead.
func executing[C plugins.Command](change func(*C) (skip bool)) flaw {
	return func(b *broken, sound broken) {
		b.execute = func(command plugins.Command) (plugins.Result, error) {
			if c, ok := command.(C); ok {
				if change(&c) {
					return plugins.Result{}, nil
				}
				command = c
			}
			return sound.execute(command)
		}
	}
}

func skipping[C plugins.Command]() flaw { return executing(func(*C) bool { return true }) }

// shifted moves every region of a driver by a word.
var shifted = executing(func(c *plugins.RegisterMR) bool {
	c.Addr, c.Backing = c.Addr+8, nil
	return false
})

// misrouted sends everything of a queue pair to one that does not exist.
var misrouted = executing(func(c *plugins.ModifyQP) bool {
	c.Attr.DestQPN, c.Attr.QKey, c.Attr.Timeout = 9999, 0, 1
	return false
})

// deafStack takes no event.
type deafStack struct{ plugins.Stack }

func (deafStack) Raise(plugins.Event) {}

// flaws lists, for each, the check that must find it and what that must say.
var flaws = []struct {
	name, check, says string
	apply             flaw
}{
	{"no-guid", "device/describe", "the GUID is zero", describing(func(a *ib.DeviceAttr) { a.GUID = 0 })},
	{"no-address", "device/describe", "no GID for its address", describing(func(a *ib.DeviceAttr) { a.Ports[0].GIDs = a.Ports[0].GIDs[:1] })},
	{"no-limits", "device/describe", "0 queue pairs", describing(func(a *ib.DeviceAttr) { a.Limits.QPs = 0 })},
	{"fickle", "device/describe", "and then as", describing(func(a *ib.DeviceAttr) { a.GUID = ib.GUID(time.Now().UnixNano()) })},
	{"any-option", "device/options", "was accepted", func(b *broken, sound broken) {
		b.describe = func(s plugins.DeviceSpec) (ib.DeviceAttr, error) { s.Options = ""; return sound.describe(s) }
	}},
	{"plain-refusal", "device/options", "not a *plugins.SpecError", func(b *broken, _ broken) {
		b.describe = func(plugins.DeviceSpec) (ib.DeviceAttr, error) { return ib.DeviceAttr{}, errors.New("no") }
	}},
	{"strict-removal", "device/repeat", "RemoveDevice failed: no such device", func(b *broken, _ broken) {
		b.remove = func(plugins.DeviceID) error { return syscall.ENODEV }
	}},
	{"hangs", "device/repeat", "AddDevice was not answered", func(b *broken, _ broken) {
		b.add = func(plugins.DeviceSpec) error { time.Sleep(time.Hour); return nil }
	}},
	{"countdown", "device/counters", "left went from 2 to 1", func(b *broken, _ broken) {
		left := uint64(3)
		b.counters = func() []plugins.PortCounters {
			left--
			return []plugins.PortCounters{{Device: 1, Port: 1, Values: map[string]uint64{"left": left}}}
		}
	}},
	{"mute", "mad/delivery", "for a MAD from near to reach far", func(b *broken, _ broken) { b.send = func(plugins.Datagram) {} }},
	{"truncates", "mad/delivery", "changed on the way, from byte 255", sending(func(d *plugins.Datagram) { d.MAD[255]++ })},
	{"anonymous", "mad/delivery", "arrived with the route :: to", sending(func(d *plugins.Datagram) { d.Route.Source = ib.GID{} })},
	{"reflects", "mad/delivery", "arrived at port 1 of device 1", sending(func(d *plugins.Datagram) { d.Route.Dest = d.Route.Source })},
	{"no-loopback", "mad/loopback", "from near to reach near", sending(func(d *plugins.Datagram) { d.Route.Dest[0]++ })},
	{"trusting", "mad/strays", "index out of range", sending(func(d *plugins.Datagram) { _ = make([]int, 8)[d.Port] })},
	{"shifted", "rc/transfers", "of the destination is wrong", shifted},
	{"shifted-lists", "rc/lists", "of the destination is wrong", shifted},
	{"shifted-atomics", "rc/atomics", "returned", shifted},
	{"impatient", "rc/order", "RNR_RETRY_EXC_ERR, not SUCCESS", executing(func(c *plugins.ModifyQP) bool { c.Attr.RNRRetry = 0; return false })},
	{"permissive", "rc/protection", "allows only READ completed with SUCCESS", executing(func(c *plugins.RegisterMR) bool {
		c.Access = ib.AccessLocalWrite | ib.AccessRemote
		return false
	})},
	{"keeps-keys", "rc/protection", "deregistered completed with SUCCESS", skipping[plugins.DeregisterMR]()},
	{"misroutes-rc", "rc/loopback", "RETRY_EXC_ERR", misrouted},
	{"misroutes-uc", "uc/transfers", "completion of the UC receive", misrouted},
	{"misroutes-ud", "ud/transfers", "completion of the UD receive", misrouted},
	{"stateless", "queue/states", "gave success, not EINVAL", skipping[plugins.ModifyQP]()},
	{"miscounts", "queue/events", "0 events were sent, but there were 3", skipping[plugins.DestroyCQ]()},
	{"wrong-cookie", "queue/events", "not the queue's cookie", executing(func(c *plugins.CreateCQ) bool { c.Cookie++; return false })},
	{"no-flush", "queue/flush", "after CloseContext", skipping[plugins.CloseContext]()},
	{"no-events", "queue/scribble", "for QP_FATAL", func(b *broken, sound broken) {
		b.start = func(env plugins.Env) error { env.Stack = deafStack{env.Stack}; return sound.start(env) }
	}},
	{"no-limit", "queue/shared", "for SRQ_LIMIT_REACHED", skipping[plugins.ModifySRQ]()},
	{"resumes-anyway", "life/flush", "posted before the driver was killed", executing(func(c *plugins.Resume) bool { c.Flush = false; return false })},
	{"once-only", "command/repeat", "CreateQP failed when it was repeated", func() flaw {
		var made plugins.Handle
		return executing(func(c *plugins.CreateQP) bool { made++; c.QP = made; return false })
	}()},
	{"agreeable", "command/refusal", "QueryQP with a queue pair that does not exist succeeded", skipping[plugins.QueryQP]()},
	{"leaks", "command/files", "8 more descriptors", executing(func(c *plugins.OpenContext) bool {
		_, _ = syscall.Dup(int(c.Queues.Fd()))
		return false
	})},
	{"clings", "life/replug", "AddDevice failed: another port", func(b *broken, _ broken) { b.remove = func(plugins.DeviceID) error { return nil } }},
	{"fails-to-close", "life/stop", "exit status 1", func(b *broken, _ broken) { b.close = func() error { return syscall.EIO } }},
	{"first-only", "life/successor", "Start failed: file exists", func(b *broken, sound broken) {
		b.start = func(env plugins.Env) error {
			info, _ := env.State.Stat()
			if info.Mode().Perm() == 0o600 {
				return syscall.EEXIST
			}
			return errors.Join(env.State.Chmod(0o600), sound.start(env))
		}
	}},
	{"forgetful", "life/resume", "posted before the driver was killed", func(b *broken, sound broken) {
		b.start = func(env plugins.Env) (err error) {
			info, _ := env.State.Stat()
			if env.State, err = fdpass.NewMemory("another", info.Size()); err != nil {
				return err
			}
			return sound.start(env)
		}
	}},
}

// madsOnly hides every capability of a driver.
type madsOnly struct{ plugins.Driver }

func (m madsOnly) Describe(s plugins.DeviceSpec) (ib.DeviceAttr, error) {
	attr, err := m.Driver.Describe(s)
	attr.Limits = ib.Limits{}
	return attr, err
}

func init() {
	plugins.Register("mads-only", func() plugins.Driver { return madsOnly{roce.New()} })
	for _, f := range flaws {
		plugins.Register(f.name, func() plugins.Driver {
			d := roce.New()
			b := broken{d.Describe, d.Start, d.AddDevice, d.RemoveDevice, d.SendMAD, d.Close, d.(plugins.Verbs).Execute, d.(plugins.Counting).Counters}
			f.apply(&b, b)
			return b
		})
	}
}

func TestMain(m *testing.M) {
	// Under the race detector each driver would linger for a second as it exits.
	if os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1") == nil {
		m.Run()
	}
}

func TestEveryCheckFindsABrokenDriver(t *testing.T) {
	for check := range conformance.Checks() {
		tried := false
		for _, f := range flaws {
			if f.check != check.Name {
				continue
			}
			tried = true
			t.Run(f.name, func(t *testing.T) {
				t.Parallel()
				// Some flaws show only when patience ends. On a slow machine it may
				// end at an earlier step, and then there is more the next time.
				var err error
				for patience := 250 * time.Millisecond; patience < 20*time.Second; patience *= 4 {
					err = check.Run(t.Context(), conformance.Subject{Name: f.name, Patience: patience})
					if err == nil || strings.Contains(err.Error(), f.says) || !strings.Contains(err.Error(), patience.String()) {
						break
					}
				}
				if err == nil || !strings.Contains(err.Error(), f.says) {
					t.Errorf("%s: got %v, want %q", check.Name, err, f.says)
				}
			})
		}
		if !tried {
			t.Errorf("no broken driver shows that %s can fail", check.Name)
		}
	}
}

func TestVerbsAreOptional(t *testing.T) {
	for check := range conformance.Checks() {
		var want error
		if check.NeedsVerbs {
			want = conformance.ErrNotApplicable
		}
		if err := check.Run(t.Context(), conformance.Subject{Name: "mads-only"}); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", check.Name, err, want)
		}
	}
}
