package stack

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/conf"
)

// addDevices fails for any fault in a device's configuration or surroundings.
// For one in its driver, it fails only if no device has come up.
func (s *Stack) addDevices(ctx context.Context, config *conf.Config, devices []msg.AddDevice, log *zap.Logger) error {
	causes, errs := make([]error, len(devices)), make([]error, len(devices))
	// A driver gets its devices in the order of the file, and may number them so.
	var added []node.Question[msg.Done]
	for _, device := range devices {
		added = append(added, node.Pose(s.root, func(r node.Reply[msg.Done]) node.Message { device.Reply = r; return &device }))
	}
	for i, device := range devices {
		done, err := added[i].Wait(ctx)
		causes[i] = cmp.Or(err, done.Err)
		errs[i] = deviceError(config, device.Spec.Name, causes[i])
	}
	if !slices.Contains(causes, nil) || slices.ContainsFunc(causes, func(err error) bool { return err != nil && !isDriversFault(err) }) {
		return errors.Join(errs...)
	}
	for _, err := range errs {
		if err != nil {
			log.Error(err.Error() + "; the stack carries on without this device")
		}
	}
	return nil
}

func isDriversFault(err error) bool {
	_, givenUp := errors.AsType[*msg.DriverFailure](err)
	return givenUp || errors.Is(err, syscall.EPROTO)
}
