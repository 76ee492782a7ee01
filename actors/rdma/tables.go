package rdma

import (
	"context"

	"github.com/verbena-rdma/verbena/core/abi"
)

// Table is some of the state that a driver keeps for a device, as text.
type Table = abi.Table

// Tables returns what `verbena tables` shows, such as the mlx driver's id maps.
func (s *Session) Tables(ctx context.Context) ([]Table, error) {
	answer, err := s.ask(ctx, abi.Query{Tables: true})
	if err != nil {
		return nil, err
	}
	return answer.Tables, nil
}
