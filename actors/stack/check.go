package stack

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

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
	dir, err := host.MakeSocketDir()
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
			process, err = host.Launch(host.Options{Program: device.Driver, SocketDir: dir, Log: log, Abort: ctx.Done()})
			if processes[device.Driver.Name] = process; err == nil {
				defer process.Stop() //nolint:gocritic // Later devices use it too.
			}
			if err != nil && ctx.Err() != nil {
				return ctx.Err()
			}
		}
		if process != nil {
			err = describe(ctx, process, device.Spec)
		}
		errs = append(errs, deviceError(config, device.Spec.Name, err))
	}
	return errors.Join(errs...)
}

func describe(ctx context.Context, process *host.Process, spec plugins.DeviceSpec) error {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := process.Call(ctx, host.Describe{Spec: spec})
	if errors.Is(err, context.DeadlineExceeded) {
		process.Kill() // Or each of its devices would take as long.
	}
	return cmp.Or(err, host.CheckDescription(&reply.Device, spec))
}
