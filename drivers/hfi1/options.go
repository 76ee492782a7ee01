package hfi1

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"time"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/core/tid"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/wires"
)

const (
	// defaultUDPPort is the tunnel's. No port is registered for it.
	defaultUDPPort = 14791
	maxContexts    = 160
	// probeAfter repairs a lost tail long before the timer of a READ would,
	// which is 64 of the queue pair's timeouts.
	probeAfter = 20 * time.Millisecond
)

// options are a device's own keys.
type options struct {
	wires.Options
	udpPort  uint16
	opfn     bool
	contexts int
	tid      tid.Config
}

// number is an option with a range, and a step within it.
type number struct {
	key               string
	value             *int
	least, most, step int
}

func (n number) check() error {
	if v := *n.value; v >= n.least && v <= n.most && v%n.step == 0 {
		return nil
	}
	remedy := fmt.Sprintf("use %d to %d", n.least, n.most)
	if n.step > 1 {
		remedy = fmt.Sprintf("use a multiple of %d from %d to %d", n.step, n.least, n.most)
	}
	return &plugins.SpecError{Key: "options." + n.key, Problem: fmt.Sprintf("%d is not allowed", *n.value), Remedy: remedy}
}

func optionsOf(spec plugins.DeviceSpec) (options, error) {
	o := options{opfn: true, contexts: 1, tid: tid.DefaultConfig()}
	c, p := &o.tid, &o.tid.Params
	udpPort, convert := defaultUDPPort, true
	maxLen, maxRead, maxWrite, jkey := int(p.SegmentPages)*tid.PageBytes, int(p.MaxRead), int(p.MaxWrite), int(p.JKey)
	numbers := []number{
		{"udp_port", &udpPort, 1, math.MaxUint16, 1},
		{"contexts", &o.contexts, 1, maxContexts, 1},
		{"array_entries", &c.ArraySlots, tid.MinArraySlots, tid.MaxArraySlots, tid.GroupSlots},
		{"flows", &c.Flows, 1, tid.MaxFlows, 1},
		{"contiguous_pages", &c.RunPages, 0, tid.MaxSetPages, 1},
		{"max_len", &maxLen, tid.PageBytes, tid.MaxSegmentPages * tid.PageBytes, tid.PageBytes},
		{"max_read", &maxRead, 1, tid.MaxWindow, 1},
		{"max_write", &maxWrite, 1, tid.MaxWindow, 1},
		{"jkey", &jkey, int(tid.KernelJKey), 2*int(tid.KernelJKey) - 1, 1},
	}
	keys := map[string]any{"opfn": &o.opfn, "tid_rdma": &convert, "urgent": &p.Urgent}
	for _, n := range numbers {
		keys[n.key] = n.value
	}
	var err error
	o.Options, err = wires.OptionsOf(spec, keys)
	for _, n := range numbers {
		err = errors.Join(err, n.check())
	}
	if c.RunPages > 0 && c.RunPages < tid.MaxSetPages && bits.OnesCount(uint(c.RunPages)) > 1 {
		err = errors.Join(err, &plugins.SpecError{Key: "options.contiguous_pages", Problem: fmt.Sprintf("%d is not allowed", c.RunPages), Remedy: "use a power of two"})
	}
	o.udpPort, c.Refuse, c.ProbeAfter = uint16(udpPort), !convert, probeAfter
	p.SegmentPages, p.MaxRead, p.MaxWrite, p.JKey = uint16(maxLen/tid.PageBytes), uint8(maxRead), uint8(maxWrite), tid.JKey(jkey)
	return o, err
}

// checkSubnet finds what one device's configuration can show: a LID that names
// two ports, and a peer that cannot be reached.
func checkSubnet(wire wires.Kind, ports []ib.PortAttr, peers []ib.Peer) error {
	holders := map[ib.LID]ib.Peer{}
	claim := func(key string, p ib.Peer) error {
		if other, taken := holders[p.LID]; taken && other.Address != p.Address {
			return &plugins.SpecError{Key: key + ": lid", Problem: fmt.Sprintf("%d is also the LID of %v", p.LID, other.Address), Remedy: "give each port its own"}
		}
		holders[p.LID] = p
		return nil
	}
	var err error
	for i := range ports {
		err = cmp.Or(err, claim(fmt.Sprint("port ", i+1), ports[i].AsPeer(ports[i].Address)))
	}
	for i, peer := range peers {
		key := fmt.Sprint("peer ", i+1)
		if err = cmp.Or(err, claim(key, peer)); err == nil && wire != wires.UDP {
			err = &plugins.SpecError{Key: key, Problem: "the local wire reaches only this stack", Remedy: `add wire = "udp" to the device's options`}
		}
	}
	return err
}
