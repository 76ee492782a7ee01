package stack

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/plugins"
	"github.com/verbena-rdma/verbena/plugins/host"
)

// Check reports every mistake in a configuration that can be found without
// bringing a device up. It runs each driver briefly, to check its options.
// It checks every node's devices or, if o names one, that node's and its certificate.
func Check(ctx context.Context, o Options) error {
	config, err := o.config()
	if err != nil {
		return err
	}
	layouts, err := layoutsOf(config)
	errs := []error{err}
	if o.Node != "" {
		l, err := chooseNode(layouts, o.Node)
		if err != nil {
			return errors.Join(append(errs, err)...)
		}
		layouts, errs = []*layout{l}, append(errs, l.loadNodes())
	}
	dir, err := host.MakeSocketDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It says nothing of the configuration.
	log, _ := o.logger(config)
	for _, l := range layouts {
		errs = append(errs, l.tryDrivers(ctx, l.devices, dir, log))
	}
	return cmp.Or(ctx.Err(), errors.Join(errs...))
}

// tryDrivers has new processes of their drivers describe some devices.
func (l *layout) tryDrivers(ctx context.Context, devices []msg.AddDevice, dir string, log *zap.Logger) error {
	var errs []error
	// A nil process stands for a driver whose failure has been reported.
	processes := map[string]*host.Process{"": nil}
	for _, device := range devices {
		process, launched := processes[device.Driver.Name]
		var err error
		if !launched {
			process, err = host.Launch(host.Options{Program: device.Driver, SocketDir: dir, Log: log, Abort: ctx.Done()})
			processes[device.Driver.Name] = process
			if err == nil {
				defer process.Stop() //nolint:gocritic // Later devices use it too.
			}
			if err != nil && ctx.Err() != nil {
				return ctx.Err()
			}
		}
		if process != nil {
			err = describe(ctx, process, device.Spec)
		}
		errs = append(errs, l.deviceError(device.Spec.Name, err))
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
