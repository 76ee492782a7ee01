package stack

import (
	"context"
	"maps"
	"net"

	"go.uber.org/zap"

	"github.com/verbena-rdma/verbena/actors/internal/metrics"
	"github.com/verbena-rdma/verbena/actors/internal/server"
	"github.com/verbena-rdma/verbena/conf"
	"github.com/verbena-rdma/verbena/core/abi"
)

// serveMetrics listens, if the configuration gives an address, until the stack is closed.
func (s *Stack) serveMetrics(ctx context.Context, config *conf.Config, log *zap.Logger) error {
	if config.Metrics.Address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", config.Metrics.Address)
	if err != nil {
		return &conf.Error{Source: config.Source, Key: "metrics: address", Problem: err.Error(), Remedy: "give an address of this host, with a free port"}
	}
	served := metrics.Serve(listener, s.survey, log.Named("metrics"))
	s.background.Go(func() {
		<-s.root.Stopped()
		served.Close()
		listener.Close() // The server may not have taken it up yet.
	})
	return nil
}

// survey returns this node's actors, and how its links to the others are.
func (s *Stack) survey(ctx context.Context) (*abi.Answer, error) {
	answer, err := server.Survey(ctx, s.root)
	if err != nil {
		return nil, err
	}
	nodes, err := s.mesh.Nodes(ctx)
	counters := map[string]map[string]uint64{}
	maps.Copy(counters, answer.Counters)
	maps.Copy(counters, nodes.Counters)
	answer.Actors, answer.Counters = append(answer.Actors, nodes.Actors...), counters
	return answer, err
}
