package server

import (
	"context"

	"github.com/verbena-rdma/verbena/actors/internal/msg"
	"github.com/verbena-rdma/verbena/actors/internal/node"
	"github.com/verbena-rdma/verbena/core/abi"
)

// Survey returns a stack's actors, counters and report, as they are now.
func Survey(ctx context.Context, root node.Ref) (*abi.Answer, error) {
	answer := new(abi.Answer)
	err := inspect(ctx, root, answer)
	if err == nil {
		answer.Report, err = node.Ask(ctx, root, func(r node.Reply[*abi.Report]) node.Message { return &msg.ReadReport{Reply: r} })
	}
	return answer, err
}
