package queue

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/must"
)

func newControl() Control { return OpenControl(make([]byte, ControlBytes)) }

// The preload library is built with these numbers.
func TestControlLayout(t *testing.T) {
	c := newControl()
	c.Sleep()
	must.Equal(t, "sleeping flag", native.Uint32(c.mem), 1)
	c.Ring(65*64 + 2)
	c.SetQP(MaxSlots-1, MaySend|AwaitsReceive)
	c.Arm(MaxSlots-1, ArmAll)
	const qps, arms = 256 + 1<<14, 256 + 1<<14 + 1<<19
	want := image(17<<16, at{128: uint64(2), 256 + 65*8: uint64(4), qps + 1<<19 - 4: uint32(5), arms + 1<<19 - 4: uint32(2)})
	must.Equal(t, "the page is as expected", slices.Equal(c.mem, want), true)
}

func TestReadyListYieldsEachSlotOnce(t *testing.T) {
	c, slots := newControl(), []Slot{0, 63, 64, 4095, 4096, MaxSlots - 1}
	for _, slot := range slices.Concat(slots, slots) {
		must.Equal(t, "asks for a wake-up", c.Ring(slot), false)
	}
	must.Equal(t, "ready", slices.Sorted(slices.Values(c.TakeReady(MaxSlots, nil))), slots)
	must.Equal(t, "ready again", c.TakeReady(MaxSlots, nil), nil)
}

func TestScribbledReadyListStaysBelowTheLimit(t *testing.T) {
	for limit, want := range map[Slot]int{0: 0, 70: 70, 1<<32 - 1: MaxSlots} {
		c := newControl()
		copy(c.mem, slices.Repeat([]byte{0xFF}, ArmOffset))
		ready := c.TakeReady(limit, nil)
		must.Equal(t, "slots", len(ready), want)
		must.Equal(t, "any beyond the limit", slices.ContainsFunc(ready, func(s Slot) bool { return int(s) >= want }), false)
		must.Equal(t, "may sleep afterwards", c.Sleep(), true)
	}
}

func TestOnlyTheFirstRingWakesASleeper(t *testing.T) {
	c := newControl()
	must.Equal(t, "sleeps", c.Sleep(), true)
	must.Equal(t, "wake-ups", []bool{c.Ring(1), c.Ring(2)}, []bool{true, false})
	must.Equal(t, "sleeps with work waiting", c.Sleep(), false)
	must.Equal(t, "wake-up after that", c.Ring(3), false)
}

// Each program waits for its doorbell to be seen before it rings again, so one
// that is lost stops the test.
func TestNoWakeUpIsLost(t *testing.T) {
	const rounds = 5000
	c, wake, stop := newControl(), make(chan struct{}, 1), make(chan struct{})
	seen := map[Slot]chan struct{}{3: make(chan struct{}, 1), 4: make(chan struct{}, 1), 200: make(chan struct{}, 1)}
	var programs sync.WaitGroup
	defer programs.Wait()
	defer close(stop)
	for slot, acknowledged := range seen {
		programs.Go(func() {
			for range rounds {
				if c.Ring(slot) {
					select {
					case wake <- struct{}{}:
					default: // Like an eventfd, it adds up.
					}
				}
				select {
				case <-acknowledged:
				case <-stop:
					return
				}
			}
		})
	}

	stuck := time.After(time.Minute)
	for left := rounds * len(seen); left > 0; {
		if c.Sleep() {
			select {
			case <-wake:
				c.Wake()
			case <-stuck:
				t.Fatalf("asleep with %d doorbells to come", left)
			}
		}
		for _, slot := range c.TakeReady(256, nil) {
			seen[slot] <- struct{}{}
			if left--; left%3 == 0 {
				runtime.Gosched() // Lets doorbells fall between taking and sleeping.
			}
		}
	}
}

func TestArmingAddsUpUntilDisarmed(t *testing.T) {
	c := newControl()
	c.Arm(1, ArmAll)
	c.Arm(1, ArmSolicited)
	must.Equal(t, "armed", []Arm{c.Armed(0), c.Armed(1), c.Armed(2)}, []Arm{0, ArmAll | ArmSolicited, 0})
	c.Disarm(1)
	must.Equal(t, "disarmed", c.Armed(1), 0)
}

func TestPostingRightsFollowTheState(t *testing.T) {
	const both = MaySend | MayReceive
	c := newControl()
	for state, want := range map[ib.QPState]QPWord{
		ib.QPReset: 0, ib.QPInit: MayReceive, ib.QPReadyToReceive: MayReceive, ib.QPReadyToSend: both, ib.QPSendDrain: both, ib.QPError: both,
	} {
		c.SetQP(7, WordOf(state))
		must.Equal(t, state.String(), c.QP(7), want)
	}
}
