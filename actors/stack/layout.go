package stack

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/actors/internal/mesh"
	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/human"
)

// layout is one stack's part of a configuration.
type layout struct {
	config *conf.Config
	// node is empty if there are none.
	node    string
	devices []msg.AddDevice
	// rules name no node, and places has the index of each in the configuration.
	rules  []fault.Rule
	places []int

	// These come from other files than the configuration.
	nodes    mesh.Config
	binaries binaries
}

// layoutsOf returns each node's part of a resolved configuration, even if there
// are mistakes in it.
func layoutsOf(config *conf.Config) ([]*layout, error) {
	layouts := []*layout{{config: config}}
	if len(config.Nodes) > 0 {
		layouts = nil
		for _, n := range config.Nodes {
			layouts = append(layouts, &layout{config: config, node: n.Name})
		}
	}
	devices, err := devicesOf(config)
	for i, device := range devices {
		l := layoutNamed(layouts, config.Devices[i].Node)
		device.Number = abi.Handle(len(l.devices))
		l.devices = append(l.devices, device)
	}
	var errs []error
	for i, rule := range config.Faults {
		errs = append(errs, faultError(config, i, placeRule(layouts, i, rule)))
	}
	return layouts, cmp.Or(err, errors.Join(errs...))
}

func layoutNamed(layouts []*layout, node string) *layout {
	if i := slices.IndexFunc(layouts, func(l *layout) bool { return l.node == node }); i >= 0 {
		return layouts[i]
	}
	return nil
}

// placeRule gives a rule to the node that it names or, if it names none, to each
// that has what it is about.
func placeRule(layouts []*layout, index int, written fault.Rule) error {
	node, rule, err := paths.CutNode(written, func(name string) bool { return layoutNamed(layouts, name) != nil })
	if err != nil {
		return err
	}
	placed := false
	for _, l := range layouts {
		if node != "" && node != l.node {
			continue
		}
		var known []*msg.AddDevice
		for i := range l.devices {
			known = append(known, &l.devices[i])
		}
		if misfit := paths.Check(rule, known); misfit != nil {
			err = cmp.Or(err, misfit)
		} else {
			placed, l.rules, l.places = true, append(l.rules, rule), append(l.places, index)
		}
	}
	if placed {
		return nil
	}
	return err
}

// layoutOf returns what a node is to run. Its binaries must be closed.
func layoutOf(config *conf.Config, node string) (*layout, error) {
	layouts, err := layoutsOf(config)
	if err != nil {
		return nil, err
	}
	l, err := chooseNode(layouts, node)
	if err == nil {
		err = l.loadNodes()
	}
	if err != nil {
		return nil, err
	}
	l.binaries = openBinaries(l.devices)
	return l, nil
}

// chooseNode takes the host's name for the node's, if none is given.
func chooseNode(layouts []*layout, node string) (*layout, error) {
	host, _ := os.Hostname() // Without one, the node has to be named.
	short, _, _ := strings.Cut(host, ".")
	named := func(name string) *layout { return layoutNamed(layouts, strings.ToLower(name)) }
	if l := cmp.Or(named(cmp.Or(node, host)), named(cmp.Or(node, short)), named(node)); l != nil {
		return l, nil
	}
	var names []string
	for _, l := range layouts {
		names = append(names, l.node)
	}
	mistake := &conf.Error{Source: layouts[0].config.Source, Key: "node", Problem: fmt.Sprintf("there is no node %q", node)}
	switch {
	case names[0] == "":
		mistake.Remedy = "add a [[node]] for each host, or name none"
	case node == "":
		mistake.Problem, mistake.Remedy = fmt.Sprintf("none has this host's name, %q", short), "give --node one of "+paths.List(names)
	default:
		mistake.Remedy = human.Advise(node, "use one of", names)
	}
	return nil, mistake
}

func (l *layout) loadNodes() (err error) {
	if l.node == "" {
		return nil
	}
	l.nodes = mesh.Config{Self: l.node, Addresses: map[string]string{}}
	for _, n := range l.config.Nodes {
		l.nodes.Addresses[n.Name] = n.Address
	}
	l.nodes.Trust, err = mesh.LoadTrust(l.config.TLS.Directory, l.node)
	if err != nil {
		return &conf.Error{Source: l.config.Source, Key: "tls", Problem: err.Error(), Remedy: "`verbena certs` makes the certificates"}
	}
	return nil
}

// join has the mesh listen, if there are nodes.
func (l *layout) join(m *mesh.Mesh) error {
	if err := m.Configure(l.nodes); err != nil {
		return &conf.Error{
			Source: l.config.Source, Key: fmt.Sprintf("node %q: address", l.node), Problem: err.Error(),
			Remedy: "give an address of this host, with a free port",
		}
	}
	return nil
}

// deviceError says which device of which node an error is about.
func (l *layout) deviceError(device string, err error) error {
	return deviceError(l.config, paths.Join(l.node, device), err)
}
