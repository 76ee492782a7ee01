package stack

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// Check reports every mistake in a configuration that can be found without
// bringing a device up. It runs each driver briefly, to check its options.
func Check(ctx context.Context, o Options) error {
	config, log, err := o.resolve()
	if err != nil {
		return err
	}
	devices, err := devicesOf(config)
	errs := []error{cmp.Or(err, checkFaults(config, devices))}
	dir, err := makeRuntimeDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It says nothing of the configuration.

	// A nil process stands for a driver whose failure has been reported.
	processes := map[string]*host.Process{"": nil}
	for _, device := range devices {
		process, launched := processes[device.Driver.Name]
		var err error
		if !launched {
			process, err = host.Launch(host.Options{
				Program: device.Driver, SocketDir: dir, Log: log, OnMAD: func(plugins.Datagram) {}, OnEvent: func(plugins.Event) {},
				Abort: ctx.Done(),
			})
			if processes[device.Driver.Name] = process; err == nil {
				defer process.Stop() //nolint:gocritic // Later devices use it too.
			}
			if err != nil && ctx.Err() != nil {
				return ctx.Err()
			}
		}
		if process != nil {
			_, err = process.Call(ctx, host.Describe{Spec: device.Spec})
		}
		errs = append(errs, deviceError(config, device.Spec.Name, err))
	}
	return errors.Join(errs...)
}
