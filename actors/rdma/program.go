package rdma

import (
	"context"

	"github.com/verbena-rdma/verbena/actors/preload"
	"github.com/verbena-rdma/verbena/core/abi"
)

// Environ returns env with what a stock rdma-core program needs to use the
// session's stack, as under `verbena run`. Unless the preload library is
// installed beside this program, the first call compiles it with cc.
func (s *Session) Environ(ctx context.Context, env []string) ([]string, error) {
	answer, err := s.ask(ctx, abi.Query{})
	if err != nil {
		return nil, err
	}
	library, err := preload.Library()
	if err != nil {
		return nil, err
	}
	if answer.Key == "" {
		return preload.Environ(env, library, s.socket, answer.Root)
	}
	env, err = preload.Environ(env, preload.ForAnyUser(library, answer.Root), s.socket, answer.Root)
	if err != nil {
		return nil, err
	}
	return append(env, abi.KeyEnv+"="+answer.Key), nil
}
