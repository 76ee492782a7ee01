package nldev

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/sysfs"
)

// mostCounters keeps a port's message within a datagram.
const mostCounters = 64

var mrStatistics = table{msg.ResourceMR, attrResMR, attrResMREntry, attrResMRN, func(encoder, *msg.Resource) {}}

// statistics has counters only for ports. No queue pair is ever bound to any.
func (r *request) statistics() ([]record, error) {
	const modeNone = 0
	switch of, given := r.number(attrStatRes); {
	case !given && !r.dump:
		return r.counters()
	case attr(of) == attrResMR:
		return mrStatistics.list(r)
	case attr(of) != attrResQP:
		return nil, syscall.EINVAL
	}
	d, port, err := r.port(!r.dump)
	if err != nil || r.dump {
		return nil, err
	}
	return []record{func(e encoder) {
		writeHandle(e, d)
		e.Uint32(attrPortIndex, uint32(port))
		e.Uint32(attrStatMode, modeNone)
	}}, nil
}

// counters gives Soft-RoCE's, and then the port's own other than the CM's and the drops.
func (r *request) counters() ([]record, error) {
	d, port, err := r.port(true)
	if err != nil {
		return nil, err
	}
	own, err := r.stack.Counters(r.ctx, fmt.Sprintf("%s/port/%d", d.Name, port))
	if err != nil {
		return nil, err
	}
	var names []string
	values := map[string]uint64{}
	for _, c := range sysfs.HardwareCounters {
		names, values[c.Name] = append(names, c.Name), c.Of(own)
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if _, taken := values[name]; !taken && !strings.Contains(name, "/") && len(name) < 32 && len(names) < mostCounters {
			names, values[name] = append(names, name), own[name]
		}
	}
	return []record{func(e encoder) {
		writeHandle(e, d)
		e.Uint32(attrPortIndex, uint32(port))
		nest(e, attrStatHWCounters, func(e encoder) {
			for i, name := range names {
				nest(e, attrStatHWCounterEntry, func(e encoder) {
					e.String(attrStatHWCounterEntryName, name)
					e.Uint64(attrStatHWCounterEntryValue, values[name])
					e.Uint32(attrStatHWCounterIndex, uint32(i))
				})
			}
		})
	}}, nil
}
