package mlx

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/adapter"
	"github.com/verbena-rdma/verbena/plugins/wires"
)

const (
	defaultAdapter = "mlx0"
	maxAdapterName = 63
	maxPKeys       = 128
	// maxPorts is an mlx4 adapter's.
	maxPorts = 2

	defaultMappings, mostMappings = 1 << 14, 1 << 18
	// The default is the depth of Linux's tunnel to a function.
	defaultQueued, mostQueued = 511, 1 << 14
)

// An adapter's name appears in logs and tables.
var nameCharacters = regexp.MustCompile(`^[a-z0-9_.-]*$`)

var linkNames = map[string]ib.LinkLayer{"ethernet": ib.LinkEthernet, "infiniband": ib.LinkInfiniBand}

// options are a device's own keys.
type options struct {
	attachment
	adapter                string
	physical               bool
	pkeys                  []ib.PKey
	maxMappings, maxQueued int
}

// attachment is what an adapter's ports are plugged into.
type attachment struct {
	wires.Options
	link ib.LinkLayer
}

func mistake(key, remedy, format string, args ...any) error {
	return &plugins.SpecError{Key: key, Problem: fmt.Sprintf(format, args...), Remedy: remedy}
}

func optionsOf(spec plugins.DeviceSpec) (o options, err error) {
	o = options{adapter: defaultAdapter, maxMappings: defaultMappings, maxQueued: defaultQueued}
	link, pkeys := "ethernet", []int{int(ib.DefaultPKey)}
	o.Options, err = wires.OptionsOf(spec, map[string]any{
		"adapter": &o.adapter, "physical": &o.physical, "link": &link, "pkeys": &pkeys,
		"max_mappings": &o.maxMappings, "max_queued_mads": &o.maxQueued,
	})
	o.adapter, o.link = strings.ToLower(strings.TrimSpace(o.adapter)), linkNames[strings.ToLower(strings.TrimSpace(link))]
	refuse := func(wrong bool, key, remedy, format string, args ...any) {
		if wrong {
			err = errors.Join(err, mistake("options."+key, remedy, format, args...))
		}
	}
	refuse(o.adapter == "" || len(o.adapter) > maxAdapterName, "adapter", fmt.Sprintf("use 1 to %d", maxAdapterName), "the name has %d bytes", len(o.adapter))
	refuse(!nameCharacters.MatchString(o.adapter), "adapter", "use letters, digits, '_', '-' and '.'", "%q is not a valid name", o.adapter)
	refuse(o.link == 0, "link", `write "ethernet" or "infiniband"`, "there is no link %q", link)
	refuse(o.link == ib.LinkInfiniBand && o.Wire != wires.Local, "wire", `use the local wire, or link = "ethernet"`, "the UDP wire carries only RoCEv2")
	refuse(o.maxMappings < 1 || o.maxMappings > mostMappings, "max_mappings", fmt.Sprintf("give 1 to %d", mostMappings), "%d is out of range", o.maxMappings)
	refuse(o.maxQueued < 1 || o.maxQueued > mostQueued, "max_queued_mads", fmt.Sprintf("give 1 to %d", mostQueued), "%d is out of range", o.maxQueued)
	var pkeysErr error
	o.pkeys, pkeysErr = partitions(pkeys)
	return o, errors.Join(err, pkeysErr)
}

func partitions(values []int) (pkeys []ib.PKey, err error) {
	const key = "options.pkeys"
	if len(values) == 0 || len(values) > maxPKeys {
		return nil, mistake(key, fmt.Sprintf("give 1 to %d", maxPKeys), "there are %d P_Keys", len(values))
	}
	for _, value := range values {
		switch pkey := ib.PKey(value); {
		case int(pkey) != value || pkey&^ib.FullMember == 0:
			return nil, mistake(key, "use 0x0001 to 0x7fff for a limited member, or 0x8001 to 0xffff for a full one", "%#x is not a P_Key", value)
		case slices.Contains(pkeys, pkey):
			return nil, mistake(key, "remove one", "%#04x is there twice", value)
		default:
			pkeys = append(pkeys, pkey)
		}
	}
	return pkeys, nil
}

func (o *options) describe(spec plugins.DeviceSpec) (model adapter.Model, err error) {
	withLID := slices.IndexFunc(spec.Ports, func(p plugins.PortSpec) bool { return p.LID != 0 })
	switch {
	case len(spec.Ports) > maxPorts:
		return model, mistake("port", fmt.Sprintf("give at most %d", maxPorts), "the function has %d ports", len(spec.Ports))
	case len(spec.Peers) > 0:
		return model, mistake("peer", "remove the table", "this driver's InfiniBand ports reach only each other")
	case o.link == ib.LinkInfiniBand:
		model = adapter.Model{Ports: adapter.InfiniBandPorts(spec, ib.MTU4096), Tuning: wires.LocalTuning}
		for i := range model.Ports {
			model.Ports[i].Segment = o.link.String()
		}
	case withLID >= 0:
		return model, mistake(fmt.Sprintf("port %d: lid", withLID+1), `remove it, or give the option link = "infiniband"`, "an Ethernet port has no LID")
	default:
		model, err = o.Describe(spec)
		model.Multicast = true
	}
	for i := range model.Ports {
		model.Ports[i].PKeys = o.pkeys
	}
	return model, err
}
