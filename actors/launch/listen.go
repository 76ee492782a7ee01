package launch

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/verbena-rdma/verbena/actors/internal/processes"
	"github.com/verbena-rdma/verbena/actors/rdma"
	"github.com/verbena-rdma/verbena/core/abi"
)

func listeners(ctx context.Context, session *rdma.Session) ([]rdma.Actor, error) {
	status, err := session.Status(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(status.Actors, func(a rdma.Actor) bool { return a.Kind != abi.KindListener }), nil
}

// Listens reports whether any program listens on a port, by RDMA-CM or TCP.
func Listens(ctx context.Context, session *rdma.Session, port uint16) (bool, error) {
	all, err := listeners(ctx, session)
	if slices.ContainsFunc(all, func(a rdma.Actor) bool { return strings.HasSuffix(a.Path, fmt.Sprint("/listen/", port)) }) {
		return true, nil
	}
	for _, listening := range processes.TCPListeners() {
		if listening == port {
			return true, err
		}
	}
	return false, err
}
