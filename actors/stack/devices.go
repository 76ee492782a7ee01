package stack

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
)

// addDevices fails for any fault in a device's configuration or surroundings.
// For one in its driver, it fails only if no device has come up.
func (s *Stack) addDevices(ctx context.Context, l *layout) error {
	causes := s.bringUp(ctx, l.devices)
	var errs []error
	for i, cause := range causes {
		errs = append(errs, l.deviceError(l.devices[i].Spec.Name, cause))
	}
	if !slices.Contains(causes, nil) || slices.ContainsFunc(causes, func(err error) bool { return err != nil && !isDriversFault(err) }) {
		return errors.Join(errs...)
	}
	for _, err := range errs {
		if err != nil {
			s.log.Error(err.Error() + "; the stack carries on without this device")
		}
	}
	return nil
}

// bringUp returns what has become of each device. A driver gets its devices in
// this order, and may number them so.
func (s *Stack) bringUp(ctx context.Context, devices []msg.AddDevice) (causes []error) {
	var added []node.Question[msg.Done]
	for _, device := range devices {
		added = append(added, node.Pose(s.root, func(r node.Reply[msg.Done]) node.Message { device.Reply = r; return &device }))
	}
	for _, question := range added {
		done, err := question.Wait(ctx)
		causes = append(causes, cmp.Or(err, done.Err))
	}
	return causes
}

func isDriversFault(err error) bool {
	_, givenUp := errors.AsType[*msg.DriverFailure](err)
	return givenUp || errors.Is(err, syscall.EPROTO)
}
