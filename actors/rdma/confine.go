package rdma

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/verbena-rdma/verbena/core/abi"
)

// Confine returns another session of the same stack, which sees only one
// device, as a guest sees only its virtual function. So do the programs that
// get its [Session.Environ] or its [Session.Socket].
//
// It is no sandbox: the session can still inspect and break the whole stack,
// and be confined to another device.
func (s *Session) Confine(ctx context.Context, device string) (*Session, error) {
	if device == "" {
		return nil, fmt.Errorf("the device's name is empty: %w", ErrNoDevice)
	}
	answer, err := s.ask(ctx, abi.Query{Confine: device})
	if errors.Is(err, syscall.ENODEV) {
		err = noDeviceError{err}
	}
	if err != nil {
		return nil, err
	}
	return Join(ctx, answer.Socket)
}

// noDeviceError is the stack's own words for ErrNoDevice.
type noDeviceError struct{ error }

func (e noDeviceError) Unwrap() []error { return []error{ErrNoDevice, e.error} }
