package stack

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/paths"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
	"github.com/verbena-rdma/verbena/core/fault"
	"github.com/verbena-rdma/verbena/core/human"
	"github.com/verbena-rdma/verbena/core/ib"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// devicesOf turns a resolved configuration into what drivers are told.
func devicesOf(config *conf.Config) ([]msg.AddDevice, error) {
	var (
		devices []msg.AddDevice
		errs    []error
	)
	for i, d := range config.Devices {
		path := paths.Join(d.Node, d.Name)
		program, err := programOf(config, d.Driver)
		options, optionsErr := d.Options.TOML()
		errs = append(errs, deviceError(config, path, err), deviceError(config, path, optionsErr))
		spec := plugins.DeviceSpec{Name: d.Name, GUID: d.GUID, Options: plugins.Options(options), Peers: d.Peers}
		for _, p := range d.Ports {
			mtu, _ := ib.MTUOf(p.MTU)
			spec.Ports = append(spec.Ports, plugins.PortSpec{Address: p.Address, MTU: mtu, LID: p.LID})
		}
		own := config.Drivers[d.Driver]
		recovery := msg.Recovery{Fatal: own.OnCrash == conf.CrashFatal, Watchdog: own.Watchdog}
		devices = append(devices, msg.AddDevice{Driver: program, Recovery: recovery, Spec: spec, Number: abi.Handle(i)})
	}
	for _, name := range slices.Sorted(maps.Keys(config.Drivers)) {
		if config.Drivers[name].Path == "" && !slices.Contains(plugins.Registered(), name) {
			errs = append(errs, &conf.Error{
				Source: config.Source, Key: fmt.Sprintf("driver %q: path", name), Problem: "is missing",
				Remedy: "add the driver's executable, or name a built-in driver: " + strings.Join(plugins.Registered(), ", "),
			})
		}
	}
	return devices, errors.Join(errs...)
}

func programOf(config *conf.Config, name string) (host.Program, error) {
	own, builtIn := config.Drivers[name], plugins.Registered()
	if own.Path != "" || slices.Contains(builtIn, name) {
		return host.Program{Name: name, Path: own.Path, Args: own.Args, SHA256: own.SHA256}, nil
	}
	remedy := `import _ "github.com/verbena-rdma/verbena/drivers/builtin" in this program`
	if len(builtIn) > 0 {
		remedy = human.Advise(name, "use one of", slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(builtIn, maps.Keys(config.Drivers))))))
	}
	return host.Program{}, &plugins.SpecError{
		Key: "driver", Problem: fmt.Sprintf("there is no driver %q", name), Remedy: remedy + ", or give its path in a [driver.NAME] table",
	}
}

// deviceError says which device of which file an error is about.
func deviceError(config *conf.Config, device string, err error) error {
	var errs []error
	for _, mistake := range human.Mistakes[*plugins.SpecError](err) {
		key := fmt.Sprintf("device %q: %s", device, mistake.Key)
		if strings.HasPrefix(mistake.Key, "port ") {
			key = fmt.Sprintf("device %q %s", device, mistake.Key)
		}
		errs = append(errs, &conf.Error{Source: config.Source, Key: key, Problem: mistake.Problem, Remedy: mistake.Remedy})
	}
	if err != nil && errs == nil {
		return fmt.Errorf("%s: device %q: %w", config.Source, device, err)
	}
	return errors.Join(errs...)
}

// faultError says which rule of which file an error is about.
func faultError(config *conf.Config, index int, err error) error {
	if mistake, ok := errors.AsType[*fault.Error](err); ok {
		return &conf.Error{Source: config.Source, Key: fmt.Sprintf("fault %d: %s", index+1, mistake.Key), Problem: mistake.Problem, Remedy: mistake.Remedy}
	}
	return err
}
